#include "server/config/template_list.h"

#include "common/spelling.h"

#include <stdio.h>

void template_list_done(struct template_list *list)
{
    while (list->count > 0)
        template_settings_done(&list->items[--list->count]);
    template_settings_done(&list->inherited);
    json_decref(take_pointer(&list->unbuilt));
}

/* The built-in template stays, last and idle, for what was stored while it was the default. */
int template_list_choose_default(struct template_list *list, struct error *err)
{
    struct template_settings *all = list->items, built_in = all[0];
    const struct template_settings *found = all;
    if (list->default_name && template_list_find(list, list->default_name, &found, err) < 0)
        return error_wrap(err, "--default-template");
    if (found == all)
        return 0;
    if (list->has_default_section)
        return error_set(err, EINVAL,
                         "--default-template: the settings of [template base] would not apply to "
                         "'%s'; move them to [server] or to a template of another name",
                         found->name);
    size_t index = (size_t)(found - all), last = list->count - 1;
    all[0] = *found;
    all[0].role = TEMPLATE_DEFAULT;
    memmove(all + index, all + index + 1, (last - index) * sizeof *all);
    all[last] = built_in;
    all[last].role = TEMPLATE_DISPLACED;
    return 0;
}

const struct template_settings *template_list_get(const struct template_list *list,
                                                  const char *name)
{
    for (size_t i = 0; i < list->count; i++)
        if (template_settings_has_name(&list->items[i], name))
            return &list->items[i];
    return NULL;
}

int template_list_find(const struct template_list *list, const char *name,
                       const struct template_settings **out, struct error *err)
{
    const struct template_settings *found = template_list_get(list, name);
    if (found) {
        *out = found;
        return 0;
    }

    const char *command = json_string_value(json_object_get(list->unbuilt, name));
    if (command)
        return error_set(err, ENOENT,
                         "the ready-made template '%s' is not built. To offer it, run this on the "
                         "server and then restart it: %s",
                         name, command);

    char known[ERROR_MESSAGE_MAX_BYTES] = TEMPLATE_DEFAULT_ALIAS;
    struct spelling spelling = { .typed = name };
    spelling_offer(&spelling, TEMPLATE_DEFAULT_ALIAS);
    for (size_t i = 0; i < list->count; i++) {
        size_t length = strlen(known);
        snprintf(known + length, sizeof known - length, ", %s", list->items[i].name);
        spelling_offer(&spelling, list->items[i].name);
    }
    for (void *at = json_object_iter(list->unbuilt); at;
         at = json_object_iter_next(list->unbuilt, at))
        spelling_offer(&spelling, json_object_iter_key(at));
    return error_set(
        err, ENOENT,
        "the template '%.100s' was not found; the nearest is '%s', and this server has %s", name,
        spelling.nearest, known);
}

int template_list_find_stored(const struct template_list *list, const char *name,
                              const struct template_settings **out, struct error *err)
{
    for (size_t i = 0; i < list->count; i++) {
        if (streq(list->items[i].name, name)) {
            *out = &list->items[i];
            return 0;
        }
    }
    return template_list_find(list, name, out, err);
}

uint32_t template_list_largest_disk_mb(const struct template_list *list)
{
    uint32_t disk_mb = 0;
    for (size_t i = 0; i < list->count; i++)
        disk_mb = MAX(disk_mb, list->items[i].limits.disk_mb);
    return disk_mb;
}

int template_list_keep(struct template_list *list, const char *name, struct error *err)
{
    const struct template_settings *kept = NULL;
    if (template_list_find(list, name, &kept, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < list->count; i++)
        if (&list->items[i] != kept)
            template_settings_done(&list->items[i]);
    memmove(list->items, kept, sizeof *kept);
    list->count = 1;
    return 0;
}
