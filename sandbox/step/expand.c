#include "sandbox/step/expand.h"

#include "common/buffer.h"
#include "common/envs.h"

#include <ctype.h>
#include <fnmatch.h>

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

/* NULL if it is not set. */
static const char *look_up(const char *name, size_t length)
{
    for (char **entry = environ; entry && *entry; entry++)
        if (strncmp(*entry, name, length) == 0 && (*entry)[length] == '=')
            return *entry + length + 1;
    return NULL;
}

static bool matches_start(const char *pattern, char *text, size_t length)
{
    char next = text[length];
    text[length] = '\0';
    bool matches = fnmatch(pattern, text, 0) == 0;
    text[length] = next;
    return matches;
}

static int append_trimmed(struct buffer *out, char *value, const char *pattern, bool at_start,
                          bool is_greedy)
{
    size_t length = strlen(value);
    for (size_t i = 0; i <= length; i++) {
        size_t cut = is_greedy ? length - i : i;
        if (at_start ? matches_start(pattern, value, cut)
                     : fnmatch(pattern, value + length - cut, 0) == 0)
            return buffer_append(out, value + (at_start ? cut : 0), length - cut);
    }
    return buffer_append(out, value, length);
}

static int append_replaced(struct buffer *out, char *value, const char *pattern, const char *text,
                           bool is_everywhere)
{
    for (bool has_replaced = false; *value && buffer_size(out) <= ENV_ENTRY_MAX_BYTES;) {
        size_t length = has_replaced && !is_everywhere ? 0 : strlen(value);
        while (length > 0 && !matches_start(pattern, value, length))
            length--;
        if (buffer_append(out, length ? text : value, length ? strlen(text) : 1) < 0)
            return -ENOMEM;
        has_replaced |= length > 0;
        value += length ?: 1;
    }
    return 0;
}

static int expand(struct buffer *out, const char *at, const char *end, unsigned depth);

/* NOLINTBEGIN(misc-no-recursion): DEPTH_MAX bounds it. */
static int expand_to_text(const char *at, const char *end, unsigned depth, char **out)
{
    AUTO_BUFFER struct buffer text = { 0 };
    int result = expand(&text, at, end, depth);
    if (result < 0)
        return result;
    return (*out = strndup(buffer_data(&text), buffer_size(&text))) ? 0 : -ENOMEM;
}

/* at is the #, % or / that follows the name. */
static int edit(struct buffer *out, const char *given, const char *at, const char *end,
                unsigned depth)
{
    char sign = *at++;
    bool is_doubled = *at == sign;
    at += is_doubled;
    const char *slash = at;
    while (slash < end && (sign != '/' || *slash != '/'))
        slash += *slash == '\\' && slash + 1 < end ? 2 : 1;
    AUTO_FREE char *value = strdup(given), *pattern = NULL, *text = NULL;
    int result = value ? expand_to_text(at, slash, depth, &pattern) : -ENOMEM;
    if (result == 0)
        result = expand_to_text(slash + (slash < end), end, depth, &text);
    if (result < 0)
        return result;
    return sign == '/' ? append_replaced(out, value, pattern, text, is_doubled)
                       : append_trimmed(out, value, pattern, sign == '#', is_doubled);
}

/* at is the -, + or ? that follows the name, or a colon before that. */
static int choose(struct buffer *out, const char *value, const char *at, const char *end,
                  unsigned depth)
{
    bool is_set = value && (*value || *at != ':');
    at += *at == ':';
    if (*at == '+')
        return is_set ? expand(out, at + 1, end, depth) : 0;
    if (is_set)
        return buffer_append(out, value, strlen(value));
    return *at == '-' ? expand(out, at + 1, end, depth) : -ENOENT;
}

/* Takes the variable that starts at *at, or else one character. */
static int expand_next(struct buffer *out, const char **at, const char *end, unsigned depth)
{
    const char *start = *at;
    bool is_braced = *start == '$' && start + 1 < end && start[1] == '{';
    const char *name = start + 1 + is_braced;
    size_t length = *start == '$' ? name_length(name, end) : 0;
    const char *after = name + length, *value = length ? look_up(name, length) : NULL;
    const char *closing = is_braced && length ? find_closing_brace(after, end) : NULL;
    *at = closing ? closing + 1 : after;
    if (closing && strchr("-+?", after[*after == ':']))
        return choose(out, value, after, closing, depth + 1);
    if (closing && strchr("#%/", *after))
        return edit(out, value ?: "", after, closing, depth + 1);
    if (length && (!is_braced || closing == after))
        return value ? buffer_append(out, value, strlen(value)) : 0;
    start += *start == '\\' && start + 1 < end && start[1] == '$';
    *at = start + 1;
    return buffer_append(out, start, 1);
}

static int expand(struct buffer *out, const char *at, const char *end, unsigned depth)
{
    int result = depth > DEPTH_MAX ? -E2BIG : 0;
    while (at < end && result == 0) {
        result = expand_next(out, &at, end, depth);
        if (buffer_size(out) > ENV_ENTRY_MAX_BYTES)
            result = -E2BIG;
    }
    return result;
}
/* NOLINTEND(misc-no-recursion) */

char *expand_variables(const char *text, struct error *err)
{
    char *expanded = NULL;
    int result = expand_to_text(text, text + strlen(text), 0, &expanded);
    if (result == -ENOENT)
        error_format(err, EINVAL, "a variable that ${NAME:?} requires has no value");
    else if (result < 0)
        error_format(err, EINVAL,
                     "with its variables, an argument is too long or too deeply nested");
    return expanded;
}
