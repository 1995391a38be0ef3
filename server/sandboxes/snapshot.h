/* Snapshots: archives with a name, from which their key can start sandboxes. */
#pragma once

#include "server/base/keys.h"
#include "server/sandboxes/record.h"

struct snapshot {
    char id[TEMPLATE_ID_BYTES]; /* NAME:TAG, and unique for its owner */
    char owner[SECRET_HASH_BYTES];
    char sandbox_id[SANDBOX_ID_BYTES];
    char template_name[TEMPLATE_NAME_BYTES];
    bool is_named;
    bool is_orphan;            /* its key is missing, but was not revoked */
    double created_at;         /* Unix time */
    uint64_t serial;           /* from created_at */
    struct image_digest image; /* that its source ran on, if that had a disk */
    struct layer *layer;       /* likewise; or NULL */
    json_t *profile;           /* its source's */
    json_t *not_carried;
    struct archive *archive;
    TAILQ_ENTRY(snapshot) link;
};

struct snapshots {
    struct store *store;
    TAILQ_HEAD(snapshot_list, snapshot) list; /* in order of serial */
    LIST_HEAD(, snapshot_edit) edits;         /* not yet durable */
};

/* Checks NAME or NAME:TAG, and adds the default tag to the former. */
int snapshot_make_id(const char *name, char out[TEMPLATE_ID_BYTES], struct error *err);
/* name may lack its tag. NULL if there is none. */
struct snapshot *snapshot_find(const struct snapshots *snapshots, const char *owner,
                               const char *name);
/* Whether its replacement or deletion is on the way to the disk. */
bool snapshot_is_changing(const struct snapshots *snapshots, const struct snapshot *snapshot);

/*
 * These take effect once they are durable, which is when the waiter hears. The first copies the
 * snapshot, and replaces any that has its id.
 */
int snapshot_add(struct snapshots *snapshots, const struct snapshot *snapshot,
                 struct waiter *waiter, struct error *err);
int snapshot_delete(struct snapshots *snapshots, const struct snapshot *snapshot,
                    struct waiter *waiter, struct error *err);

void snapshots_follow_keys(struct snapshots *snapshots, const struct keys *keys);
int snapshot_load_record(struct snapshots *snapshots, struct layers *layers, json_t *row,
                         struct error *err);
/* Leaves what is stored. */
void snapshots_free(struct snapshots *snapshots);
