/*
 * What each key has used so far. Others add to the totals in memory, and these are written whole,
 * so writing them twice counts nothing twice. Everything here belongs to the loop's thread.
 */
#pragma once

#include "common/traffic.h"
#include "server/base/keys.h"
#include "server/store/store.h"

struct usage_totals {
    uint64_t sandboxes_created;
    double sandbox_seconds, cpu_seconds, memory_byte_seconds, storage_byte_seconds;
    struct traffic network, api;
};

/* It lasts until usage_done, even if its key is revoked, so requests and links may point at it. */
struct key_usage {
    char owner[SECRET_HASH_BYTES]; /* first, so that an owner can stand for it in the tree */
    double since;                  /* Unix time */
    struct usage_totals totals;
    struct usage_totals written; /* as last given to the store, or to a successor */
    double storage_counted_at;   /* Unix time */
    bool is_revoked, write_has_failed;
    struct waiter writing;
    SLIST_ENTRY(key_usage) link;
};

struct usage {
    struct store *store; /* NULL until it is loaded, and in a trial such as the doctor's */
    void *by_owner;      /* a tsearch tree */
    SLIST_HEAD(, key_usage) keys;
};

/* Blocks. With is_continued, storage is counted from the rows' own time, rather than from now. */
int usage_load(struct usage *usage, struct store *store, bool is_continued, struct error *err);
void usage_done(struct usage *usage);

/* Makes it if need be. NULL if out of memory. */
struct key_usage *usage_find(struct usage *usage, const char *owner);
/* Charges the time since the last call at the size that the key has in the store now. */
void usage_count_storage(const struct usage *usage, struct key_usage *key);
/* Asks the store to write the rows that have changed. A failed one is tried again next time. */
void usage_write(struct usage *usage);
/* Deletes the rows of revoked keys. */
void usage_follow_keys(struct usage *usage, const struct keys *keys);
