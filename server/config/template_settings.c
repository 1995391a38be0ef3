#include "server/config/template_settings.h"

#include "common/envs.h"

#include <ctype.h>
#include <stdio.h>

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define DEFAULT_STARTUP_SECONDS 120
#define DEFAULT_BUILD_SECONDS 3600

int template_settings_init(struct template_settings *settings, const char *name, struct error *err)
{
    /* It also names a folder. */
    if (!isalnum((unsigned char)*name) || name[strspn(name, LETTERS_AND_DIGITS "._-")] ||
        strlen(name) >= TEMPLATE_NAME_BYTES)
        return error_set(err, EINVAL,
                         "expected [template NAME], where NAME is up to %d letters, digits and ._- "
                         "and starts with a letter or digit",
                         TEMPLATE_NAME_BYTES - 1);
    *settings = (struct template_settings){ .max_startup_seconds = DEFAULT_STARTUP_SECONDS,
                                            .max_build_seconds = DEFAULT_BUILD_SECONDS };
    snprintf(settings->name, sizeof settings->name, "%s", name);
    return 0;
}

void template_settings_done(struct template_settings *settings)
{
    json_decref(settings->requirements);
    json_decref(settings->preload);
    json_decref(settings->apt_packages);
    json_decref(settings->build_steps);
    json_decref(settings->jupyter_languages);
    json_decref(settings->envs);
    free(settings->requirements_file);
    free(settings->startup_script);
    share_list_done(&settings->shares);
    network_settings_done(&settings->network);
    *settings = (struct template_settings){ 0 };
}

bool template_settings_has_name(const struct template_settings *settings, const char *name)
{
    if (streq(name, TEMPLATE_DEFAULT_NAME) || streq(name, TEMPLATE_DEFAULT_ALIAS))
        return settings->role == TEMPLATE_DEFAULT;
    return streq(settings->name, name);
}

bool template_settings_has_root(const struct template_settings *settings)
{
    return settings->limits.has_disk && settings->allows_root;
}

bool template_settings_needs_build(const struct template_settings *settings)
{
    return settings->requirements || settings->requirements_file ||
           template_settings_changes_system(settings);
}

bool template_settings_changes_system(const struct template_settings *settings)
{
    return settings->apt_packages || settings->build_steps;
}

static int append_text(json_t **list, const char *text, size_t length, struct error *err)
{
    if ((!*list && !(*list = json_array())) ||
        json_array_append_new(*list, json_stringn(text, length)) < 0)
        return error_set(err, EINVAL, "the value is not UTF-8");
    return 0;
}

int template_settings_add_requirement(json_t **list, const char *text, struct error *err)
{
    if (!*text || *text == '-')
        return error_set(err, EINVAL,
                         "expected one requirement, such as duckdb>=1.1; pip's options belong in "
                         "a requirements-file");
    return append_text(list, text, strlen(text), err);
}

/* Each name is of the allowed characters, and none could pass for an option. */
static int append_names(json_t **list, const char *text, const char *allowed, const char *expected,
                        struct error *err)
{
    static const char separators[] = ", \t";
    const char *name = text;
    do {
        size_t length = strspn(name, allowed);
        if (length == 0 || length != strcspn(name, separators) || *name == '-')
            return error_set(err, EINVAL, "expected %s, not '%s'", expected, text);
        if (append_text(list, name, length, err) < 0)
            return error_result(err);
        name += length + strspn(name + length, separators);
    } while (*name);
    return 0;
}

int template_settings_add_apt_packages(json_t **list, const char *text, struct error *err)
{
    return append_names(list, text, LETTERS_AND_DIGITS ".+-:=~/",
                        "Debian packages, such as pandoc or jq=1.6-2.1", err);
}

int template_settings_add_build_step(json_t **list, const char *text, struct error *err)
{
    return *text ? append_text(list, text, strlen(text), err)
                 : error_set(err, EINVAL, "expected a shell command, but the value is empty");
}

int template_settings_add_preload(json_t **list, const char *text, struct error *err)
{
    return append_names(list, text, LETTERS_AND_DIGITS "._", "modules as import names them", err);
}

int template_settings_add_languages(json_t **list, const char *text, struct error *err)
{
    return append_names(list, text, "abcdefghijklmnopqrstuvwxyz0123456789._-",
                        "languages in lower case, such as r", err);
}

/* No message quotes the value, which may be a secret. */
int template_settings_add_env(json_t **envs, const char *text, struct error *err)
{
    size_t length = strspn(text, LETTERS_AND_DIGITS "_");
    if (length == 0 || text[length] != '=')
        return error_set(err, EINVAL, "expected NAME=VALUE");
    if (json_object_getn(*envs, text, length))
        return error_set(err, EINVAL, "%.*s is set twice", (int)length, text);
    if ((!*envs && !(*envs = json_object())) ||
        json_object_setn_new(*envs, text, length, json_string(text + length + 1)) < 0)
        return error_set(err, EINVAL, "the value is not UTF-8");
    return envs_check(*envs, "env", err);
}
