#include "server/store/store.h"

#include "common/io.h"
#include "common/json.h"
#include "server/base/log.h"

#include <search.h>

struct change {
    enum record_table table;
    enum record_change kind;
    json_t *row;
    struct waiters waiters;
    struct error failure; /* its code is 0 if there was none */
    TAILQ_ENTRY(change) link;
};

/* The changes that share a commit: all that are asked for before the thread comes to them. */
struct batch {
    struct job job;
    struct store *store;
    bool is_closed; /* under the store's lock, as the changes are until then */
    TAILQ_HEAD(, change) changes;
    struct waiters waiters;
};

/* Those that a crash left half written, or no longer named. */
static int remove_stray_archives(const struct store *store, struct error *err)
{
    AUTO_CLOSEDIR DIR *folder = open_directory_at(store->data_fd, ".");
    for (const struct dirent *entry; (entry = next_in_directory(folder));)
        if (skip_prefix(entry->d_name, ARCHIVE_PREFIX) &&
            !records_may_name_archive(store->db, entry->d_name))
            unlinkat(store->data_fd, entry->d_name, 0);
    return errno ? error_errno(err, "read data") : 0;
}

/* With a new database they would all pass for strays. */
static int check_no_archives_lack_records(int data_fd, struct error *err)
{
    if (records_exist(data_fd))
        return 0;
    AUTO_CLOSEDIR DIR *folder = open_directory_at(data_fd, ".");
    for (const struct dirent *entry; (entry = next_in_directory(folder));)
        if (skip_prefix(entry->d_name, ARCHIVE_PREFIX))
            return error_set(err, EIO,
                             "data/store.db is missing or empty, but there are archives. Restore "
                             "it, or delete data/" ARCHIVE_PREFIX "* to start afresh");
    return errno ? error_errno(err, "read data") : 0;
}

int store_open(struct ev_loop *loop, int data_fd, struct store_quota quota, struct store **out,
               struct error *err)
{
    struct store *store = malloc(sizeof *store);
    if (!store)
        return error_errno(err, "open the store");
    *store = (struct store){
        .loop = loop, .data_fd = data_fd, .quota = quota, .batch_lock = PTHREAD_MUTEX_INITIALIZER
    };
    if (check_no_archives_lack_records(data_fd, err) < 0 ||
        records_open(data_fd, &store->db, err) < 0 || remove_stray_archives(store, err) < 0 ||
        workers_new(loop, 1, &store->record_worker, err) < 0 ||
        workers_new(loop, WORKERS_MAX, &store->transfer_workers, err) < 0) {
        store_free(store);
        return error_result(err);
    }
    *out = store;
    return 0;
}

static bool has_row_with_id(const json_t *rows, const json_t *id)
{
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (json_equal(json_get(json_array_get(rows, i), "id"), id))
            return true;
    return false;
}

int store_load_sandboxes(struct store *store, json_t **out, struct error *err)
{
    AUTO_JSON json_t *rows = NULL;
    AUTO_JSON json_t *left_rows = json_array();
    if (records_read(store->db, RECORDS_OF_SANDBOXES, &rows, err) < 0 ||
        first_rows_open(store->data_fd, left_rows, &store->first_rows, err) < 0)
        return error_result(err);
    size_t index;
    json_t *row;
    json_array_foreach (left_rows, index, row) {
        bool is_new = !has_row_with_id(rows, json_get(row, "id"));
        if (is_new && json_array_append(rows, row) < 0)
            return error_set(err, ENOMEM, "no memory for a record");
        /* A server whose disk is full must still start. */
        if (is_new && records_change(store->db, RECORDS_OF_SANDBOXES, RECORD_PUT, row, err) < 0)
            log_error("a record could not be written: %s", err->message);
        else
            first_rows_remove(store->first_rows, row);
    }
    *out = take_pointer(&rows);
    return 0;
}

void store_flush(struct store *store)
{
    workers_drain(store->record_worker);
}

void store_free(struct store *store)
{
    if (!store)
        return;
    workers_free(store->transfer_workers); /* first, as its jobs leave work for the other */
    workers_free(store->record_worker);
    first_rows_free(store->first_rows);
    sqlite3_close(store->db);
    tdestroy(store->accounts, free);
    free(store);
}

static int make_change(sqlite3 *db, const struct change *change, struct error *err)
{
    return records_change(db, change->table, change->kind, change->row, err);
}

static int make_together(sqlite3 *db, const struct batch *batch, struct error *err)
{
    if (records_begin(db, err) < 0)
        return error_result(err);
    const struct change *change;
    TAILQ_FOREACH (change, &batch->changes, link)
        if (make_change(db, change, err) < 0)
            return error_result(err);
    return records_commit(db, err);
}

static bool deletes_sandbox(const struct change *change)
{
    return change->table == RECORDS_OF_SANDBOXES && change->kind == RECORD_DELETE;
}

