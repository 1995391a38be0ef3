#include "common/json.h"
#include "common/text_file.h"

#include "common/text.h"

#define ESCAPE_BYTES ((ptrdiff_t)6) /* \uXXXX */
#define HIGH_SURROGATE 0xD800U
#define LOW_SURROGATE 0xDC00U

json_t *json_from_bytes(const char *data, size_t size)
{
    AUTO_BUFFER struct buffer text = { 0 };
    if (utf8_repair(&text, data, size) < 0)
        return NULL;
    return json_stringn_nocheck(buffer_data(&text), buffer_size(&text));
}

json_t *json_from_text(const char *text)
{
    return json_from_bytes(text, strlen(text));
}

const char *json_plain_text(const json_t *json)
{
    const char *text = json_string_value(json);
    return text && strlen(text) == json_string_length(json) ? text : NULL;
}

json_t *json_merge(json_t *object, json_t *more)
{
    if (json_object_update_new(object, more) == 0)
        return object;
    json_decref(object);
    return NULL;
}

/* jansson goes on after a key that it could not write, so one failure must fail all the rest. */
static int append_piece(const char *piece, size_t size, void *context)
{
    struct buffer **out = context;
    if (*out && buffer_append(*out, piece, size) < 0)
        *out = NULL;
    return *out ? 0 : -1;
}

int json_append(struct buffer *out, const json_t *json)
{
    size_t flags = JSON_COMPACT | JSON_ENSURE_ASCII;
    return json_dump_callback(json, append_piece, &out, flags) < 0 ? -ENOMEM : 0;
}

static char *write_code_unit(char *out, uint32_t unit)
{
    *out++ = '\\';
    *out++ = 'u';
    for (int shift = 12; shift >= 0; shift -= 4)
        *out++ = "0123456789ABCDEF"[unit >> shift & 0xF];
    return out;
}

static char *write_escape(char *out, uint32_t character)
{
    static const char letters[] = { ['\b'] = 'b', ['\t'] = 't', ['\n'] = 'n', ['\f'] = 'f',
                                    ['\r'] = 'r', ['"'] = '"',  ['\\'] = '\\' };
    if (character < sizeof letters && letters[character]) {
        *out++ = '\\';
        *out++ = letters[character];
        return out;
    }
    if (character <= 0xFFFF)
        return write_code_unit(out, character);
    out = write_code_unit(out, HIGH_SURROGATE | (character - 0x10000) >> 10);
    return write_code_unit(out, LOW_SURROGATE | (character & 0x3FF));
}

int json_append_bytes(struct buffer *out, const char *data, size_t size)
{
    char *start = buffer_reserve(out, size * strlen("\\u0000") + strlen("\"\"")), *end = start;
    if (!start)
        return -ENOMEM;
    *end++ = '"';
    for (size_t at = 0, length; at < size; at += length) {
        unsigned char byte = (unsigned char)data[at];
        length = 1;
        if (byte >= ' ' && byte < 0x80 && byte != '"' && byte != '\\')
            *end++ = data[at];
        else
            end = write_escape(end, utf8_decode(data + at, size - at, &length));
    }
    *end++ = '"';
    buffer_commit(out, (size_t)(end - start));
    return 0;
}

/* What the escape at the start of text stands for, if it is a surrogate's; else 0. */
static unsigned surrogate_at(const char *text, const char *end)
{
    char digits[5] = "";
    if (end - text < ESCAPE_BYTES || text[0] != '\\' || text[1] != 'u' || (text[2] | 0x20) != 'd')
        return 0;
    memcpy(digits, text + 2, 4);
    unsigned long unit = strtoul(digits, NULL, 16); /* too small unless all four are digits */
    return unit >= HIGH_SURROGATE ? (unsigned)unit : 0;
}

static const char *find_lone_surrogate(const char *at, const char *end)
{
    while (at < end && (at = memchr(at, '\\', (size_t)(end - at)))) {
        unsigned unit = surrogate_at(at, end);
        if (unit >= LOW_SURROGATE || (unit && surrogate_at(at + ESCAPE_BYTES, end) < LOW_SURROGATE))
            return at;
        at += unit ? 2 * ESCAPE_BYTES : MIN(end - at, 2);
    }
    return NULL;
}

json_t *json_parse(const char *data, size_t size, size_t flags, json_error_t *failure)
{
    const char *end = data + size, *lone = find_lone_surrogate(data, end);
    if (!lone)
        return json_loadb(data, size, flags, failure);
    AUTO_FREE char *repaired = malloc(size);
    if (!repaired) {
        if (failure)
            *failure = (json_error_t){ 0 };
        return NULL;
    }
    memcpy(repaired, data, size);
    for (; lone; lone = find_lone_surrogate(lone + ESCAPE_BYTES, end))
        memcpy(repaired + (lone - data), "\\uFFFD", ESCAPE_BYTES);
    return json_loadb(repaired, size, flags, failure);
}

int json_parse_object(const char *data, size_t size, json_t **out, struct error *err)
{
    json_error_t failure;
    size_t flags = JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES | JSON_DECODE_ANY;
    size_t mark = text_file_mark_length(data, size); /* a body may come straight from a file */
    AUTO_JSON json_t *json = json_parse(data + mark, size - mark, flags, &failure);
    /* jansson has words for every fault of the text. */
    if (!json && (!*failure.text || json_error_code(&failure) == json_error_out_of_memory))
        return error_set(err, ENOMEM, "no memory to parse JSON");
    if (!json) {
        const char *quote = strstr(failure.text, " near '");
        int length = quote ? (int)(quote - failure.text) : (int)strlen(failure.text);
        return error_set(err, EINVAL, "malformed JSON at line %d, column %d: %.*s", failure.line,
                         failure.column, length, failure.text);
    }
    if (!json_is_object(json))
        return error_set(err, EINVAL, "the body must be a JSON object");
    *out = take_pointer(&json);
    return 0;
}

json_t *json_get(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

int json_get_text(const json_t *object, const char *key, const char **out, struct error *err)
{
    const json_t *value = json_get(object, key);
    if (value && !json_plain_text(value))
        return error_set(err, EINVAL, "%s must be a string without NUL", key);
    if (value)
        *out = json_string_value(value);
    return 0;
}

int json_get_bool(const json_t *object, const char *key, bool *out, struct error *err)
{
    const json_t *value = json_get(object, key);
    if (value && !json_is_boolean(value))
        return error_set(err, EINVAL, "%s must be true or false", key);
    if (value)
        *out = json_is_true(value);
    return 0;
}

int json_read_unsigned(const json_t *value, const char *name, uint32_t *out, struct error *err)
{
    /* Python programs often compute a whole number as a float, such as 60.0. */
    double number = json_number_value(value);
    if (!json_is_number(value) || number < 0 || number > UINT32_MAX || number != (uint32_t)number)
        return error_set(err, EINVAL, "%s must be a whole number from 0 to %u", name, UINT32_MAX);
    *out = (uint32_t)number;
    return 0;
}

int json_get_unsigned(const json_t *object, const char *key, uint32_t *out, struct error *err)
{
    const json_t *value = json_get(object, key);
    return value ? json_read_unsigned(value, key, out, err) : 0;
}

bool json_is_unset(const json_t *value)
{
    if (json_is_array(value))
        return json_array_size(value) == 0;
    if (!json_is_object(value))
        return !value || json_is_null(value) || json_is_false(value);
    return json_object_size(value) == (json_is_false(json_object_get(value, "enabled")) ? 1 : 0);
}
