#include "program.h"

#include "common/json.h"
#include "common/text_file.h"

#include <ctype.h>
#include <fcntl.h>

/* A notebook's saved outputs can be large. */
#define FILE_MAX_MB 256
#define READ_BYTES (64 * KIB)

void program_set_language(struct program *program, const char *language)
{
    if (*program->language)
        return;
    for (size_t i = 0; language[i] && i < sizeof program->language - 1; i++)
        program->language[i] = (char)tolower((unsigned char)language[i]);
}

bool program_is_script(const struct program *program)
{
    return !program->is_notebook &&
           (streq(program->language, "python") || streq(program->language, "bash"));
}

/* A NUL follows what was read. */
static int read_file(const char *path, const char *name, struct buffer *out, hutch_error *err)
{
    AUTO_CLOSE int fd = streq(path, "-") ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    while (fd >= 0) {
        char *room = buffer_reserve(out, READ_BYTES);
        ssize_t size = room ? read(fd, room, READ_BYTES) : -1;
        if (size == 0) {
            *room = '\0';
            return 0;
        }
        if (size < 0)
            break;
        buffer_commit(out, (size_t)size);
        if (buffer_size(out) > FILE_MAX_MB * MIB)
            return fail(err, EFBIG, "%s is over %d MiB", name, FILE_MAX_MB);
    }
    return fail(err, errno, "read %s: %m", name);
}

static int tidy(char *text, size_t size, const char *name, hutch_error *err)
{
    struct error failure;
    return text_file_tidy(text, size, &failure) < 0
               ? fail(err, failure.code, "%s: %s", name, failure.message)
               : 0;
}

static int add_cell(struct program *program, const char *code, struct cell cell, hutch_error *err)
{
    struct cell *cells = reallocarray(program->cells, program->cell_count + 1, sizeof *cells);
    if (!cells)
        return fail_no_memory(err);
    program->cells = cells;
    if (!(cell.code = strdup(code)))
        return fail_no_memory(err);
    cells[program->cell_count++] = cell;
    return tidy(cell.code, strlen(code), "the code", err);
}

static const char *get_text(const json_t *object, const char *key)
{
    return json_plain_text(json_object_get(object, key)) ?: "";
}

static bool has_tag(const json_t *cell, const char *tag)
{
    const json_t *tags = json_object_get(json_object_get(cell, "metadata"), "tags");
    for (size_t i = 0; i < json_array_size(tags); i++)
        if (streq(json_string_value(json_array_get(tags, i)) ?: "", tag))
            return true;
    return false;
}

/* A cell's source is one string, or a list of them. */
static int add_notebook_cell(struct program *program, const json_t *fields, size_t number,
                             hutch_error *err)
{
    const json_t *source = json_object_get(fields, "source");
    AUTO_BUFFER struct buffer code = { 0 };
    for (size_t i = 0; i < (json_is_array(source) ? json_array_size(source) : 1); i++) {
        const char *piece = json_plain_text(json_array_get(source, i) ?: source);
        if (!piece)
            return fail(err, EINVAL, "cell %zu of the notebook has no readable source", number);
        if (buffer_append(&code, piece, strlen(piece)) < 0)
            return fail_no_memory(err);
    }
    if (buffer_append(&code, "", 1) < 0)
        return fail_no_memory(err);
    const struct cell cell = { .number = number, .may_fail = has_tag(fields, "raises-exception") };
    return add_cell(program, buffer_data(&code), cell, err);
}

static int add_notebook(struct program *program, const json_t *notebook, const char *name,
                        hutch_error *err)
{
    const json_t *cells = json_object_get(notebook, "cells");
    const json_t *kernel = json_object_get(json_object_get(notebook, "metadata"), "kernelspec");
    const char *language = get_text(kernel, "language");
    if (!json_is_array(cells))
        return fail(err, EINVAL, "%s is not a notebook of format 4: it has no cells", name);
    program_set_language(program,
                         !*language || strcasestr(language, "python") ? "python" : language);
    program->is_notebook = true;
    int result = 0;
    for (size_t i = 0; result == 0 && i < json_array_size(cells); i++) {
        const json_t *cell = json_array_get(cells, i);
        const char *type = get_text(cell, "cell_type");
        if (!streq(type, "code") && !streq(type, "markdown") && !streq(type, "raw"))
            result = fail(err, EINVAL,
                          "cell %zu of %s has the cell_type \"%s\", not code, markdown or raw",
                          i + 1, name, type);
        else if (streq(type, "code") && !has_tag(cell, "skip-execution"))
            result = add_notebook_cell(program, cell, i + 1, err);
    }
    return result;
}

static bool has_extension(const char *path, const char *extension)
{
    return strcasecmp(strrchr(path, '.') ?: "", extension) == 0;
}

static bool is_for_shell(const char *path, const char *text)
{
    size_t length = strcspn(text, "\r\n");
    return has_extension(path, ".sh") || has_extension(path, ".bash") ||
           (skip_prefix(text, "#!") &&
            (memmem(text, length, "bash", 4) || memmem(text, length, "/bin/sh", 7)));
}

static const char *guess_language(const char *path, const char *text)
{
    static const struct {
        const char *extension, *language;
    } known[] = {
        { ".js", "javascript" },
        { ".mjs", "javascript" },
        { ".ts", "typescript" },
        { ".r", "r" },
    };
    for (size_t i = 0; i < ARRAY_SIZE(known); i++)
        if (has_extension(path, known[i].extension))
            return known[i].language;
    return is_for_shell(path, text) ? "bash" : "python";
}

int program_read(struct program *program, const char *path, hutch_error *err)
{
    const char *name = streq(path, "-") ? "standard input" : path;
    AUTO_BUFFER struct buffer bytes = { 0 };
    int result = read_file(path, name, &bytes, err);
    if (result != 0)
        return result;
    char *data = (char *)buffer_data(&bytes);
    size_t size = buffer_size(&bytes), mark = text_file_mark_length(data, size);

    json_error_t failure;
    AUTO_JSON json_t *json =
        json_parse(data + mark, size - mark, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &failure);
    if (!json && has_extension(path, ".ipynb"))
        return tidy(data, size, name, err)
                   ?: fail(err, EINVAL, "%s is not a notebook: line %d: %s", name, failure.line,
                           failure.text);
    if (json_object_get(json, "nbformat") || has_extension(path, ".ipynb"))
        return add_notebook(program, json, name, err);

    program_set_language(program, guess_language(path, data + mark));
    if (!streq(program->language, "python"))
        return tidy(data, size, name, err) ?: add_cell(program, data, (struct cell){ 0 }, err);
    program->source = bytes;
    bytes = (struct buffer){ 0 };
    return add_cell(program, "", (struct cell){ 0 }, err);
}

int program_from_code(struct program *program, const char *code, hutch_error *err)
{
    program_set_language(program, "python");
    return add_cell(program, code, (struct cell){ 0 }, err);
}

void program_done(struct program *program)
{
    for (size_t i = 0; i < program->cell_count; i++)
        free(program->cells[i].code);
    free(program->cells);
    buffer_done(&program->source);
}
