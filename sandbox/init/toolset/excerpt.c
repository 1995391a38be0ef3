#include "sandbox/init/toolset/excerpt.h"

#include "common/text.h"

#include <inttypes.h>
#include <stdio.h>

#define ESCAPE '\x1b'

void excerpt_done(struct excerpt *excerpt)
{
    buffer_done(&excerpt->head);
    buffer_done(&excerpt->tail);
}

static void keep(struct excerpt *excerpt, const char *text, size_t size)
{
    size_t half = excerpt->max_bytes / 2;
    size_t for_head = MIN(size, half - buffer_size(&excerpt->head));
    excerpt->is_mid_line = text[size - 1] != '\n';
    if (buffer_append(&excerpt->head, text, for_head) < 0)
        excerpt->cut_bytes += for_head;

    size_t for_tail = MIN(size - for_head, half);
    excerpt->cut_bytes += size - for_head - for_tail;
    if (buffer_append(&excerpt->tail, text + size - for_tail, for_tail) < 0)
        excerpt->cut_bytes += for_tail;
    size_t excess = MAX(buffer_size(&excerpt->tail), half) - half;
    buffer_consume(&excerpt->tail, excess);
    excerpt->cut_bytes += excess;
}

/* Whether the byte belongs to a sequence of the form ESC [ parameters letter. */
static bool continue_escape(struct excerpt *excerpt, char byte)
{
    bool is_first = excerpt->escape == ESCAPE_BEGUN;
    bool goes_on = is_first ? byte == '[' : byte >= ' ' && byte < '@';
    excerpt->escape = goes_on ? ESCAPE_PARAMETERS : ESCAPE_NONE;
    return goes_on || (!is_first && byte >= '@' && byte <= '~');
}

void excerpt_add(struct excerpt *excerpt, const char *text, size_t size)
{
    for (const char *end = text + size; text < end;) {
        if (excerpt->escape != ESCAPE_NONE) {
            text += continue_escape(excerpt, *text);
        } else if (*text == ESCAPE) {
            excerpt->escape = ESCAPE_BEGUN;
            text++;
        } else {
            const char *stop = memchr(text, ESCAPE, (size_t)(end - text)) ?: end;
            keep(excerpt, text, (size_t)(stop - text));
            text = stop;
        }
    }
}

void excerpt_end_line(struct excerpt *excerpt)
{
    excerpt->escape = ESCAPE_NONE;
    if (excerpt->is_mid_line)
        keep(excerpt, "\n", 1);
}

int excerpt_write(const struct excerpt *excerpt, struct buffer *out)
{
    const char *head = buffer_data(&excerpt->head), *tail = buffer_data(&excerpt->tail);
    size_t head_size = buffer_size(&excerpt->head), tail_size = buffer_size(&excerpt->tail);
    char note[200] = "";
    if (excerpt->cut_bytes > 0) {
        uint64_t total = head_size + excerpt->cut_bytes + tail_size;
        head_size = utf8_complete_length(head, head_size);
        for (; tail_size > 0 && utf8_is_continuation(*tail); tail_size--)
            tail++;
        snprintf(note, sizeof note,
                 "\n[hutch] %" PRIu64 " bytes were cut here. Print less, or write the output to a "
                 "file and use read or grep.\n",
                 total - head_size - tail_size);
    }
    return buffer_append(out, head, head_size) ?: buffer_append(out, note, strlen(note))
                                               ?: buffer_append(out, tail, tail_size);
}

static bool is_line_break(char byte)
{
    return byte == '\n' || byte == '\r';
}

void excerpt_last_line(const struct excerpt *excerpt, char *out, size_t capacity)
{
    const struct buffer *last = buffer_size(&excerpt->tail) ? &excerpt->tail : &excerpt->head;
    const char *text = buffer_data(last);
    size_t end = buffer_size(last);
    while (end > 0 && is_line_break(text[end - 1]))
        end--;
    size_t start = end;
    while (start > 0 && end - start < capacity - 1 && !is_line_break(text[start - 1]))
        start--;
    while (start < end && utf8_is_continuation(text[start]))
        start++;
    snprintf(out, capacity, "%.*s", (int)(end - start), text + start);
}
