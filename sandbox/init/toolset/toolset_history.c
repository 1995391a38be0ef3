#include "sandbox/init/toolset/toolset_history.h"

#include "common/json.h"
#include "common/text.h"
#include "sandbox/init/cells/contexts.h"
#include "sandbox/init/toolset/cell_wait.h"

#include <stdio.h>

#define LISTED_DEFAULT 20
#define LISTED_MAX 100
#define FIRST_LINE_BYTES 120

static int find(const struct toolset_call *call, const json_t *arguments, struct execution **out,
                struct error *err)
{
    const char *id = "";
    return json_get_text(arguments, "execution_id", &id, err) < 0
               ? error_result(err)
               : executions_find(&call->contexts->history, id, out, err);
}

int toolset_get_execution(struct toolset_call *call, const json_t *arguments, struct error *err)
{
    struct execution *execution;
    uint32_t from = 0;
    double seconds = CELL_WAIT_DEFAULT_SECONDS;
    if (find(call, arguments, &execution, err) < 0 ||
        json_get_unsigned(arguments, "from_event", &from, err) < 0 ||
        cell_wait_read_seconds(arguments, &seconds, err) < 0)
        return error_result(err);
    if (from > execution->line_count)
        return error_set(err, EINVAL, "from_event is %u, but the cell has had only %ju events",
                         from, (uintmax_t)execution->line_count);
    return cell_wait_start(call, execution, FOLLOWER_READER, from, seconds, err);
}

int toolset_interrupt_execution(struct toolset_call *call, const json_t *arguments,
                                struct error *err)
{
    struct execution *execution;
    if (find(call, arguments, &execution, err) < 0)
        return error_result(err);
    const char *text = execution_interrupt(execution)
                           ? "The cell was interrupted. get_execution gives its ending."
                           : "The cell had already ended.";
    toolset_finish(call, TOOLSET_SUCCEEDED, text, strlen(text));
    return 0;
}

static int append_entry(struct buffer *out, const struct execution *execution)
{
    const char *code = tape_data(&execution->code), *end = code + tape_size(&execution->code);
    while (code < end && strchr(" \t\r\n", *code))
        code++;
    const char *newline = memchr(code, '\n', (size_t)(end - code)) ?: end;
    size_t shown = utf8_complete_length(code, MIN((size_t)(newline - code), FIRST_LINE_BYTES));
    char time[TIMESTAMP_BYTES], line[FIRST_LINE_BYTES + 200];
    snprintf(line, sizeof line, "%s%s  %s  %s  %.19sZ  %.*s%s", buffer_size(out) ? "\n" : "",
             execution->id, execution_status_names[execution->status], execution->context_id,
             format_timestamp(execution->submitted_at, time), (int)shown, code,
             code + shown + 1 < end ? " ..." : "");
    return buffer_append(out, line, strlen(line));
}

int toolset_list_executions(struct toolset_call *call, const json_t *arguments, struct error *err)
{
    const struct executions *history = &call->contexts->history;
    uint32_t limit = LISTED_DEFAULT;
    if (json_get_unsigned(arguments, "limit", &limit, err) < 0)
        return error_result(err);
    if (limit < 1 || limit > LISTED_MAX)
        return error_set(err, EINVAL, "limit must be from 1 to %d", LISTED_MAX);

    AUTO_BUFFER struct buffer text = { 0 };
    int result = 0;
    uint64_t unlisted = history->next_index;
    for (const struct execution *execution = executions_first_shown(
             history, executions_index_of_newest(history, limit, NULL), NULL);
         execution && result == 0; execution = executions_next_shown(history, execution, NULL)) {
        result = append_entry(&text, execution);
        unlisted--;
    }
    char note[160] = "";
    if (unlisted > 0)
        snprintf(note, sizeof note,
                 "%s[hutch] %ju other cells are not listed, of which %ju are no longer kept.",
                 buffer_size(&text) ? "\n" : "", (uintmax_t)unlisted,
                 (uintmax_t)executions_count_dropped(history));
    if (result < 0 || buffer_append(&text, note, strlen(note)) < 0)
        return error_set(err, ENOMEM, "no memory for the list");
    toolset_finish(call, TOOLSET_SUCCEEDED, buffer_data(&text), buffer_size(&text));
    return 0;
}
