#include "server/sandboxes/logbook.h"
#include "tests/unit/support.h"

#include <fcntl.h>
#include <sqlite3.h>

struct shelf {
    char path[32];
    int fd;
    struct ev_loop *loop;
    struct logbook book;
};

static void shelf_open(struct shelf *shelf, uint32_t retention_seconds)
{
    struct error err;
    assert_ok(logbook_open(&shelf->book, shelf->loop, shelf->fd, retention_seconds, &err));
    logbook_finish_loading(&shelf->book, "it vanished");
}

static void shelf_init(struct shelf *shelf, uint32_t retention_seconds)
{
    snprintf(shelf->path, sizeof shelf->path, "/tmp/hutch-logbook-XXXXXX");
    ck_assert(mkdtemp(shelf->path));
    shelf->fd = open(shelf->path, O_DIRECTORY | O_CLOEXEC);
    shelf->loop = ev_loop_new(0);
    shelf_open(shelf, retention_seconds);
}

static void shelf_done(struct shelf *shelf)
{
    logbook_done(&shelf->book);
    unlinkat(shelf->fd, "logs.db", 0);
    ev_loop_destroy(shelf->loop);
    close(shelf->fd);
    rmdir(shelf->path);
}

#define SHELF(name, seconds)                                                                       \
    AUTO(shelf_done) struct shelf name;                                                            \
    shelf_init(&(name), seconds)

/* Its id is the owner's name and then the number. */
static void live_and_end(struct logbook *book, const char *owner, int number, int kib)
{
    struct sandbox_record record = { 0 };
    struct logbook_page page = { 0 };
    AUTO(sandbox_log_done) struct sandbox_log log;
    snprintf(record.id, sizeof record.id, "%.4s%d", owner, number);
    snprintf(record.owner, sizeof record.owner, "%s", owner);
    sandbox_log_init(&log, record.id);
    logbook_open_page(book, &page, &record, &log);
    for (int i = 0; i < kib; i++)
        sandbox_log_add(&log, ENTRY_INFO(ENTRY_PAUSE), "%1000s", "");
    logbook_end_page(&page, LOG_LEVEL_INFO, "it was done");
}

TEST(a_keys_churn_costs_only_its_own_oldest_logs)
{
    SHELF(shelf, 3600);
    live_and_end(&shelf.book, "calm", 0, 1);
    for (int i = 0; i <= LOGBOOK_KEY_MAX_SANDBOXES; i++)
        live_and_end(&shelf.book, "busy", i, 0);
    for (char owner[] = "a"; *owner < 'j'; owner[0]++)
        for (int i = 0; i < 42; i++)
            live_and_end(&shelf.book, owner, i, 100);

    ck_assert(logbook_find(&shelf.book, "calm0", "calm") &&
              !logbook_find(&shelf.book, "calm0", "busy"));
    ck_assert(!logbook_find(&shelf.book, "busy0", "busy") &&
              logbook_find(&shelf.book, "busy1", "busy"));
    ck_assert(!logbook_find(&shelf.book, "a0", "a") && logbook_find(&shelf.book, "a41", "a"));
    ck_assert(shelf.book.bytes <= LOGBOOK_MAX_BYTES && shelf.book.bytes > LOGBOOK_MAX_BYTES - MIB);
}

TEST(a_log_goes_when_its_retention_ends)
{
    SHELF(shelf, 1);
    live_and_end(&shelf.book, "key", 0, 1);
    while (logbook_find(&shelf.book, "key0", "key"))
        ev_run(shelf.loop, EVRUN_ONCE);
    logbook_flush(&shelf.book);
    logbook_done(&shelf.book);

    shelf_open(&shelf, 3600);
    ck_assert(TAILQ_EMPTY(&shelf.book.ended));
}

TEST(logs_wait_in_memory_while_the_file_cannot_be_written)
{
    SHELF(shelf, 3600);
    logbook_done(&shelf.book);
    assert_ok(unlinkat(shelf.fd, "logs.db", 0));
    assert_ok(mkdirat(shelf.fd, "logs.db", 0700));
    shelf_open(&shelf, 3600);
    live_and_end(&shelf.book, "key", 0, 1);
    logbook_flush(&shelf.book);
    ck_assert(logbook_find(&shelf.book, "key0", "key"));

    assert_ok(unlinkat(shelf.fd, "logs.db", AT_REMOVEDIR));
    logbook_flush(&shelf.book);
    logbook_done(&shelf.book);
    shelf_open(&shelf, 3600);
    ck_assert(logbook_find(&shelf.book, "key0", "key"));
}

/* Returns how many rows the file has afterwards. */
static int run_sql(const struct shelf *shelf, const char *sql)
{
    char path[64];
    sqlite3 *db;
    sqlite3_stmt *count;
    snprintf(path, sizeof path, "%s/logs.db", shelf->path);
    ck_assert_int_eq(sqlite3_open(path, &db), SQLITE_OK);
    ck_assert_int_eq(sqlite3_exec(db, sql, NULL, NULL, NULL), SQLITE_OK);
    ck_assert_int_eq(sqlite3_prepare_v2(db, "SELECT count(*) FROM logs", -1, &count, NULL),
                     SQLITE_OK);
    ck_assert_int_eq(sqlite3_step(count), SQLITE_ROW);
    int rows = sqlite3_column_int(count, 0);
    sqlite3_finalize(count);
    sqlite3_close(db);
    return rows;
}

/* Stores key0 and key1, changes the file, starts again and ends key2. */
static void restart_after(struct shelf *shelf, const char *sql)
{
    live_and_end(&shelf->book, "key", 0, 1);
    live_and_end(&shelf->book, "key", 1, 1);
    logbook_flush(&shelf->book);
    logbook_done(&shelf->book);
    run_sql(shelf, sql);
    shelf_open(shelf, 3600);
    live_and_end(&shelf->book, "key", 2, 1);
    logbook_flush(&shelf->book);
    ck_assert(!logbook_find(&shelf->book, "key0", "key") &&
              logbook_find(&shelf->book, "key2", "key"));
    logbook_let_go(&shelf->book);
}

TEST(a_newer_file_is_neither_read_nor_changed)
{
    SHELF(shelf, 3600);
    restart_after(&shelf, "PRAGMA user_version = 2");
    ck_assert_int_eq(run_sql(&shelf, ""), 2);
}

TEST(a_damaged_row_is_dropped_and_the_others_are_kept)
{
    SHELF(shelf, 3600);
    restart_after(&shelf, "UPDATE logs SET summary = '{\"sand' WHERE id = 'key0'");
    ck_assert(logbook_find(&shelf.book, "key1", "key"));
    ck_assert_int_eq(run_sql(&shelf, ""), 2);
}

TEST(a_file_with_a_damaged_schema_is_started_afresh)
{
    SHELF(shelf, 3600);
    restart_after(&shelf, "ALTER TABLE logs DROP COLUMN summary");
    ck_assert_int_eq(run_sql(&shelf, ""), 1);
}
