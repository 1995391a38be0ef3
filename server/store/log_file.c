#include "server/store/log_file.h"

#include "common/json.h"
#include "server/base/log.h"
#include "server/store/records.h"
#include "server/store/workers.h"

#include <fcntl.h>

#define FILE_NAME "logs.db"
#define FORMAT_VERSION 1
#define BATCH_SECONDS 1.0
#define RETRY_SECONDS 15.0
/* Past this, failed changes are not tried again. The next start removes the rows that are left. */
#define RETRIED_MAX 100000
#define AUTO_STATEMENT AUTO(finalize)

struct log_file {
    struct ev_loop *loop;
    int data_fd;
    log_file_collect_fn *collect;
    void *owner;
    struct workers *worker;
    ev_timer timer;
    json_t *pending; /* by id: a row, or null to delete it */
    bool has_more, is_failing;

    /* The thread's, while there is a batch. */
    struct job job;
    json_t *batch;
    sqlite3 *db; /* NULL until it can be opened */
    struct error failure;
};

static void finalize(sqlite3_stmt **statement)
{
    sqlite3_finalize(*statement);
}

static int fail(sqlite3 *db, struct error *err)
{
    /* SQLITE_ERROR is how a missing table or column shows. */
    int code = sqlite3_errcode(db);
    bool is_damaged = code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR;
    return error_set(err, is_damaged ? EBADMSG : EIO, "data/" FILE_NAME ": %s", sqlite3_errmsg(db));
}

/* Closing rolls back, and the next batch opens it again. */
static void recover(struct log_file *file, const struct error *failure)
{
    sqlite3_close(take_pointer(&file->db));
    if (failure->code != EBADMSG)
        return;
    unlinkat(file->data_fd, FILE_NAME, 0);
    unlinkat(file->data_fd, FILE_NAME "-wal", 0);
    unlinkat(file->data_fd, FILE_NAME "-shm", 0);
}

/* A newer release's file is left as it is, for that release to come back to. */
static int check_format(sqlite3 *db, struct error *err)
{
    AUTO_STATEMENT sqlite3_stmt *select = NULL;
    if (sqlite3_prepare_v2(db, "PRAGMA user_version", -1, &select, NULL) != SQLITE_OK ||
        sqlite3_step(select) != SQLITE_ROW)
        return fail(db, err);
    int version = sqlite3_column_int(select, 0);
    if (version > FORMAT_VERSION)
        return error_set(err, ENOTSUP,
                         "data/" FILE_NAME " has format %d, and this release reads up to format "
                         "%d. Run the newer release that wrote it, or delete it",
                         version, FORMAT_VERSION);
    return version;
}

static int open_database(struct log_file *file, struct error *err)
{
    static const char setup[] =
        "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
        "PRAGMA secure_delete = FAST; PRAGMA cache_size = -256;"
        "PRAGMA wal_autocheckpoint = 64; PRAGMA journal_size_limit = 524288";
    static const char schema[] =
        "CREATE TABLE IF NOT EXISTS logs (id TEXT NOT NULL PRIMARY KEY, owner TEXT NOT NULL,"
        " ended_at REAL NOT NULL, summary TEXT NOT NULL, entries TEXT NOT NULL);"
        "PRAGMA user_version = 1";
    if (file->db)
        return 0;
    if (records_connect(file->data_fd, FILE_NAME, &file->db, err) < 0)
        return error_result(err);
    int version = check_format(file->db, err);
    if (version < 0)
        return version;
    if (sqlite3_exec(file->db, setup, NULL, NULL, NULL) ||
        (version == 0 && sqlite3_exec(file->db, schema, NULL, NULL, NULL)))
        return fail(file->db, err);
    return 0;
}

/* SQLite has no checksums, so it does not notice damage inside a value. */
static void read_row(struct log_file *file, sqlite3_stmt *select, json_t *rows)
{
    const char *id = (const char *)sqlite3_column_text(select, 0);
    AUTO_JSON json_t *row =
        json_pack("{ss sf ss ss}", "owner", sqlite3_column_text(select, 1), "ended_at",
                  sqlite3_column_double(select, 2), "summary", sqlite3_column_text(select, 3),
                  "entries", sqlite3_column_text(select, 4));
    AUTO_JSON json_t *summary =
        json_loads(json_string_value(json_get(row, "summary")), JSON_ALLOW_NUL, NULL);
    if (json_is_object(summary))
        json_object_set(rows, id, row);
    else
        log_file_delete(file, id);
}

static int read_rows(struct log_file *file, json_t *rows, struct error *err)
{
    static const char sql[] =
        "SELECT id, owner, ended_at, summary, entries FROM logs ORDER BY ended_at";
    AUTO_STATEMENT sqlite3_stmt *select = NULL;
    if (open_database(file, err) < 0)
        return error_result(err);
    if (sqlite3_prepare_v2(file->db, sql, -1, &select, NULL) != SQLITE_OK)
        return fail(file->db, err);
    int result;
    while ((result = sqlite3_step(select)) == SQLITE_ROW)
        read_row(file, select, rows);
    return result == SQLITE_DONE ? 0 : fail(file->db, err);
}

