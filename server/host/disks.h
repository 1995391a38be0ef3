/*
 * Sandboxes' disks, in data/disks/ of the state directory. The folder and its files are root's.
 * hutchd can list and measure them, and asks the keeper for everything else.
 */
#pragma once

#include "sandbox/confine/disk.h"
#include "server/host/host.h"

#include <ev.h>

struct disks;

struct disk_request {
    struct disk disk; /* with an id of 0, a blank one is made and its id filled in */
    struct stack stack;
    bool has_foreign_system; /* as in struct sandbox_spec */
    /* Its system changes belong to another image, and move to SANDBOX_PREVIOUS_SYSTEM_DIR. */
    bool sheds_system;
    struct volume_plan volumes; /* which are mounted along with it */
};

/* What a write to a disk's file changes. A new disk's journal is a hole, so a commit adds blocks.
 */
struct disk_stamp {
    blkcnt_t block_count;
    struct timespec written_at;
};

/* NULL if out of memory. */
struct disks *disks_new(struct ev_loop *loop, const struct host *host);
/* Blocks until the keeper has every request. Accepts NULL. */
void disks_free(struct disks *disks);

/*
 * Returns a socket for init, on which the keeper answers. It first waits for an earlier mount of
 * the same disk to end.
 */
int disks_mount(struct disks *disks, struct disk_request *request,
                const struct sandbox_limits *limits, uint32_t slot, struct error *err);
/* Returns a socket on which the keeper answers, once the disk is unmounted, sealed and durable. */
int disks_seal(struct disks *disks, uint64_t id, struct error *err);
/* Sets the id, and returns a socket on which the keeper answers once the volume is durable. */
int disks_make_volume(struct disks *disks, uint32_t size_mb, uint64_t *id, struct error *err);
/* Does not wait. A disk that is mounted goes on working, and its room comes free afterwards. */
void disks_remove(struct disks *disks, uint64_t id);
/* What it takes of the host's disk. -ENOENT if it is missing. */
int disks_measure(const struct disks *disks, uint64_t id, uint64_t *bytes, struct error *err);
struct disk_stamp disks_stamp(const struct disks *disks, uint64_t id);
bool disks_was_written(const struct disks *disks, uint64_t id, struct disk_stamp since);
