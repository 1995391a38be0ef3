/* What hutchd asks of one sandbox. */
#pragma once

#include "common/base.h"
#include "sandbox/files/layout.h"

#define SHARES_MAX 16
#define SHARE_PATH_BYTES 256
#define VOLUME_MOUNTS_MAX 8

/*
 * Beyond max_pids, during a save: a sandbox that has used up its own can still be saved. It takes
 * two for a moment to copy each context's interpreter, and a few for the archiver and for trials.
 */
#define SAVE_PIDS 72

struct sandbox_limits {
    uint32_t memory_mb;
    bool has_disk; /* the full mode: an overlay for a root, and SANDBOX_ID_COUNT users */
    uint32_t disk_mb;
    uint32_t millicpus;
    uint32_t max_pids;
    uint32_t max_inodes;
    uint32_t max_open_files;
    uint32_t max_output_mb;
    uint32_t max_cell_seconds;
    uint32_t max_ports; /* TCP ports on which it can reach out; with 0 it has no tie to egress */
};

enum cgroup_version {
    CGROUP_NONE,
    CGROUP_V1,
    CGROUP_V2,
};

struct volume_plan {
    uint32_t count;
    bool is_utility; /* init serves the one volume's content, and runs no code */
    struct volume_mount {
        uint64_t disk_id;
        char path[SHARE_PATH_BYTES];
    } mounts[VOLUME_MOUNTS_MAX];
};

struct sandbox_spec {
    struct sandbox_limits limits;
    uint32_t slot; /* of ids: see identity.h */
    enum cgroup_version cgroup_version;
    bool has_root; /* init stays root inside, and can act as any of them */
    bool has_writable_share;
    bool has_used_disk;
    bool has_layers, has_foreign_system; /* the latter is one that our programs may not run on */
    uint32_t share_count;
    char share_paths[SHARES_MAX][SHARE_PATH_BYTES];
    struct volume_plan volumes;
};

/* The order of the descriptors that travel with a spec. Without cgroups there is only the first.
 * With a disk there is one more after these, on which the keeper answers. */
enum spawn_fd {
    SPAWN_FD_CONTROL,
    SPAWN_FD_MEMORY_STAT,
    SPAWN_FD_OOM_COUNT,
    SPAWN_FD_CAP_REPORT, /* shows whether the group has ever reached its own cap */
    SPAWN_FD_CGROUP,     /* v2: the group's folder. v1: from here on, each hierarchy's "tasks" */
};

/* Files of the sandbox's cgroup, and of a group inside it that is always frozen. */
enum freezer_fd {
    FREEZER_FD_OWN_PROCS,
    FREEZER_FD_FROZEN_PROCS,
    FREEZER_FD_STATE, /* whether all that are in the frozen group have stopped */
    FREEZER_FD_COUNT,
};
