#include "sandbox/init/cells/languages.h"

#include "common/json.h"
#include "sandbox/init/cells/kernel_specs.h"
#include "sandbox/init/history/execution.h"

#include <stdio.h>

#define SPACE " \t\r\n"
#define ADAPTED_KINDS_MAX 256

struct adapted_kind {
    struct kernel_kind kind;
    char name[EXECUTION_LANGUAGE_BYTES];
    char spec[EXECUTION_LANGUAGE_BYTES]; /* the kernel that requests have meant by it, or empty */
    struct adapted_kind *next;
};

static const char *field(const json_t *language, const char *key)
{
    return json_string_value(json_object_get(language, key));
}

static bool is_spelling_of(const char *given, const char *name)
{
    size_t length = strlen(name);
    given += strspn(given, SPACE);
    return strncasecmp(given, name, length) == 0 && !given[length + strspn(given + length, SPACE)];
}

int languages_list(const struct kernels *kernels, json_t **out, struct error *err)
{
    AUTO_JSON json_t *all = json_array();
    AUTO_JSON json_t *taken = json_object();
    AUTO_JSON json_t *specs = NULL;
    for (size_t i = 0; i < kernels->kinds->count; i++) {
        const char *name = kernels->kinds->items[i].name;
        if (json_object_set_new(taken, name, json_true()) < 0 ||
            json_array_append_new(all, json_pack("{ss ss ss ss}", "name", name, "display_name",
                                                 name, "language", name, "kind", name)) < 0)
            return error_set(err, ENOMEM, "no memory to list the languages");
    }
    for (const struct adapted_kind *each = kernels->adapted_kinds; each; each = each->next)
        if (json_object_set_new(taken, each->name, json_string(each->spec)) < 0)
            return error_set(err, ENOMEM, "no memory to list the languages");
    if (kernel_specs_list(taken, &specs, err) < 0)
        return error_result(err);
    if (json_array_extend(all, specs) < 0)
        return error_set(err, ENOMEM, "no memory to list the languages");
    *out = take_pointer(&all);
    return 0;
}

static const json_t *find_by(const json_t *all, const char *key, const char *given)
{
    for (size_t i = 0; i < json_array_size(all); i++)
        if (is_spelling_of(given, field(json_array_get(all, i), key)))
            return json_array_get(all, i);
    return NULL;
}

static const struct kernel_kind *find_in_table(const struct kernel_kinds *kinds, const char *given)
{
    for (size_t i = 0; i < kinds->count; i++)
        if (is_spelling_of(given, kinds->items[i].name) ||
            (kinds->items[i].alias && is_spelling_of(given, kinds->items[i].alias)))
            return &kinds->items[i];
    return NULL;
}

int languages_find_stored(struct kernels *kernels, const char *name, const struct kernel_kind **out,
                          struct error *err)
{
    if ((*out = find_in_table(kernels->kinds, name)))
        return 0;
    if (!kernel_specs_is_name(name))
        return error_set(err, EINVAL, "'%.100s' is not the name of a language", name);
    size_t count = 0;
    struct adapted_kind *adapted = kernels->adapted_kinds;
    for (; adapted && !streq(adapted->name, name); adapted = adapted->next)
        count++;
    if (count == ADAPTED_KINDS_MAX)
        return error_set(err, EINVAL, "a sandbox may use %d Jupyter kernels", ADAPTED_KINDS_MAX);
    if (!adapted) {
        if (!(adapted = malloc(sizeof *adapted)))
            return error_errno(err, "add a language");
        *adapted = (struct adapted_kind){ .kind = *kernels->kinds->adapter,
                                          .next = kernels->adapted_kinds };
        snprintf(adapted->name, sizeof adapted->name, "%s", name);
        adapted->kind.name = adapted->name;
        kernels->adapted_kinds = adapted;
    }
    *out = &adapted->kind;
    return 0;
}

static int refuse(const struct kernel_kinds *kinds, const json_t *all, const char *given,
                  struct error *err)
{
    char offered[256] = "";
    for (size_t i = 0, count = json_array_size(all); i < count; i++) {
        const char *joint = i + 1 < count ? ", " : " and ";
        size_t used = strlen(offered);
        snprintf(offered + used, sizeof offered - used, "%s%s", i ? joint : "",
                 field(json_array_get(all, i), "kind"));
    }
    const struct language_advice *advice = kinds->advice;
    while (advice->language && !is_spelling_of(given, advice->language))
        advice++;
    return error_set(err, EINVAL,
                     "the language '%.100s' is not installed in this sandbox, which has %s. %s",
                     given, offered, advice->text);
}

int languages_find(struct kernels *kernels, const char *given, const struct kernel_kind **out,
                   struct error *err)
{
    if ((*out = find_in_table(kernels->kinds, given)))
        return 0;
    AUTO_JSON json_t *all = NULL;
    if (languages_list(kernels, &all, err) < 0)
        return error_result(err);
    const json_t *found = find_by(all, "kind", given) ?: find_by(all, "name", given)
                              ?: find_by(all, "language", given);
    if (!found)
        return refuse(kernels->kinds, all, given, err);
    if (languages_find_stored(kernels, field(found, "kind"), out, err) < 0)
        return error_result(err);
    for (struct adapted_kind *each = kernels->adapted_kinds; each; each = each->next)
        if (&each->kind == *out)
            snprintf(each->spec, sizeof each->spec, "%s", field(found, "name"));
    return 0;
}

json_t *languages_find_spec(const struct kernels *kernels, const struct kernel_kind *kind)
{
    AUTO_JSON json_t *all = NULL;
    if (!kind->is_adapter || languages_list(kernels, &all, &(struct error){ 0 }) < 0)
        return NULL;
    const json_t *found = find_by(all, "kind", kind->name) ?: find_by(all, "name", kind->name);
    return json_incref(json_object_get(found, "folder"));
}
