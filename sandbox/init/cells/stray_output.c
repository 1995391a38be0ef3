#include "sandbox/init/cells/stray_output.h"

#include "common/text.h"

#define TAIL_BYTES (8 * KIB)
/* Sets it apart from the cell's own stderr. */
#define MARGIN "| "

static void cut(struct stray_output *output, size_t size)
{
    buffer_consume(&output->tail, size);
    output->cut_bytes += size;
}

void stray_output_add(struct stray_output *output, const char *data, size_t size)
{
    size_t kept = MIN(size, TAIL_BYTES);
    if (buffer_append(&output->tail, data + size - kept, kept) < 0)
        kept = 0;
    output->cut_bytes += size - kept;
    if (buffer_size(&output->tail) > TAIL_BYTES)
        cut(output, buffer_size(&output->tail) - TAIL_BYTES);
}

void stray_output_report(struct stray_output *output, struct events *events)
{
    struct buffer *tail = &output->tail;
    while (output->cut_bytes && buffer_size(tail) && utf8_is_continuation(*buffer_data(tail)))
        cut(output, 1);
    if (output->cut_bytes)
        events_add_note(events, "Printed since the last cell, after %ju bytes that were not kept:",
                        (uintmax_t)output->cut_bytes);
    else if (buffer_size(tail))
        events_add_note(events, "Printed since the last cell:");
    while (buffer_size(tail)) {
        const char *line = buffer_data(tail), *end = memchr(line, '\n', buffer_size(tail));
        size_t length = end ? (size_t)(end - line) : buffer_size(tail);
        events_add_text(events, TEXT_STDERR, MARGIN, strlen(MARGIN));
        events_add_text(events, TEXT_STDERR, line, length);
        events_add_text(events, TEXT_STDERR, "\n", 1);
        buffer_consume(tail, length + (end != NULL));
    }
    stray_output_done(output);
}

void stray_output_done(struct stray_output *output)
{
    buffer_done(&output->tail);
    output->cut_bytes = 0;
}
