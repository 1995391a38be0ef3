/*
 * Memory, CPU and process limits, usage and freezing, through cgroup v2 or v1.
 *
 * The server makes one subtree beneath its own cgroup, and one group in it for each sandbox.
 */
#pragma once

#include "common/error.h"
#include "sandbox/confine/cgroup_gauge.h"
#include "sandbox/confine/identity.h"
#include "sandbox/confine/spec.h"

enum cgroup_controller {
    CGROUP_MEMORY,
    CGROUP_PIDS,
    CGROUP_CPU,
    /* Every v2 group can do what these do. Under v1 the server runs without those it cannot use. */
    CGROUP_FREEZER,
    CGROUP_CPUACCT,
    CGROUP_CONTROLLER_COUNT,
    CGROUP_REQUIRED_COUNT = CGROUP_FREEZER,
};

#define CGROUP_NAME_BYTES 32
/* Inside a sandbox's group, from its first save on. */
#define CGROUP_FROZEN_GROUP "frozen"
#define CGROUP_MAX_FDS (SPAWN_FD_CGROUP + CGROUP_CONTROLLER_COUNT)

struct cgroup_hierarchy {
    int own_fd;  /* the cgroup that the server was started in */
    int tree_fd; /* our subtree beneath it */
};

struct cgroup_tree {
    enum cgroup_version version;
    char name[CGROUP_NAME_BYTES];
    /* One under v2. Under v1, one for each set of controllers that are mounted together. */
    struct cgroup_hierarchy hierarchies[CGROUP_CONTROLLER_COUNT];
    size_t hierarchy_count;
    bool has[CGROUP_CONTROLLER_COUNT];
    size_t hierarchy_of[CGROUP_CONTROLLER_COUNT];
    unsigned enabled_in_own; /* v2: a bit for each controller that we turned on there */
    struct cgroup_gauge gauge;
};

/* Divided as `free` divides it: files and shared memory are cache. */
struct cgroup_usage {
    uint64_t cpu_us;       /* since the sandbox began */
    uint64_t memory_bytes; /* its processes' own, without what they still share with the template */
    uint64_t cache_bytes;
};

/* What Linux cannot take back from a sandbox without killing it. */
struct cgroup_charge {
    uint64_t bytes;         /* its processes, its files and what Linux holds for them */
    uint64_t process_bytes; /* the first of those */
};

/* Makes the subtree and gives it to the server's account. Leaves nothing behind on failure. */
int cgroup_tree_create(struct cgroup_tree *tree, const struct identity *identity,
                       struct error *err);
/*
 * Under v2 a template is handed each sandbox's folder, from which ".." would lead on to all of the
 * host's files. This makes the subtree the top of a mount of its own. Blocks briefly.
 */
int cgroup_tree_detach(const struct cgroup_tree *tree, struct error *err);
/* Thaws every group, and blocks while the last processes leave. Needs the rights that creating it
 * did. */
void cgroup_tree_remove(const struct cgroup_tree *tree);
void cgroup_tree_done(struct cgroup_tree *tree);

/*
 * Makes a sandbox's group, and fills fds from SPAWN_FD_MEMORY_STAT on, counting them in *fd_count.
 * The caller closes them and removes the group, after a failure too.
 */
int cgroup_create(const struct cgroup_tree *tree, uint64_t serial,
                  const struct sandbox_limits *limits, int fds[CGROUP_MAX_FDS], size_t *fd_count,
                  struct error *err);
/* -EBUSY while a process is still in it. */
int cgroup_remove(const struct cgroup_tree *tree, uint64_t serial);

/* Visits each sandbox's group that exists, once for each hierarchy that has it. */
void cgroup_list(const struct cgroup_tree *tree, void (*visit)(void *owner, uint64_t serial),
                 void *owner);

bool cgroup_can_freeze(const struct cgroup_tree *tree);
/*
 * Does not wait: each process stops as it next leaves Linux. -ENOSYS without a freezer.
 * Under v1 not even SIGKILL ends a frozen process until it is thawed.
 */
int cgroup_set_frozen(const struct cgroup_tree *tree, uint64_t serial, bool frozen,
                      struct error *err);
/*
 * Makes the group into which init moves the user's processes during a save, and opens handles for
 * it. The caller closes those that are not -1, after a failure too.
 */
int cgroup_open_freezer(const struct cgroup_tree *tree, uint64_t serial,
                        int handles[FREEZER_FD_COUNT], struct error *err);
/* Whether that has made the group. */
bool cgroup_has_freezer(const struct cgroup_tree *tree, uint64_t serial);
/* For a sandbox that is being killed, whose init can no longer take them out of that group. */
int cgroup_release_freezer(const struct cgroup_tree *tree, uint64_t serial, struct error *err);
/* Does nothing without a cgroup. */
int cgroup_limit_pids(const struct cgroup_tree *tree, uint64_t serial, uint32_t count,
                      struct error *err);
/* -ENOSYS without a cgroup, or under v1 without cpuacct. */
int cgroup_read_usage(const struct cgroup_tree *tree, uint64_t serial, struct cgroup_usage *out,
                      struct error *err);
int cgroup_read_cpu_us(const struct cgroup_tree *tree, uint64_t serial, uint64_t *out,
                       struct error *err);
int cgroup_read_charge(const struct cgroup_tree *tree, uint64_t serial, struct cgroup_charge *out,
                       struct error *err);
/* What a sandbox, or all of them, have written that has yet to reach a disk; 0 if it is not known.
 */
uint64_t cgroup_read_unflushed_bytes(const struct cgroup_tree *tree, uint64_t serial);
uint64_t cgroup_read_all_unflushed_bytes(const struct cgroup_tree *tree);

/*
 * The hard cap behind --memory-mb: room for the user's processes, standbys, init, and files in a
 * tmpfs or on their way to the disk. Saving and loading variables borrow half of the files' room.
 */
uint64_t cgroup_memory_cap_bytes(const struct sandbox_limits *limits);
