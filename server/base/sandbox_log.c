#include "server/base/sandbox_log.h"

#include "common/format.h"
#include "common/json.h"
#include "common/text.h"

#include <ev.h>

#define TEXT_MAX_BYTES (2 * KIB + 256)

static const char dropped_text[] = "Older entries were dropped to keep this log within its limits.";

/* clang-format off */
static const struct {
    const char *name; /* in the API */
    enum log_section section;
} kinds[ENTRY_KIND_COUNT] = {
    [ENTRY_START]        = { "start",        SECTION_LASTING },
    [ENTRY_END]          = { "end",          SECTION_LASTING },
    [ENTRY_DROPPED]      = { "dropped",      SECTION_LASTING },
    [ENTRY_PAUSE]        = { "pause",        SECTION_STORY },
    [ENTRY_RESUME]       = { "resume",       SECTION_STORY },
    [ENTRY_SERVER]       = { "server",       SECTION_STORY },
    [ENTRY_COPY]         = { "copy",         SECTION_STORY },
    [ENTRY_RULES]        = { "rules",        SECTION_STORY },
    [ENTRY_FAULT]        = { "fault",        SECTION_STORY },
    [ENTRY_CRASH]        = { "crash",        SECTION_CRASHES },
    [ENTRY_LIMIT]        = { "limit",        SECTION_LIMITS },
    [ENTRY_CONTEXT_COPY] = { "context_copy", SECTION_COPIES },
    [ENTRY_NOT_CARRIED]  = { "not_carried",  SECTION_COPIES },
    [ENTRY_NETWORK]      = { "network",      SECTION_CONNECTIONS },
};

static const size_t budgets[SECTION_COUNT] = {
    [SECTION_LASTING]     = 16 * KIB,
    [SECTION_STORY]       = 128 * KIB,
    [SECTION_CRASHES]     = 32 * KIB,
    [SECTION_LIMITS]      = 16 * KIB,
    [SECTION_COPIES]      = 32 * KIB,
    [SECTION_CONNECTIONS] = 32 * KIB,
    [SECTION_REFUSALS]    = 32 * KIB,
};
/* clang-format on */

const char *const entry_level_names[] = { "debug", "info", "warn", "error", NULL };

static enum log_section section_of(const struct log_entry *entry)
{
    return entry->kind == ENTRY_NETWORK && entry->level > LOG_LEVEL_INFO
               ? SECTION_REFUSALS
               : kinds[entry->kind].section;
}

static size_t size_of_entry(const char *text, const char *fields)
{
    return sizeof(struct log_entry) + strlen(text) + 1 + strlen(fields) + 1;
}

static void drop(struct sandbox_log *log, struct log_entry *entry)
{
    TAILQ_REMOVE(&log->entries, entry, link);
    log->bytes[section_of(entry)] -= size_of_entry(entry->text, entry->fields);
    free(entry);
}

void sandbox_log_init(struct sandbox_log *log, const char *sandbox_id)
{
    *log = (struct sandbox_log){ .sandbox_id = sandbox_id };
    TAILQ_INIT(&log->entries);
}

void sandbox_log_done(struct sandbox_log *log)
{
    for (struct log_entry *next = TAILQ_FIRST(&log->entries), *entry; (entry = next);) {
        next = TAILQ_NEXT(entry, link);
        drop(log, entry);
    }
}

/* A cursor is a time, so the log's must not follow a clock that is set back. */
static double next_time(const struct sandbox_log *log)
{
    const struct log_entry *last = TAILQ_LAST(&log->entries, log_entries);
    return MAX(ev_time(), last ? last->time : 0);
}

static void append(struct sandbox_log *log, const struct log_entry *model, const char *text,
                   const char *fields)
{
    struct log_entry *entry = malloc(size_of_entry(text, fields));
    if (!entry)
        return;
    *entry = *model;
    entry->fields = memcpy(stpcpy(entry->text, text) + 1, fields, strlen(fields) + 1);
    TAILQ_INSERT_TAIL(&log->entries, entry, link);
    log->bytes[section_of(entry)] += size_of_entry(text, fields);
    log->last_id = MAX(log->last_id, entry->id);
}

static struct log_entry *find_sum(const struct sandbox_log *log, enum entry_kind kind,
                                  const char *text)
{
    struct log_entry *entry;
    TAILQ_FOREACH_REVERSE (entry, &log->entries, log_entries, link)
        if (entry->kind == kind && entry->count > 0 && streq(entry->text, text))
            break;
    return entry;
}

static void count_again(struct sandbox_log *log, struct log_entry *sum, uint64_t count)
{
    sum->time = next_time(log);
    sum->count += count;
    TAILQ_REMOVE(&log->entries, sum, link);
    TAILQ_INSERT_TAIL(&log->entries, sum, link);
}

static void fill_model(const struct sandbox_log *log, struct entry_head head, uint64_t count,
                       struct log_entry *model)
{
    double now = next_time(log);
    *model = (struct log_entry){ .id = log->last_id + 1,
                                 .count = count,
                                 .time = now,
                                 .first_time = now,
                                 .level = head.level,
                                 .kind = head.kind };
}