static void bind_text(sqlite3_stmt *statement, int index, const json_t *row, const char *column)
{
    sqlite3_bind_text(statement, index, json_string_value(json_get(row, column)), -1,
                      SQLITE_STATIC);
}

static int write_rows(struct log_file *file, struct error *err)
{
    AUTO_STATEMENT sqlite3_stmt *put = NULL;
    AUTO_STATEMENT sqlite3_stmt *delete = NULL;
    sqlite3 *db = file->db;
    if (sqlite3_prepare_v2(db, "REPLACE INTO logs VALUES (?, ?, ?, ?, ?)", -1, &put, NULL) ||
        sqlite3_prepare_v2(db, "DELETE FROM logs WHERE id = ?", -1, &delete, NULL) ||
        sqlite3_exec(db, "BEGIN IMMEDIATE", NULL, NULL, NULL))
        return fail(db, err);
    const char *id;
    json_t *row;
    json_object_foreach (file->batch, id, row) {
        sqlite3_stmt *statement = json_is_null(row) ? delete : put;
        sqlite3_bind_text(statement, 1, id, -1, SQLITE_STATIC);
        if (statement == put) {
            bind_text(put, 2, row, "owner");
            sqlite3_bind_double(put, 3, json_number_value(json_get(row, "ended_at")));
            bind_text(put, 4, row, "summary");
            bind_text(put, 5, row, "entries");
        }
        if (sqlite3_step(statement) != SQLITE_DONE)
            return fail(db, err);
        sqlite3_reset(statement);
    }
    return sqlite3_exec(db, "COMMIT", NULL, NULL, NULL) == SQLITE_OK ? 0 : fail(db, err);
}

static void write_batch(void *owner)
{
    struct log_file *file = owner;
    file->failure.code = 0;
    if (open_database(file, &file->failure) < 0 || write_rows(file, &file->failure) < 0)
        recover(file, &file->failure);
}

static void on_written(void *owner)
{
    struct log_file *file = owner;
    AUTO_JSON json_t *batch = take_pointer(&file->batch);
    if (file->failure.code && !file->is_failing)
        log_warning("sandboxes' logs are kept only in memory for now: %s", file->failure.message);
    file->is_failing = file->failure.code;
    if (file->is_failing && json_object_size(batch) <= RETRIED_MAX)
        json_object_update_missing(file->pending, batch);
    if (file->has_more || json_object_size(file->pending) > 0)
        log_file_schedule(file);
}

/* Returns whether there was anything to write. */
static bool begin_batch(struct log_file *file)
{
    file->has_more = file->collect(file->owner);
    ev_timer_stop(file->loop, &file->timer);
    json_t *next = json_object_size(file->pending) > 0 ? json_object() : NULL;
    if (!next)
        return false;
    file->batch = file->pending;
    file->pending = next;
    workers_submit(file->worker, &file->job);
    return true;
}

static void on_timer(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    begin_batch(timer->data);
}

void log_file_schedule(struct log_file *file)
{
    file->has_more = true;
    if (file->batch || ev_is_active(&file->timer) || ev_is_pending(&file->timer))
        return;
    ev_timer_set(&file->timer, file->is_failing ? RETRY_SECONDS : BATCH_SECONDS, 0);
    ev_timer_start(file->loop, &file->timer);
}

int log_file_open(struct ev_loop *loop, int data_fd, log_file_collect_fn *collect, void *owner,
                  struct log_file **out, json_t **rows, struct error *err)
{
    AUTO_FREE struct log_file *file = malloc(sizeof *file);
    AUTO_JSON json_t *pending = json_object();
    AUTO_JSON json_t *found = json_object();
    if (!file || !pending || !found)
        return error_set(err, ENOMEM, "no memory for the sandboxes' logs");
    *file =
        (struct log_file){ .loop = loop,
                           .data_fd = data_fd,
                           .collect = collect,
                           .owner = owner,
                           .job = { .run = write_batch, .on_done = on_written, .owner = file } };
    if (workers_new(loop, 1, &file->worker, err) < 0)
        return error_result(err);
    ev_timer_init(&file->timer, on_timer, 0, 0);
    file->timer.data = file;
    file->pending = take_pointer(&pending);
    if (read_rows(file, found, &file->failure) < 0) {
        log_warning("sandboxes' earlier logs cannot be read: %s", file->failure.message);
        recover(file, &file->failure);
    }
    *rows = take_pointer(&found);
    *out = take_pointer(&file);
    return 0;
}

void log_file_free(struct log_file *file)
{
    if (!file)
        return;
    workers_free(file->worker);
    ev_timer_stop(file->loop, &file->timer);
    sqlite3_close(file->db);
    json_decref(file->pending);
    free(file);
}

void log_file_put(struct log_file *file, const char *id, json_t *row)
{
    json_object_set_new(file->pending, id, row);
    log_file_schedule(file);
}

void log_file_delete(struct log_file *file, const char *id)
{
    log_file_put(file, id, json_null());
}

void log_file_flush(struct log_file *file)
{
    workers_drain(file->worker);
    while (begin_batch(file)) {
        workers_drain(file->worker);
        if (file->is_failing)
            return;
    }
}
