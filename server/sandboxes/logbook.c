#include "server/sandboxes/logbook.h"

#include "common/json.h"
#include "common/text.h"

#include <search.h>

/* Of live logs that are exported on the loop at once. The rest wait for the next batch. */
#define BATCH_MAX_BYTES (512 * KIB)
#define OVERHEAD_BYTES 256

static int compare_ids(const void *a, const void *b)
{
    return strcmp(a, b);
}

static json_t *dump_to_string(json_t *json)
{
    AUTO_FREE char *text = json_dumps(json, JSON_COMPACT);
    json_decref(json);
    return json_string_nocheck(text);
}

static json_t *summarise(const struct sandbox_record *record, const struct sandbox_log *log)
{
    /* The record has only the start of the latest run. */
    const struct log_entry *first = TAILQ_FIRST(&log->entries);
    double started_at =
        first && record->was_paused ? MIN(first->time, record->started_at) : record->started_at;
    char time[TIMESTAMP_BYTES];
    return json_pack("{ss ss so ss}", "sandboxID", record->id, "templateID", record->template_id,
                     "metadata", json_incref(record->metadata) ?: json_object(), "startedAt",
                     format_timestamp(started_at, time));
}

/* Takes over both strings. NULL if either is. */
static json_t *make_row(const char *owner, double ended_at, json_t *summary, json_t *entries)
{
    return json_pack("{ss sf so so}", "owner", owner, "ended_at", ended_at, "summary", summary,
                     "entries", entries);
}

static size_t size_of_ended(const struct ended_sandbox *ended)
{
    return sizeof *ended + OVERHEAD_BYTES + json_string_length(ended->summary) +
           json_string_length(ended->entries);
}

static void forget(struct logbook *book, struct ended_sandbox *ended)
{
    struct log_holder *holder = ended->holder;
    if (book->file)
        log_file_delete(book->file, ended->id);
    tdelete(ended, &book->by_id, compare_ids);
    TAILQ_REMOVE(&book->ended, ended, link);
    TAILQ_REMOVE(&holder->ended, ended, sibling);
    book->bytes -= size_of_ended(ended);
    holder->bytes -= size_of_ended(ended);
    holder->count--;
    json_decref(ended->summary);
    json_decref(ended->entries);
    free(ended);
}

static void forget_expired(struct logbook *book)
{
    ev_timer_stop(book->loop, &book->expiry);
    for (struct ended_sandbox *next = TAILQ_FIRST(&book->ended), *ended; (ended = next);) {
        next = TAILQ_NEXT(ended, link);
        double seconds = ended->ended_at + book->retention_seconds - ev_time();
        if (seconds > 0 && book->retention_seconds > 0) {
            ev_timer_set(&book->expiry, seconds, 0);
            ev_timer_start(book->loop, &book->expiry);
            return;
        }
        forget(book, ended);
    }
}

static void on_expiry(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    forget_expired(timer->data);
}

static struct log_holder *find_largest_holder(const struct logbook *book)
{
    struct log_holder *holder, *largest = LIST_FIRST(&book->holders);
    LIST_FOREACH (holder, &book->holders, link)
        if (holder->bytes > largest->bytes)
            largest = holder;
    return largest;
}

static void keep_within_limits(struct logbook *book, struct log_holder *holder)
{
    /* NOLINTBEGIN(clang-analyzer-unix.Malloc): forget takes it off the list. */
    while (holder->count > LOGBOOK_KEY_MAX_SANDBOXES || holder->bytes > LOGBOOK_KEY_MAX_BYTES)
        forget(book, TAILQ_FIRST(&holder->ended));
    while (book->bytes > LOGBOOK_MAX_BYTES)
        forget(book, TAILQ_FIRST(&find_largest_holder(book)->ended));
    /* NOLINTEND(clang-analyzer-unix.Malloc) */
    forget_expired(book);
}

