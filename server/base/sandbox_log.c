#include "server/base/sandbox_log.h"

#include "common/format.h"
#include "common/json.h"

#include <ev.h>

static size_t size_of_entry(const char *text)
{
    return sizeof(struct log_entry) + strlen(text) + 1;
}

static void drop_oldest(struct sandbox_log *log)
{
    struct log_entry *entry = TAILQ_FIRST(&log->entries);
    TAILQ_REMOVE(&log->entries, entry, link);
    log->bytes -= size_of_entry(entry->text);
    free(entry);
}

void sandbox_log_init(struct sandbox_log *log, const char *sandbox_id)
{
    *log = (struct sandbox_log){ .sandbox_id = sandbox_id };
    TAILQ_INIT(&log->entries);
}

void sandbox_log_done(struct sandbox_log *log)
{
    while (!TAILQ_EMPTY(&log->entries))
        drop_oldest(log);
}

static void add(struct sandbox_log *log, double time, const char *text)
{
    struct log_entry *entry = malloc(size_of_entry(text));
    if (!entry)
        return;
    entry->time = time;
    memcpy(entry->text, text, strlen(text) + 1);
    TAILQ_INSERT_TAIL(&log->entries, entry, link);
    for (log->bytes += size_of_entry(text); log->bytes > SANDBOX_LOG_MAX_BYTES;)
        drop_oldest(log);
}

void sandbox_log_add_private(struct sandbox_log *log, const char *text)
{
    add(log, ev_time(), text);
}

void sandbox_log_add(struct sandbox_log *log, const char *format, ...)
{
    char text[KIB];
    format_arguments(text, sizeof text, format);
    log_sandbox(LOG_LEVEL_INFO, log->sandbox_id, "sandbox %s", text);
    sandbox_log_add_private(log, text);
}

json_t *sandbox_log_export(const struct sandbox_log *log)
{
    json_t *lines = json_array();
    const struct log_entry *entry;
    TAILQ_FOREACH (entry, &log->entries, link)
        json_array_append_new(lines, json_pack("[fo]", entry->time, json_from_text(entry->text)));
    return lines;
}

void sandbox_log_restore(struct sandbox_log *log, const json_t *exported)
{
    size_t index;
    json_t *line;
    double time;
    const char *text;
    json_array_foreach (exported, index, line)
        if (json_unpack(line, "[Fs]", &time, &text) == 0)
            add(log, time, text);
}
