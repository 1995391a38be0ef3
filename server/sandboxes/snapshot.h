/* Snapshots: archives with a name, from which their key can start sandboxes. */
#pragma once

#include "server/sandboxes/registry.h"

struct snapshot {
    char id[TEMPLATE_ID_BYTES]; /* NAME:TAG, and unique for its owner */
    char owner[SECRET_HASH_BYTES];
    char sandbox_id[SANDBOX_ID_BYTES];
    char template_name[TEMPLATE_NAME_BYTES];
    bool is_named;
    bool is_orphan;    /* its key is missing, but was not revoked */
    double created_at; /* Unix time */
    uint64_t serial;   /* from created_at */
    json_t *not_carried;
    struct archive *archive;
    TAILQ_ENTRY(snapshot) link;
};

/* Checks NAME or NAME:TAG, and adds the default tag to the former. */
int snapshot_make_id(const char *name, char out[TEMPLATE_ID_BYTES], struct error *err);
/* name may lack its tag. NULL if there is none. */
struct snapshot *snapshot_find(const struct registry *registry, const char *owner,
                               const char *name);
/* Whether its replacement or deletion is on the way to the disk. */
bool snapshot_is_changing(const struct registry *registry, const struct snapshot *snapshot);

/*
 * These take effect once they are durable, which is when the waiter hears. The first copies the
 * snapshot, and replaces any that has its id.
 */
int snapshot_add(struct registry *registry, const struct snapshot *snapshot, struct waiter *waiter,
                 struct error *err);
int snapshot_delete(struct registry *registry, const struct snapshot *snapshot,
                    struct waiter *waiter, struct error *err);

void snapshots_follow_keys(struct registry *registry, const struct keys *keys);
int snapshot_load_record(struct registry *registry, json_t *row, struct error *err);
/* Leaves what is stored. */
void snapshots_free(struct registry *registry);
