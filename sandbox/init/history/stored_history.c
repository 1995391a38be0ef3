#include "sandbox/init/history/stored_history.h"

#include "common/base64.h"
#include "common/clock.h"
#include "common/json.h"
#include "common/json_scan.h"
#include "sandbox/init/history/event_lines.h"

#include <stdio.h>

/* An error has its text twice over, and escapes may lengthen it. */
#define LINE_MAX_BYTES (4 * EVENT_MAX_BYTES)
#define RECORD_MAX_BYTES (2 * MIB)
/* Far from where a count overflows, or a date gets a fifth digit. */
#define COUNT_MAX ((json_int_t)1 << 53)
#define TIME_MAX 1e11
#define LOST_NAME "ExecutionLost"
#define LOST_VALUE                                                                                 \
    "The cell had not ended when the sandbox was saved, and was not carried. What it wrote to "    \
    "files until then is kept."

/* The same members, in the same order, are packed and unpacked. */
#define RECORD_FORMAT "{ss sI ss ss ss sb sb ss sI sI s[fff] s[IIII] sI}"

static int send_json(struct channel *channel, const json_t *json)
{
    AUTO_BUFFER struct buffer line = { 0 };
    if (json_append(&line, json) < 0 || buffer_append(&line, "\n", 1) < 0)
        return -ENOMEM;
    channel_send_data(channel, buffer_data(&line), buffer_size(&line));
    return 0;
}

static json_t *make_record(const struct execution *execution, uint64_t dropped_lines)
{
    const struct execution_key *key = &execution->key;
    AUTO_BUFFER struct buffer digests = { 0 };
    if ((key->is_given && base64_encode(&digests, key->digests, sizeof key->digests) < 0) ||
        buffer_append(&digests, "", 1) < 0)
        return NULL;
    /* clang-format off */
    json_t *record = json_pack(RECORD_FORMAT,
        "id", execution->id,
        "index", (json_int_t)execution->index,
        "context", execution->context_id,
        "language", execution->language,
        "status", execution_status_names[execution->status],
        "detached", execution->is_detached,
        "delivered", execution->delivered_at > 0,
        "key", buffer_data(&digests),
        "events", (json_int_t)execution->line_count,
        "eventsDropped", (json_int_t)dropped_lines,
        "times", execution->submitted_at, execution->started_at, execution->ended_at,
        "usage", (json_int_t)execution->execution_count, (json_int_t)execution->wall_us,
                 (json_int_t)execution->cpu_us, (json_int_t)execution->peak_memory_bytes,
        "codeDropped", (json_int_t)execution->dropped_code_bytes);
    /* clang-format on */
    return json_merge(record, json_pack("{ss% sO*}", "code", tape_data(&execution->code),
                                        tape_size(&execution->code), "error", execution->error));
}

static int save_execution(const struct execution *execution, struct channel *channel)
{
    uint64_t skipped;
    size_t offset = execution_find_tail(
        execution, execution->delivered_at > 0 ? HISTORY_CELL_MAX_BYTES : SIZE_MAX, &skipped);
    AUTO_JSON json_t *record = make_record(execution, execution->dropped_lines + skipped);
    if (send_json(channel, record) < 0)
        return -ENOMEM;
    channel_send_data(channel, tape_data(&execution->lines) + offset,
                      tape_size(&execution->lines) - offset);
    return 0;
}

int history_save(const struct executions *history, struct channel *channel)
{
    if (history->next_index == 0)
        return 0;
    AUTO_JSON json_t *head = json_pack("{sI}", "cells", (json_int_t)history->next_index);
    int result = send_json(channel, head);
    for (const struct execution *execution = executions_first_shown(history, 0, NULL);
         execution && result == 0; execution = executions_next_shown(history, execution, NULL))
        result = save_execution(execution, channel);
    return result;
}

/* A record's members, apart from its code and its error. */
struct record {
    const char *id, *context, *language, *status, *key;
    json_int_t index, events, events_dropped, code_dropped, usage[4];
    int is_detached, is_delivered;
    double times[3];
};

static bool is_count(json_int_t number, json_int_t min, json_int_t max)
{
    return number >= min && number <= MIN(max, COUNT_MAX);
}

static bool is_sound(const struct history_loader *loader, const struct record *record)
{
    for (size_t i = 0; i < ARRAY_SIZE(record->times); i++)
        if (record->times[i] < 0 || record->times[i] > TIME_MAX)
            return false;
    return strlen(record->id) == EXECUTION_ID_LENGTH && is_execution_id(record->id) &&
           strlen(record->context) < CONTEXT_ID_BYTES &&
           strlen(record->language) < EXECUTION_LANGUAGE_BYTES &&
           is_count(record->index, (json_int_t)loader->history->next_index,
                    (json_int_t)loader->next_index - 1) &&
           is_count(record->events, 0, COUNT_MAX) &&
           is_count(record->events_dropped, 0, record->events) &&
           is_count(record->code_dropped, 0, COUNT_MAX) &&
           json_is_string(json_object_get(loader->record, "code"));
}