static void make_room(struct sandbox_log *log, enum log_section section, size_t bytes)
{
    uint64_t count = 0;
    for (struct log_entry *next = TAILQ_FIRST(&log->entries), *entry;
         (entry = next) && log->bytes[section] + bytes > budgets[section];) {
        next = TAILQ_NEXT(entry, link);
        if (section_of(entry) == section) {
            drop(log, entry);
            count++;
        }
    }
    if (count == 0)
        return;
    struct log_entry *sum = find_sum(log, ENTRY_DROPPED, dropped_text);
    struct log_entry model;
    fill_model(log, ENTRY_WARNING(ENTRY_DROPPED), count, &model);
    if (sum)
        count_again(log, sum, count);
    else
        append(log, &model, dropped_text, "{}");
}

static void note_change(const struct sandbox_log *log)
{
    if (log->on_change)
        log->on_change(log->owner);
}

static void add(struct sandbox_log *log, struct entry_head head, const char *text, uint64_t count,
                struct log_entry *replaced)
{
    AUTO_FREE char *dumped = json_dumps(head.fields, JSON_COMPACT);
    const char *fields = dumped ?: "{}";
    json_decref(head.fields);
    uint64_t id = replaced ? replaced->id : 0;
    double first_time = replaced ? replaced->first_time : 0;
    if (replaced)
        drop(log, replaced);
    make_room(log, section_of(&(struct log_entry){ .level = head.level, .kind = head.kind }),
              size_of_entry(text, fields));
    struct log_entry model;
    fill_model(log, head, count, &model);
    model.id = id ?: model.id;
    model.first_time = first_time ?: model.first_time;
    append(log, &model, text, fields);
    note_change(log);
}

void sandbox_log_add(struct sandbox_log *log, struct entry_head head, const char *format, ...)
{
    char text[TEXT_MAX_BYTES];
    format_arguments(text, sizeof text, format);
    add(log, head, text, 0, NULL);
}

void sandbox_log_tell(struct sandbox_log *log, struct entry_head head, const char *format, ...)
{
    char text[KIB];
    format_arguments(text, sizeof text, format);
    log_sandbox(LOG_LEVEL_INFO, log->sandbox_id, "sandbox %s", text);
    sandbox_log_add(log, head, "The sandbox %s.", text);
}

bool sandbox_log_sum(struct sandbox_log *log, struct entry_head head, const char *text,
                     uint64_t count, struct log_entry *replaced)
{
    struct log_entry *sum = find_sum(log, head.kind, text);
    if (!sum) {
        add(log, head, text, count, replaced);
        return true;
    }
    json_decref(head.fields);
    count_again(log, sum, count);
    note_change(log);
    return false;
}

const char *log_entry_write_message(const struct log_entry *entry, char out[ENTRY_MESSAGE_BYTES])
{
    int length = (int)strlen(entry->text);
    if (entry->count > 1)
        snprintf(out, ENTRY_MESSAGE_BYTES, "%.*s (%ju times).", length - (length > 0), entry->text,
                 (uintmax_t)entry->count);
    else
        snprintf(out, ENTRY_MESSAGE_BYTES, "%s", entry->text);
    return out;
}

json_t *log_entry_describe(const struct log_entry *entry)
{
    char time[TIMESTAMP_BYTES], message[ENTRY_MESSAGE_BYTES];
    json_t *fields = json_merge(json_pack("{ss so}", "kind", kinds[entry->kind].name, "id",
                                          json_sprintf("%ju", (uintmax_t)entry->id)),
                                json_loads(entry->fields, 0, NULL));
    if (entry->count > 0)
        fields = json_merge(
            fields, json_pack("{so ss}", "count", json_sprintf("%ju", (uintmax_t)entry->count),
                              "firstAt", format_timestamp(entry->first_time, time)));
    return json_pack("{ss ss so so}", "timestamp", format_timestamp(entry->time, time), "level",
                     entry_level_names[entry->level], "message",
                     json_from_text(log_entry_write_message(entry, message)), "fields", fields);
}

json_t *sandbox_log_export(const struct sandbox_log *log)
{
    AUTO_JSON json_t *lines = json_array();
    const struct log_entry *entry;
    TAILQ_FOREACH (entry, &log->entries, link)
        if (json_array_append_new(lines, json_pack("[IIffisos]", (json_int_t)entry->id,
                                                   (json_int_t)entry->count, entry->time,
                                                   entry->first_time, (int)entry->level,
                                                   kinds[entry->kind].name,
                                                   json_from_text(entry->text), entry->fields)) < 0)
            return NULL;
    AUTO_FREE char *text = json_dumps(lines, JSON_COMPACT);
    return json_string_nocheck(text);
}

static void restore_entry(struct sandbox_log *log, json_t *line)
{
    struct log_entry model = { 0 };
    json_int_t id, count;
    int level;
    const char *kind, *text, *fields;
    if (json_unpack(line, "[IIFFisss]", &id, &count, &model.time, &model.first_time, &level, &kind,
                    &text, &fields) < 0)
        return;
    while (model.kind < ENTRY_KIND_COUNT && !streq(kinds[model.kind].name, kind))
        model.kind++;
    if (model.kind == ENTRY_KIND_COUNT || level < 0 || level > LOG_LEVEL_ERROR)
        return;
    AUTO_JSON json_t *parsed = json_loads(fields, 0, NULL);
    if (!json_is_object(parsed))
        return;
    model.id = (uint64_t)id;
    model.count = (uint64_t)count;
    model.level = (enum log_level)level;
    append(log, &model, text, fields);
}

void sandbox_log_restore(struct sandbox_log *log, const json_t *exported)
{
    AUTO_JSON json_t *lines = json_loads(json_string_value(exported) ?: "[]", 0, NULL);
    size_t index;
    json_t *line;
    json_array_foreach (lines, index, line)
        restore_entry(log, line);
}
