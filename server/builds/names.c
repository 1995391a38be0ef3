#include "server/builds/names.h"

#include "server/base/secret.h"

#include <ctype.h>

#define UUID_FORM "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx"

static bool copy_word(const char *text, size_t length, const char *signs, char *out,
                      size_t capacity)
{
    if (length == 0 || length >= capacity)
        return false;
    for (size_t i = 0; i < length; i++) {
        if (!isalnum((unsigned char)text[i]) && (!text[i] || !strchr(signs, text[i])))
            return false;
        out[i] = (char)tolower((unsigned char)text[i]);
    }
    out[length] = '\0';
    return true;
}

static int read_tag(const char *text, size_t length, char out[TAG_BYTES], struct error *err)
{
    if (!copy_word(text, length, "-_.", out, TAG_BYTES))
        return error_set(err, EINVAL, "a tag must be 1 to %d letters, digits, '.', '_' or '-'",
                         TAG_BYTES - 1);
    return 0;
}

int names_read_reference(const char *text, size_t length, struct template_reference *out,
                         struct error *err)
{
    const char *end = text + length, *colon = memchr(text, ':', length) ?: end;
    *out = (struct template_reference){ 0 };
    bool is_sound = copy_word(text, (size_t)(colon - text), "-_/", out->name, sizeof out->name);
    const char *slash = strchr(out->name, '/');
    if (!is_sound || (slash && (slash == out->name || !slash[1] || strchr(slash + 1, '/'))))
        return error_set(err, EINVAL,
                         "a template's name must be 1 to %d letters, digits, '_' or '-', and may "
                         "have a NAMESPACE/ before it and a :TAG after it",
                         KEY_TEMPLATE_NAME_BYTES - 1);
    return colon == end ? 0 : read_tag(colon + 1, (size_t)(end - colon - 1), out->tag, err);
}

static bool is_uuid(const char *text)
{
    for (const char *form = UUID_FORM; *form; form++, text++)
        if (*form == '-' ? *text != '-' : !isxdigit((unsigned char)*text))
            return false;
    return !*text;
}

int names_read_new_tag(const char *text, char out[TAG_BYTES], struct error *err)
{
    if (read_tag(text, strlen(text), out, err) < 0)
        return error_result(err);
    return is_uuid(out) ? error_set(err, EINVAL, "a tag must not be a UUID, as a build's id is")
                        : 0;
}

int names_check_new_name(const char *name, struct error *err)
{
    static const char *const words[] = { "aliases", "builds", "files", "tags" };
    const char *slash = strchr(name, '/');
    for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
        const char *rest = skip_prefix(name, words[i]);
        if ((rest && (!*rest || rest == slash)) || (slash && streq(slash + 1, words[i])))
            return error_set(err, EINVAL,
                             "'%s' is a word of the API's paths, and cannot name a template",
                             words[i]);
    }
    return 0;
}

int names_make_build_id(char out[BUILD_ID_BYTES], struct error *err)
{
    static const char form[] = "xxxxxxxx-xxxx-4xxx-8xxx-xxxxxxxxxxxx";
    if (secret_generate(out, BUILD_ID_BYTES, err) < 0)
        return error_result(err);
    for (size_t i = 0; form[i]; i++)
        if (form[i] != 'x')
            out[i] = form[i];
    return 0;
}