static bool read_record(struct history_loader *loader, struct record *record)
{
    /* clang-format off */
    if (json_unpack(loader->record, RECORD_FORMAT,
        "id", &record->id,
        "index", &record->index,
        "context", &record->context,
        "language", &record->language,
        "status", &record->status,
        "detached", &record->is_detached,
        "delivered", &record->is_delivered,
        "key", &record->key,
        "events", &record->events,
        "eventsDropped", &record->events_dropped,
        "times", &record->times[0], &record->times[1], &record->times[2],
        "usage", &record->usage[0], &record->usage[1], &record->usage[2], &record->usage[3],
        "codeDropped", &record->code_dropped) < 0)
        return false;
    /* clang-format on */
    for (loader->status = 0; loader->status < EXECUTION_STATUS_COUNT; loader->status++)
        if (streq(record->status, execution_status_names[loader->status]))
            return is_sound(loader, record);
    return false;
}

static int read_key(const char *text, struct execution_key *key)
{
    AUTO_BUFFER struct buffer digests = { 0 };
    int result = base64_decode(&digests, text, strlen(text));
    key->is_given = result == 0 && buffer_size(&digests) == sizeof key->digests;
    if (key->is_given)
        memcpy(key->digests, buffer_data(&digests), sizeof key->digests);
    return result == -ENOMEM ? result : 0;
}

static int begin_execution(struct history_loader *loader)
{
    struct record record;
    if (!read_record(loader, &record))
        return -EBADMSG;
    struct execution *execution;
    loader->history->next_index = (uint64_t)record.index;
    if (executions_add(loader->history, json_object_get(loader->record, "code"), &execution,
                       &(struct error){ 0 }) < 0)
        return -ENOMEM;
    snprintf(execution->id, sizeof execution->id, "%s", record.id);
    snprintf(execution->context_id, sizeof execution->context_id, "%s", record.context);
    snprintf(execution->language, sizeof execution->language, "%s", record.language);
    execution->is_detached = record.is_detached;
    execution->dropped_code_bytes += (uint64_t)record.code_dropped;
    execution->submitted_at = record.times[0];
    execution->started_at = record.times[1];
    execution->ended_at = record.times[2];
    execution->execution_count = record.usage[0];
    execution->wall_us = record.usage[1];
    execution->cpu_us = record.usage[2];
    execution->peak_memory_bytes = record.usage[3];
    execution->line_count = execution->dropped_lines = (uint64_t)record.events_dropped;
    loader->execution = execution;
    loader->lines_left = (uint64_t)(record.events - record.events_dropped);
    return read_key(record.key, &execution->key);
}

static void end_execution(struct history_loader *loader)
{
    struct execution *execution = take_pointer(&loader->execution);
    if (loader->status > EXECUTION_RUNNING && loader->lines_left == 0) {
        if (json_is_true(json_object_get(loader->record, "delivered")))
            execution->delivered_at = monotonic_seconds();
        execution_end(execution, loader->status, json_get(loader->record, "error"));
        return;
    }
    AUTO_JSON json_t *error =
        json_pack("{ss ss ss ss}", "type", "error", "name", LOST_NAME, "value", LOST_VALUE,
                  "traceback", LOST_NAME ": " LOST_VALUE);
    if (!error)
        execution_lose_line(execution);
    execution->ended_at = ev_time();
    event_lines_end(execution, EXECUTION_LOST, error, NULL);
}

static int take_event(struct history_loader *loader, const char *line, size_t size)
{
    struct event_members event;
    if (!event_lines_parse(line, size, &event) || !event.type.data)
        return -EBADMSG;
    execution_add_line(loader->execution, line, size - 1);
    loader->lines_left--;
    return 0;
}

static int take_record(struct history_loader *loader, const char *line, size_t size)
{
    json_decref(take_pointer(&loader->record));
    struct error err;
    if (size > RECORD_MAX_BYTES)
        return -EBADMSG;
    if (json_parse_object(line, size, &loader->record, &err) < 0)
        return error_result(&err);
    if (loader->has_begun)
        return begin_execution(loader);
    json_int_t count = json_integer_value(json_object_get(loader->record, "cells"));
    if (!is_count(count, 0, COUNT_MAX))
        return -EBADMSG;
    loader->next_index = (uint64_t)count;
    loader->has_begun = true;
    return 0;
}

static int take_line(struct history_loader *loader)
{
    const char *line = tape_data(&loader->line);
    size_t size = tape_size(&loader->line);
    int result =
        loader->execution ? take_event(loader, line, size) : take_record(loader, line, size);
    tape_consume(&loader->line, size);
    if (loader->execution && loader->lines_left == 0)
        end_execution(loader);
    return result;
}

int history_load(struct history_loader *loader, const char *data, size_t size)
{
    while (size > 0 && !loader->is_damaged) {
        const char *newline = memchr(data, '\n', size);
        size_t length = newline ? (size_t)(newline - data) + 1 : size;
        int result = tape_size(&loader->line) > LINE_MAX_BYTES
                         ? -EBADMSG
                         : tape_append(&loader->line, data, length);
        if (result == 0 && newline)
            result = take_line(loader);
        if (result == -ENOMEM)
            return result;
        loader->is_damaged = result < 0;
        data += length;
        size -= length;
    }
    return 0;
}

void history_loader_done(struct history_loader *loader)
{
    if (loader->execution)
        end_execution(loader);
    loader->history->next_index = MAX(loader->history->next_index, loader->next_index);
    json_decref(take_pointer(&loader->record));
    tape_done(&loader->line);
}
