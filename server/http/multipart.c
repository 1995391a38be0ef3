#include "server/http/multipart.h"

#include <limits.h>
#include <stdio.h>

#define HEADERS_MAX_BYTES (16 * KIB)
#define PADDING_MAX_BYTES 64
#define SPACE " \t"

/* A step either consumed input, or needs more of it, or failed with a negative errno. */
enum {
    STEP_NEEDS_INPUT,
    STEP_ADVANCED,
};

/*
 * Copies a parameter's value, and returns what follows it; NULL if it is unclosed or too long.
 * Browsers and Node leave a backslash as it is, so it escapes only a quote or itself.
 */
static const char *read_value(const char *text, char *out, size_t capacity)
{
    bool quoted = *text == '"';
    size_t length = 0;
    for (text += quoted; *text && !strchr(quoted ? "\"" : ";" SPACE, *text); text++) {
        if (quoted && text[0] == '\\' && (text[1] == '"' || text[1] == '\\'))
            text++;
        if (length + 1 == capacity)
            return NULL;
        out[length++] = *text;
    }
    out[length] = '\0';
    return quoted && !*text ? NULL : text + quoted;
}

/* Looks in `type; a=1; b="2"`. Returns 1 if it is there, 0 if not, and -1 for bad syntax. */
static int find_parameter(const char *header, const char *name, char out[PATH_MAX])
{
    for (const char *text = strchr(header, ';'); text; text = strchr(text, ';')) {
        text += strspn(text, ";" SPACE);
        size_t name_length = strcspn(text, "=;");
        bool wanted = name_length == strlen(name) && strncasecmp(text, name, name_length) == 0;
        text += name_length;
        if (*text != '=')
            continue;
        if (!(text = read_value(text + 1, out, PATH_MAX)))
            return -1;
        if (wanted)
            return 1;
    }
    return 0;
}

/* The only three escapes that the HTML standard has clients apply to a file name. */
static void unescape_filename(char *name)
{
    static const struct {
        const char *escape;
        char plain;
    } escapes[] = { { "%22", '"' }, { "%0D", '\r' }, { "%0A", '\n' } };

    char *out = name;
    for (const char *in = name; *in; out++) {
        size_t i = 0;
        while (i < ARRAY_SIZE(escapes) && !skip_prefix(in, escapes[i].escape))
            i++;
        if (i < ARRAY_SIZE(escapes)) {
            *out = escapes[i].plain;
            in += strlen(escapes[i].escape);
        } else {
            *out = *in++;
        }
    }
    *out = '\0';
}

static int announce_part(struct multipart *parser, char *headers, struct error *err)
{
    static const char marker[] = "\r\nContent-Disposition:";
    char *disposition = strcasestr(headers, marker);
    if (!disposition)
        return error_set(err, EINVAL, "a multipart part has no Content-Disposition");
    disposition += strlen(marker);
    char *line_end = strstr(disposition, "\r\n");
    if (line_end)
        *line_end = '\0';

    char name[PATH_MAX], filename[PATH_MAX];
    int has_filename = find_parameter(disposition, "filename", filename);
    if (has_filename < 0 || find_parameter(disposition, "name", name) != 1)
        return error_set(err, EINVAL,
                         "a multipart part's name or filename is malformed or too long");
    if (has_filename)
        unescape_filename(filename);
    return parser->ops->on_part(parser->owner, name, has_filename ? filename : NULL, err);
}

/* What is held starts with the CRLF that ended the boundary's line. */
static int step_headers(struct multipart *parser, struct error *err)
{
    const char *data = buffer_data(&parser->held);
    size_t size = MIN(buffer_size(&parser->held), HEADERS_MAX_BYTES);
    const char *end = parser->held.memory ? memmem(data, size, "\r\n\r\n", 4) : NULL;
    if (!end && size < HEADERS_MAX_BYTES)
        return STEP_NEEDS_INPUT;
    if (!end)
        return error_set(err, EINVAL, "a multipart part's headers are over %zu KiB",
                         HEADERS_MAX_BYTES / KIB);

    size = (size_t)(end - data);
    if (memchr(data, '\0', size))
        return error_set(err, EINVAL, "a multipart part's headers hold a NUL");
    AUTO_FREE char *headers = strndup(data, size);
    if (!headers)
        return error_errno(err, "read a multipart part's headers");
    buffer_consume(&parser->held, size + 4);
    parser->state = MULTIPART_BODY;
    return announce_part(parser, headers, err) < 0 ? error_result(err) : STEP_ADVANCED;
}