static void commit_batch(void *owner)
{
    struct batch *batch = owner;
    sqlite3 *db = batch->store->db;
    pthread_mutex_lock(&batch->store->batch_lock);
    batch->is_closed = true;
    pthread_mutex_unlock(&batch->store->batch_lock);

    /* Or else a power cut could bring a killed sandbox back from the copy of its first row. */
    struct change *change;
    TAILQ_FOREACH (change, &batch->changes, link)
        if (deletes_sandbox(change))
            first_rows_sync(batch->store->first_rows);

    struct error err;
    if (make_together(db, batch, &err) == 0)
        return;
    records_roll_back(db);
    /* On a full disk a deletion still fits, and must not fail for the company that it was in. */
    TAILQ_FOREACH (change, &batch->changes, link)
        if (err.code == ENOSPC)
            make_change(db, change, &change->failure);
        else
            change->failure = err;
}

static void change_free(struct change *change)
{
    if (change)
        json_decref(change->row);
    free(change);
}

static void on_committed(void *owner)
{
    AUTO_FREE struct batch *batch = owner;
    if (batch->store->last_batch == batch)
        batch->store->last_batch = NULL;
    for (struct change *next = TAILQ_FIRST(&batch->changes), *change; (change = next);) {
        next = TAILQ_NEXT(change, link);
        if (change->failure.code && TAILQ_EMPTY(&change->waiters))
            log_error("a record could not be written: %s", change->failure.message);
        if (!change->failure.code && change->table == RECORDS_OF_SANDBOXES)
            first_rows_remove(batch->store->first_rows, change->row);
        waiters_finish(&change->waiters, change->failure.code ? &change->failure : NULL);
        change_free(change);
    }
    waiters_finish(&batch->waiters, NULL);
}

static bool is_of_same_row(const struct change *a, const struct change *b)
{
    return a->table == b->table &&
           (a->table == RECORDS_OF_USAGE ||
            json_equal(json_get(a->row, "id"), json_get(b->row, "id"))) &&
           json_equal(json_get(a->row, "owner"), json_get(b->row, "owner"));
}

/* A change takes the place of an earlier one to its row, so no client can make a batch long. */
static bool join_last_batch(struct store *store, struct change *change)
{
    struct batch *batch = store->last_batch;
    struct change *earlier = NULL;
    pthread_mutex_lock(&store->batch_lock);
    bool is_open = batch && !batch->is_closed;
    if (is_open) {
        TAILQ_FOREACH (earlier, &batch->changes, link)
            if (is_of_same_row(earlier, change))
                break;
        if (earlier)
            TAILQ_REMOVE(&batch->changes, earlier, link);
        TAILQ_INSERT_TAIL(&batch->changes, change, link);
    }
    pthread_mutex_unlock(&store->batch_lock);
    if (earlier)
        waiters_move(&change->waiters, &earlier->waiters);
    change_free(earlier);
    return is_open;
}

static bool begin_batch(struct store *store, struct change *first)
{
    struct batch *batch = malloc(sizeof *batch);
    if (!batch)
        return false;
    *batch =
        (struct batch){ .job = { .run = commit_batch, .on_done = on_committed, .owner = batch },
                        .store = store };
    TAILQ_INIT(&batch->changes);
    TAILQ_INIT(&batch->waiters);
    TAILQ_INSERT_TAIL(&batch->changes, first, link);
    store->last_batch = batch;
    workers_submit(store->record_worker, &batch->job);
    return true;
}

int store_change(struct store *store, enum record_table table, enum record_change kind, json_t *row,
                 struct waiter *waiter, struct error *err)
{
    /* A copy: jansson marks values while it dumps them, and the loop may dump the same ones. */
    AUTO_JSON json_t *copy = json_deep_copy(row);
    json_decref(row);
    struct change *change = copy ? malloc(sizeof *change) : NULL;
    if (!change)
        return error_set(err, ENOMEM, "no memory for a record");
    *change = (struct change){ .table = table, .kind = kind, .row = take_pointer(&copy) };
    TAILQ_INIT(&change->waiters);
    if (deletes_sandbox(change))
        first_rows_remove(store->first_rows, change->row);
    if (!join_last_batch(store, change) && !begin_batch(store, change)) {
        change_free(change);
        return error_set(err, ENOMEM, "no memory for a record");
    }
    waiters_add(&change->waiters, waiter);
    return 0;
}

int store_add_sandbox(struct store *store, json_t *row, struct waiter *waiter, struct error *err)
{
    if (row && first_rows_add(store->first_rows, row, err) < 0)
        log_warning("a crash before its row is committed would end a new sandbox: %s",
                    err->message);
    return store_change(store, RECORDS_OF_SANDBOXES, RECORD_PUT, row, waiter, err);
}

void store_await(struct store *store, struct waiter *waiter)
{
    if (store->last_batch)
        waiters_add(&store->last_batch->waiters, waiter);
    else
        waiter_finish(waiter, NULL);
}
