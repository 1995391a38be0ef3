/*
 * Volumes: disks that belong to a key rather than to a sandbox. A volume's file is durable before a
 * row names it, and is removed only once none does. volume_use.h has what concerns sandboxes.
 */
#pragma once

#include "server/base/keys.h"
#include "server/host/disks.h"
#include "server/sandboxes/record.h"

#define VOLUME_ID_BYTES (20 + 1)
#define VOLUME_NAME_BYTES (128 + 1)
#define VOLUMES_PER_KEY_MAX 1000

enum volume_state {
    VOLUME_BEING_MADE,
    VOLUME_READY,
    VOLUME_BEING_DELETED,
};

struct volume {
    char id[VOLUME_ID_BYTES]; /* first, so that an id can stand for a volume in a tree */
    char name[VOLUME_NAME_BYTES];
    char owner[SECRET_HASH_BYTES];
    char token[SANDBOX_TOKEN_BYTES]; /* for its content */
    uint64_t disk_id;
    uint32_t size_mb;
    enum volume_state state;
    bool is_orphan, is_revoked; /* its key is missing; and it was revoked */
    struct charge charge;       /* what its file took when it was last measured */
    double mounted_at;          /* when it was last seen in a sandbox; monotonic */
    bool is_over_quota;         /* as of then */

    struct volumes *volumes;
    ev_io keeper_answer;
    ev_timer keeper_deadline;
    struct waiter recording;
    struct waiters waiters; /* for it to be made, or deleted */
    TAILQ_ENTRY(volume) link;
};

struct volumes {
    struct ev_loop *loop;
    struct disks *disks; /* NULL in the reduced mode */
    struct store *store; /* NULL in a trial, whose volumes are not recorded */
    TAILQ_HEAD(, volume) list;
    void *by_id; /* a tsearch tree */
    size_t changing_count;
    ev_timer watch; /* see volume_use.h */
};

void volumes_init(struct volumes *volumes, struct ev_loop *loop, struct disks *disks);
/* Leaves what is stored. Accepts zeroed volumes. */
void volumes_done(struct volumes *volumes);
int volume_load_record(struct volumes *volumes, json_t *row, struct error *err);
/* Deletes those of revoked keys. Those of a key that is merely missing are kept. */
void volumes_follow_keys(struct volumes *volumes, const struct keys *keys);

static inline bool volume_is_offered(const struct volume *volume)
{
    return volume->state == VOLUME_READY && !volume->is_orphan;
}

/* These give NULL unless it is offered. */
struct volume *volume_find(const struct volumes *volumes, const char *id);
struct volume *volume_find_name(const struct volumes *volumes, const char *owner, const char *name);

struct volume_request {
    const char *owner, *name;
    uint32_t size_mb;
};

/* Sets the id at once. The waiter hears from the loop, once the volume is durable. */
int volume_create(struct volumes *volumes, const struct volume_request *request,
                  struct waiter *waiter, char id[VOLUME_ID_BYTES], struct error *err);
/* For one that is ready. It is not found from now on, unless the waiter hears of a failure. */
int volume_delete(struct volume *volume, struct waiter *waiter, struct error *err);

/* Measures it again. -EDQUOT if its key would hold more of the store than it may. */
int volume_check_quota(struct volume *volume, uint64_t added_bytes, struct error *err);
