#include "support.h"

#include "common/format.h"

#include <curl/curl.h>
#include <stdio.h>

#define OPTIONS_MAX_BYTES (4 * KIB)

const char *hutch_version(void)
{
    return HUTCH_VERSION;
}

int hutch_error_set(hutch_error *err, int code, const char *format, ...)
{
    /* Apart from err, whose old message may be an argument. */
    hutch_error made = { .code = code > 0 ? code : EIO };
    format_arguments(made.message, sizeof made.message, format);
    if (err)
        *err = made;
    return -made.code;
}

/* Sound only while no options struct has padding at its end, where a later member could hide. */
int options_copy(void *own, size_t own_size, const void *given, hutch_error *err)
{
    memset(own, 0, own_size);
    if (!given)
        return 0;
    size_t size = *(const size_t *)given;
    if (size < sizeof size || size > OPTIONS_MAX_BYTES)
        return fail(err, EINVAL, "the options' first member must be set: .size = sizeof options");
    for (size_t i = own_size; i < size; i++)
        if (((const char *)given)[i])
            return fail(err, E2BIG, "an option needs a later libhutch than %s", HUTCH_VERSION);
    memcpy(own, given, MIN(size, own_size));
    return 0;
}

int set_text(json_t *object, const char *key, const char *text, hutch_error *err)
{
    if (text && json_object_set_new(object, key, json_string(text)) < 0)
        return fail(err, EINVAL, "%s is not valid UTF-8", key);
    return 0;
}

int set_pairs(json_t *object, const char *key, const char *const *pairs, hutch_error *err)
{
    if (!pairs)
        return 0;
    AUTO_JSON json_t *members = json_object();
    for (; *pairs; pairs++) {
        size_t length = strcspn(*pairs, "=");
        if (length == 0 || !(*pairs)[length])
            return fail(err, EINVAL, "each of %s must be written as name=value", key);
        if (json_object_setn_new(members, *pairs, length, json_string(*pairs + length + 1)) < 0)
            return fail(err, EINVAL, "%.*s in %s is not valid UTF-8", (int)length, *pairs, key);
    }
    return json_object_set(object, key, members) < 0 ? fail_no_memory(err) : 0;
}

int set_seconds(json_t *object, const char *key, uint64_t seconds, hutch_error *err)
{
    if (seconds > UINT32_MAX)
        return fail(err, EINVAL, "%s is too long", key);
    if (seconds && json_object_set_new(object, key, json_integer((json_int_t)seconds)) < 0)
        return fail_no_memory(err);
    return 0;
}

const char *get_text(const json_t *object, const char *key)
{
    return json_plain_text(json_object_get(object, key)) ?: "";
}

uint64_t get_count(const json_t *object, const char *key)
{
    return (uint64_t)MAX(json_integer_value(json_object_get(object, key)), 0);
}

const char **list_texts(const json_t *array)
{
    const char **list = calloc(json_array_size(array) + 1, sizeof *list);
    for (size_t i = 0, count = 0; list && i < json_array_size(array); i++)
        if ((list[count] = json_plain_text(json_array_get(array, i))))
            count++;
    return list;
}

char *dump_json(const json_t *json)
{
    /* Not json_dumps, whose memory comes from whichever allocator the program gave jansson. */
    AUTO_BUFFER struct buffer text = { 0 };
    if (json_append(&text, json) < 0 || buffer_append(&text, "", 1) < 0)
        return NULL;
    return take_pointer(&text.memory);
}

int parse_reply(const char *data, size_t size, json_t **out, hutch_error *err)
{
    json_error_t failure;
    json_t *json = json_loadb(data, size, JSON_ALLOW_NUL, &failure);
    if (!json && json_error_code(&failure) == json_error_numeric_overflow)
        json = json_loadb(data, size, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &failure);
    if (!json)
        return fail(err, EPROTO, "the server's reply is not JSON: %s", failure.text);
    *out = json;
    return 0;
}

char *make_path(const char *before, const char *name, const char *after)
{
    char *escaped = curl_easy_escape(NULL, name, 0), *path;
    if (!escaped || asprintf(&path, "%s%s%s", before, escaped, after) < 0)
        path = NULL;
    curl_free(escaped);
    return path;
}

bool is_token(const char *text)
{
    for (const char *at = text; *at; at++)
        if ((unsigned char)*at <= ' ' || (unsigned char)*at > '~')
            return false;
    return *text;
}