static struct log_holder *find_or_add_holder(struct logbook *book, const char *owner)
{
    struct log_holder *holder;
    LIST_FOREACH (holder, &book->holders, link)
        if (streq(holder->owner, owner))
            return holder;
    if (!(holder = calloc(1, sizeof *holder)))
        return NULL;
    snprintf(holder->owner, sizeof holder->owner, "%s", owner);
    TAILQ_INIT(&holder->ended);
    LIST_INSERT_HEAD(&book->holders, holder, link);
    return holder;
}

static void remember(struct logbook *book, const char *id, const json_t *row)
{
    struct log_holder *holder = find_or_add_holder(book, json_string_value(json_get(row, "owner")));
    struct ended_sandbox *ended = holder ? calloc(1, sizeof *ended) : NULL;
    if (!ended)
        return;
    snprintf(ended->id, sizeof ended->id, "%s", id);
    struct ended_sandbox **slot = tsearch(ended, &book->by_id, compare_ids);
    if (!slot || *slot != ended) {
        free(ended);
        return;
    }
    const struct ended_sandbox *last = TAILQ_LAST(&book->ended, ended_list);
    ended->holder = holder;
    ended->ended_at = json_number_value(json_get(row, "ended_at"));
    ended->serial = record_serial_after(last ? last->serial : 0, ended->ended_at);
    ended->summary = json_incref(json_get(row, "summary"));
    ended->entries = json_incref(json_get(row, "entries"));
    TAILQ_INSERT_TAIL(&book->ended, ended, link);
    TAILQ_INSERT_TAIL(&holder->ended, ended, sibling);
    book->bytes += size_of_ended(ended);
    holder->bytes += size_of_ended(ended);
    holder->count++;
    keep_within_limits(book, holder);
}

/* Takes over summary. */
static void end_log(struct logbook *book, struct sandbox_log *log, const char *owner,
                    json_t *summary, enum log_level level, const char *reason)
{
    char time[TIMESTAMP_BYTES];
    sandbox_log_add(log,
                    (struct entry_head){ level, ENTRY_END,
                                         json_pack("{so}", "reason", json_from_text(reason)) },
                    "The sandbox ended: %s.", reason);
    double now = ev_time();
    summary = json_merge(summary, json_pack("{ss so}", "endedAt", format_timestamp(now, time),
                                            "reason", json_from_text(reason)));
    AUTO_JSON json_t *row = make_row(owner, now, dump_to_string(summary), sandbox_log_export(log));
    if (!row) {
        log_file_delete(book->file, log->sandbox_id);
        return;
    }
    log_file_put(book->file, log->sandbox_id, json_incref(row));
    remember(book, log->sandbox_id, row);
}

static void mark_written(struct logbook_page *page)
{
    if (page->is_unwritten)
        TAILQ_REMOVE(&page->book->unwritten, page, link);
    page->is_unwritten = false;
}

static bool collect(void *owner)
{
    struct logbook *book = owner;
    struct logbook_page *page;
    for (size_t bytes = 0; bytes < BATCH_MAX_BYTES && (page = TAILQ_FIRST(&book->unwritten));) {
        json_t *summary = dump_to_string(summarise(page->record, page->log));
        json_t *entries = sandbox_log_export(page->log);
        bytes += json_string_length(summary) + json_string_length(entries);
        log_file_put(book->file, page->record->id,
                     make_row(page->record->owner, 0, summary, entries));
        mark_written(page);
    }
    return !TAILQ_EMPTY(&book->unwritten);
}

int logbook_open(struct logbook *book, struct ev_loop *loop, int data_fd,
                 uint32_t retention_seconds, struct error *err)
{
    *book = (struct logbook){ .loop = loop, .retention_seconds = retention_seconds };
    TAILQ_INIT(&book->unwritten);
    TAILQ_INIT(&book->ended);
    ev_timer_init(&book->expiry, on_expiry, 0, 0);
    book->expiry.data = book;
    if (log_file_open(loop, data_fd, collect, book, &book->file, &book->unclaimed, err) < 0)
        return error_result(err);
    const char *id;
    json_t *row;
    void *next;
    json_object_foreach_safe(book->unclaimed, next, id, row)
    {
        if (json_number_value(json_get(row, "ended_at")) == 0)
            continue;
        remember(book, id, row);
        json_object_del(book->unclaimed, id);
    }
    return 0;
}

