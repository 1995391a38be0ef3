#include "sandbox/init/cells/answer_lines.h"

static int end_line(struct answer_lines *lines, struct error *err)
{
    size_t size = buffer_size(&lines->unfinished);
    const char *text = buffer_data(&lines->unfinished);
    const char *space = size > 0 ? memchr(text, ' ', size) : NULL;
    if (!space || space == text)
        return error_set(err, EINVAL, "each line must be a call's id, a space and its answer");
    size_t id_size = (size_t)(space - text);
    lines->on_line(lines->owner,
                   &(struct answer_line){ text, space + 1, id_size, size - id_size - 1 });
    buffer_consume(&lines->unfinished, size);
    return 0;
}

int answer_lines_feed(struct answer_lines *lines, const char *data, size_t size, struct error *err)
{
    for (size_t done = 0; done < size;) {
        const char *newline = memchr(data + done, '\n', size - done);
        size_t count = newline ? (size_t)(newline - data) - done : size - done;
        if (count > ANSWER_LINE_MAX_BYTES - buffer_size(&lines->unfinished))
            return error_set(err, EMSGSIZE,
                             "a line is over the limit of %zu KiB: send that answer by itself",
                             ANSWER_LINE_MAX_BYTES / KIB);
        if (buffer_append(&lines->unfinished, data + done, count) < 0)
            return error_set(err, ENOMEM, "no memory for an answer");
        if (newline && end_line(lines, err) < 0)
            return error_result(err);
        done += count + 1;
    }
    return 0;
}

int answer_lines_finish(const struct answer_lines *lines, struct error *err)
{
    return buffer_size(&lines->unfinished) > 0
               ? error_set(err, EINVAL, "the last line has no newline, so it was not used")
               : 0;
}

void answer_lines_done(struct answer_lines *lines)
{
    buffer_done(&lines->unfinished);
}
