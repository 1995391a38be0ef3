#include "sandbox/step/expand.h"

#include "common/buffer.h"
#include "common/envs.h"

#include <ctype.h>

#define DEPTH_MAX 16

static size_t name_length(const char *text, const char *end)
{
    const char *at = text;
    while (at < end && (isalpha((unsigned char)*at) || *at == '_' ||
                        (at > text && isdigit((unsigned char)*at))))
        at++;
    return (size_t)(at - text);
}

static const char *find_closing_brace(const char *text, const char *end)
{
    for (size_t depth = 0; text < end; text++) {
        if (*text == '}' && depth == 0)
            return text;
        depth += *text == '{';
        depth -= *text == '}';
    }
    return NULL;
}

static const char *look_up(const char *name, size_t length)
{
    for (char **entry = environ; entry && *entry; entry++)
        if (strncmp(*entry, name, length) == 0 && (*entry)[length] == '=')
            return *entry + length + 1;
    return "";
}

/* NOLINTNEXTLINE(misc-no-recursion): DEPTH_MAX bounds it. */
static int expand(struct buffer *out, const char *at, const char *end, unsigned depth)
{
    int result = depth > DEPTH_MAX ? -E2BIG : 0;
    while (at < end && result == 0) {
        bool is_braced = *at == '$' && at + 1 < end && at[1] == '{';
        const char *name = at + 1 + is_braced;
        size_t length = *at == '$' ? name_length(name, end) : 0;
        const char *after = name + length, *value = length ? look_up(name, length) : "";
        const char *closing = is_braced && length ? find_closing_brace(after, end) : NULL;
        bool has_choice = closing && *after == ':' && (after[1] == '-' || after[1] == '+');
        if (has_choice && (after[1] == '-') == !*value) {
            result = expand(out, after + 2, closing, depth + 1);
            at = closing + 1;
        } else if (has_choice || (length && (!is_braced || closing == after))) {
            result = buffer_append(out, value, strlen(value));
            at = closing ? closing + 1 : after;
        } else {
            at += *at == '\\' && at + 1 < end && at[1] == '$';
            result = buffer_append(out, at++, 1);
        }
        if (buffer_size(out) > ENV_ENTRY_MAX_BYTES)
            result = -E2BIG;
    }
    return result;
}

char *expand_variables(const char *text, struct error *err)
{
    AUTO_BUFFER struct buffer out = { 0 };
    int result = expand(&out, text, text + strlen(text), 0);
    char *expanded = result < 0 ? NULL : strndup(buffer_data(&out), buffer_size(&out));
    if (!expanded)
        error_format(err, EINVAL,
                     "with its variables, an argument is too long or too deeply nested");
    return expanded;
}
