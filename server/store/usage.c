#include "server/store/usage.h"

#include "common/json.h"
#include "server/base/log.h"
#include "server/store/quota.h"

#include <search.h>
#include <stdio.h>

static int compare_owners(const void *a, const void *b)
{
    return strcmp(a, b);
}

static void on_written(void *owner, const struct error *failure)
{
    struct key_usage *key = owner;
    if (failure && !key->write_has_failed)
        log_warning("a key's usage could not be stored: %s", failure->message);
    key->write_has_failed = failure;
}

static void begin_at_zero(struct key_usage *key)
{
    key->totals = key->written = (struct usage_totals){ 0 };
    key->since = key->storage_counted_at = ev_time();
}

struct key_usage *usage_find(struct usage *usage, const char *owner)
{
    struct key_usage **slot = tfind(owner, &usage->by_owner, compare_owners);
    if (slot)
        return *slot;
    AUTO_FREE struct key_usage *key = calloc(1, sizeof *key);
    if (!key)
        return NULL;
    snprintf(key->owner, sizeof key->owner, "%s", owner);
    begin_at_zero(key);
    key->writing = (struct waiter){ .on_done = on_written, .owner = key };
    if (!tsearch(key, &usage->by_owner, compare_owners))
        return NULL;
    SLIST_INSERT_HEAD(&usage->keys, key, link);
    return take_pointer(&key);
}

static double read_real(const json_t *row, const char *column)
{
    return json_number_value(json_get(row, column));
}

static uint64_t read_count(const json_t *row, const char *column)
{
    return (uint64_t)json_integer_value(json_get(row, column));
}

static struct usage_totals read_totals(const json_t *row)
{
    return (struct usage_totals){
        .sandboxes_created = read_count(row, "sandboxes_created"),
        .sandbox_seconds = read_real(row, "sandbox_seconds"),
        .cpu_seconds = read_real(row, "cpu_seconds"),
        .memory_byte_seconds = read_real(row, "memory_byte_seconds"),
        .storage_byte_seconds = read_real(row, "storage_byte_seconds"),
        .network = { read_count(row, "network_sent_bytes"),
                     read_count(row, "network_received_bytes") },
        .api = { read_count(row, "api_sent_bytes"), read_count(row, "api_received_bytes") },
    };
}

int usage_load(struct usage *usage, struct store *store, bool is_continued, struct error *err)
{
    AUTO_JSON json_t *rows = NULL;
    if (records_read(store->db, RECORDS_OF_USAGE, &rows, err) < 0)
        return error_result(err);
    size_t index;
    const json_t *row;
    json_array_foreach (rows, index, row) {
        struct key_usage *key = usage_find(usage, json_string_value(json_get(row, "owner")) ?: "");
        if (!key)
            return error_set(err, ENOMEM, "no memory for the keys' usage");
        key->since = read_real(row, "since");
        key->totals = key->written = read_totals(row);
        if (is_continued)
            key->storage_counted_at = read_real(row, "storage_counted_at");
    }
    usage->store = store;
    return 0;
}

static void free_key(void *key)
{
    waiter_cancel(&((struct key_usage *)key)->writing);
    free(key);
}

void usage_done(struct usage *usage)
{
    tdestroy(usage->by_owner, free_key);
    *usage = (struct usage){ 0 };
}

void usage_count_storage(const struct usage *usage, struct key_usage *key)
{
    const struct account *account = quota_find_account(usage->store, key->owner);
    if (!account)
        return;
    double now = ev_time();
    key->totals.storage_byte_seconds +=
        (double)account->used_bytes * MAX(now - key->storage_counted_at, 0);
    key->storage_counted_at = now;
}

static json_t *make_row(const struct key_usage *key)
{
    const struct usage_totals *totals = &key->totals;
    /* clang-format off */
    return json_pack("{ss sf sf sI sf sf sf sf sI sI sI sI}",
        "owner", key->owner,
        "since", key->since,
        "storage_counted_at", key->storage_counted_at,
        "sandboxes_created", (json_int_t)totals->sandboxes_created,
        "sandbox_seconds", totals->sandbox_seconds,
        "cpu_seconds", totals->cpu_seconds,
        "memory_byte_seconds", totals->memory_byte_seconds,
        "storage_byte_seconds", totals->storage_byte_seconds,
        "network_sent_bytes", (json_int_t)totals->network.sent_bytes,
        "network_received_bytes", (json_int_t)totals->network.received_bytes,
        "api_sent_bytes", (json_int_t)totals->api.sent_bytes,
        "api_received_bytes", (json_int_t)totals->api.received_bytes);
    /* clang-format on */
}

static bool has_changed(const struct key_usage *key)
{
    const struct usage_totals *now = &key->totals, *then = &key->written;
    /* Memory never grows without the sandboxes' time. */
    return now->sandboxes_created > then->sandboxes_created ||
           now->sandbox_seconds > then->sandbox_seconds || now->cpu_seconds > then->cpu_seconds ||
           now->storage_byte_seconds > then->storage_byte_seconds ||
           !traffic_is_none(traffic_subtract(now->network, then->network)) ||
           !traffic_is_none(traffic_subtract(now->api, then->api));
}

void usage_write(struct usage *usage)
{
    struct key_usage *key;
    SLIST_FOREACH(key, &usage->keys, link)
    {
        if (key->is_revoked || !(has_changed(key) || key->write_has_failed))
            continue;
        struct error err;
        waiter_cancel(&key->writing);
        key->written = key->totals;
        if (store_change(usage->store, RECORDS_OF_USAGE, RECORD_PUT, make_row(key), &key->writing,
                         &err) < 0)
            on_written(key, &err);
    }
}

void usage_follow_keys(struct usage *usage, const struct keys *keys)
{
    struct key_usage *key;
    SLIST_FOREACH(key, &usage->keys, link)
    {
        bool is_revoked = !keys_find_hash(keys, key->owner) && keys_were_revoked(keys, key->owner);
        /* An import may bring a revoked key back. */
        if (is_revoked != key->is_revoked)
            begin_at_zero(key);
        struct error err;
        if (is_revoked && !key->is_revoked &&
            store_change(usage->store, RECORDS_OF_USAGE, RECORD_DELETE,
                         json_pack("{ss}", "owner", key->owner), NULL, &err) < 0)
            log_error("a revoked key's usage stays in the store: %s", err.message);
        key->is_revoked = is_revoked;
    }
}