void logbook_keep_row(struct logbook *book, const char *id)
{
    json_object_del(book->unclaimed, id);
}

void logbook_finish_loading(struct logbook *book, const char *reason)
{
    AUTO_JSON json_t *rows = take_pointer(&book->unclaimed);
    const char *id;
    json_t *row;
    json_object_foreach (rows, id, row) {
        AUTO(sandbox_log_done) struct sandbox_log log;
        sandbox_log_init(&log, id);
        sandbox_log_restore(&log, json_get(row, "entries"));
        end_log(book, &log, json_string_value(json_get(row, "owner")),
                json_loads(json_string_value(json_get(row, "summary")), JSON_ALLOW_NUL, NULL),
                LOG_LEVEL_ERROR, reason);
    }
}

static void forget_holder(struct logbook *book, struct log_holder *holder)
{
    for (struct ended_sandbox *next = TAILQ_FIRST(&holder->ended), *ended; (ended = next);) {
        next = TAILQ_NEXT(ended, sibling);
        forget(book, ended);
    }
    LIST_REMOVE(holder, link);
    free(holder);
}

void logbook_follow_keys(struct logbook *book, const struct keys *keys)
{
    for (struct log_holder *next = LIST_FIRST(&book->holders), *holder; (holder = next);) {
        next = LIST_NEXT(holder, link);
        if (!keys_find_hash(keys, holder->owner) && keys_were_revoked(keys, holder->owner))
            forget_holder(book, holder);
    }
}

void logbook_flush(struct logbook *book)
{
    if (book->file)
        log_file_flush(book->file);
}

void logbook_let_go(struct logbook *book)
{
    log_file_free(take_pointer(&book->file));
}

void logbook_done(struct logbook *book)
{
    if (!book->loop)
        return;
    logbook_let_go(book);
    ev_timer_stop(book->loop, &book->expiry);
    json_decref(take_pointer(&book->unclaimed));
    for (struct log_holder *next = LIST_FIRST(&book->holders), *holder; (holder = next);) {
        next = LIST_NEXT(holder, link);
        forget_holder(book, holder);
    }
}

static void on_log_change(void *owner)
{
    struct logbook_page *page = owner;
    if (page->is_unwritten || !page->book->file)
        return;
    page->is_unwritten = true;
    TAILQ_INSERT_TAIL(&page->book->unwritten, page, link);
    log_file_schedule(page->book->file);
}

void logbook_open_page(struct logbook *book, struct logbook_page *page,
                       const struct sandbox_record *record, struct sandbox_log *log)
{
    if (!book->file)
        return;
    *page = (struct logbook_page){ .book = book, .record = record, .log = log };
    sandbox_log_restore(log, json_get(json_get(book->unclaimed, record->id), "entries"));
    logbook_keep_row(book, record->id);
    log->on_change = on_log_change;
    log->owner = page;
    on_log_change(page);
}

void logbook_close_page(struct logbook_page *page)
{
    if (!page->book)
        return;
    mark_written(page);
    page->log->on_change = NULL;
    page->book = NULL;
}

void logbook_end_page(struct logbook_page *page, enum log_level level, const char *reason)
{
    struct logbook *book = page->book;
    logbook_close_page(page);
    if (book && book->file)
        end_log(book, page->log, page->record->owner, summarise(page->record, page->log), level,
                reason);
}

const struct ended_sandbox *logbook_find(const struct logbook *book, const char *id,
                                         const char *owner)
{
    struct ended_sandbox **slot = tfind(id, &book->by_id, compare_ids);
    return slot && streq((*slot)->holder->owner, owner) ? *slot : NULL;
}

json_t *ended_sandbox_describe(const struct ended_sandbox *ended)
{
    return json_loads(json_string_value(ended->summary), JSON_ALLOW_NUL, NULL);
}