static void pass_content(struct multipart *parser, size_t size)
{
    if (parser->state == MULTIPART_BODY && size > 0)
        parser->ops->on_data(parser->owner, buffer_data(&parser->held), size);
    buffer_consume(&parser->held, size);
}

/* What is held starts with the delimiter. Two dashes or the end of the line must follow. */
static int step_boundary(struct multipart *parser, struct error *err)
{
    const char *data = buffer_data(&parser->held);
    size_t size = buffer_size(&parser->held), start = strlen(parser->delimiter), at = start;
    while (at < size && at - start < PADDING_MAX_BYTES && (data[at] == ' ' || data[at] == '\t'))
        at++;
    if (size - at < 2)
        return STEP_NEEDS_INPUT;

    bool is_last = at == start && memcmp(data + at, "--", 2) == 0;
    if (!is_last && memcmp(data + at, "\r\n", 2) != 0)
        return error_set(err, EINVAL, "the multipart boundary appears inside a part");
    if (parser->state == MULTIPART_BODY)
        parser->ops->on_part_end(parser->owner);
    buffer_consume(&parser->held, at);
    parser->state = is_last ? MULTIPART_EPILOGUE : MULTIPART_HEADERS;
    return STEP_ADVANCED;
}

static int step(struct multipart *parser, struct error *err)
{
    if (parser->state == MULTIPART_HEADERS)
        return step_headers(parser, err);

    const char *data = buffer_data(&parser->held);
    size_t size = buffer_size(&parser->held), length = strlen(parser->delimiter);
    const char *found =
        parser->state == MULTIPART_EPILOGUE ? NULL : memmem(data, size, parser->delimiter, length);
    if (!found) {
        pass_content(parser, size - MIN(size, length - 1)); /* the rest may begin a delimiter */
        return STEP_NEEDS_INPUT;
    }
    pass_content(parser, (size_t)(found - data));
    return step_boundary(parser, err);
}

int multipart_init(struct multipart *parser, const char *content_type,
                   const struct multipart_ops *ops, void *owner, struct error *err)
{
    *parser = (struct multipart){ .ops = ops, .owner = owner };
    char boundary[PATH_MAX];
    if (find_parameter(content_type, "boundary", boundary) != 1 || !*boundary ||
        strlen(boundary) > MULTIPART_BOUNDARY_MAX_BYTES)
        return error_set(err, EINVAL, "Content-Type needs a multipart boundary of 1 to %d bytes",
                         MULTIPART_BOUNDARY_MAX_BYTES);
    snprintf(parser->delimiter, sizeof parser->delimiter, "\r\n--%.*s",
             MULTIPART_BOUNDARY_MAX_BYTES, boundary);
    /* The first boundary has no line before it; with this it looks like the others. */
    return multipart_feed(parser, "\r\n", 2, err);
}

void multipart_done(struct multipart *parser)
{
    buffer_done(&parser->held);
}

int multipart_feed(struct multipart *parser, const char *data, size_t size, struct error *err)
{
    if (buffer_append(&parser->held, data, size) < 0)
        return error_set(err, ENOMEM, "no memory for the multipart body");
    int result;
    do
        result = step(parser, err);
    while (result == STEP_ADVANCED);
    return result;
}

int multipart_finish(const struct multipart *parser, struct error *err)
{
    if (parser->state != MULTIPART_EPILOGUE)
        return error_set(err, EINVAL, "the multipart body ends before its closing boundary");
    return 0;
}
