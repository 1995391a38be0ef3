#include "server/api/jupyter/specs.h"

#include "common/json.h"

#include <ctype.h>
#include <stdio.h>

#define JOINT "-in-"
#define NAME_BYTES (SPEC_LANGUAGE_BYTES + sizeof JOINT + TEMPLATE_NAME_BYTES)

static const struct built_in {
    const char *name, *language, *title;
} built_ins[] = {
    { SPEC_DEFAULT_NAME, "python", "Python 3" },
    { "bash", "bash", "Bash" },
    { "javascript", "javascript", "JavaScript" },
    { "typescript", "typescript", "TypeScript" },
};

static const struct built_in *find_built_in(const char *language)
{
    for (size_t i = 0; i < ARRAY_SIZE(built_ins); i++)
        if (streq(built_ins[i].language, language))
            return &built_ins[i];
    return NULL;
}

bool spec_is_built_in(const char *language)
{
    return find_built_in(language);
}

bool spec_read_language(const char *name, char language[SPEC_LANGUAGE_BYTES])
{
    const char *joint = strstr(name, JOINT);
    size_t length = joint ? (size_t)(joint - name) : strlen(name);
    if (length == 0 || length >= SPEC_LANGUAGE_BYTES)
        return false;
    snprintf(language, SPEC_LANGUAGE_BYTES, "%.*s", (int)length, name);
    if (streq(language, built_ins->name))
        snprintf(language, SPEC_LANGUAGE_BYTES, "%s", built_ins->language);
    return true;
}

static bool is_offered(const struct template_settings *settings)
{
    return settings->role != TEMPLATE_DISPLACED && !settings->fault.code;
}

static bool lists_language(const struct template_settings *settings, const char *language)
{
    size_t index;
    const json_t *listed;
    json_array_foreach (settings->jupyter_languages, index, listed)
        if (streq(json_string_value(listed), language))
            return true;
    return false;
}

/* A language by itself runs on the first template that lists it, or else on the default one. */
static const struct template_settings *find_home(const struct template_list *templates,
                                                 const char *language)
{
    for (size_t i = 0; i < templates->count && !spec_is_built_in(language); i++)
        if (is_offered(&templates->items[i]) && lists_language(&templates->items[i], language))
            return &templates->items[i];
    return templates->items;
}

const char *spec_find_template(const struct template_list *templates, const char *name)
{
    const char *joint = strstr(name, JOINT);
    return joint ? joint + strlen(JOINT) : find_home(templates, name)->name;
}

static int add_spec(json_t *specs, const struct template_list *templates,
                    const struct template_settings *settings, const char *language)
{
    const struct built_in *known = find_built_in(language);
    bool is_home = settings == find_home(templates, language);
    const char *place = is_home ? "" : settings->name;
    char name[NAME_BYTES], title[NAME_BYTES + sizeof " (Hutch, )"];
    snprintf(name, sizeof name, "%s%s%s", known ? known->name : language, is_home ? "" : JOINT,
             place);
    snprintf(title, sizeof title, "%s (Hutch%s%s)", known ? known->title : language,
             is_home ? "" : ", ", place);
    *title = (char)toupper((unsigned char)*title);
    return json_object_set_new(specs, name,
                               json_pack("{ss s{s[] s{} ss ss ss s{}} s{}}", "name", name, "spec",
                                         "argv", "env", "display_name", title, "language", language,
                                         "interrupt_mode", "signal", "metadata", "resources"));
}

static int add_template(json_t *specs, const struct template_list *templates,
                        const struct template_settings *settings)
{
    /* Few want the others in every template, and they would crowd a launcher. */
    size_t built_in_count = settings == templates->items ? ARRAY_SIZE(built_ins) : 1;
    int result = 0;
    for (size_t i = 0; i < built_in_count; i++)
        result |= add_spec(specs, templates, settings, built_ins[i].language);
    size_t index;
    const json_t *language;
    json_array_foreach (settings->jupyter_languages, index, language)
        result |= add_spec(specs, templates, settings, json_string_value(language));
    return result;
}

json_t *specs_list(const struct template_list *templates)
{
    AUTO_JSON json_t *specs = json_object();
    for (size_t i = 0; i < templates->count; i++)
        if (is_offered(&templates->items[i]) &&
            add_template(specs, templates, &templates->items[i]) < 0)
            return NULL;
    return take_pointer(&specs);
}
