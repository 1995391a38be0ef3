/*
 * Reads the memory limits that hold the sandboxes: those of each visible cgroup from their tree
 * upwards, such as the server's own, a slice or a pod. The files are opened at start-up, since the
 * server's account may not be allowed into those folders.
 */
#pragma once

#include "common/base.h"

#define CGROUP_GAUGE_LEVELS_MAX 16

struct memory_level {
    uint64_t total_bytes, available_bytes;
};

struct cgroup_gauge {
    bool is_v2;
    struct gauge_files {
        int usage_fd, limit_fd, high_fd, stat_fd; /* -1 if absent */
    } levels[CGROUP_GAUGE_LEVELS_MAX];
    size_t level_count;
};

/* A zeroed gauge is one with no limits. */
void cgroup_gauge_init(struct cgroup_gauge *gauge, int tree_fd, bool is_v2);
void cgroup_gauge_done(struct cgroup_gauge *gauge);
/* Lowers each figure to what the tightest cgroup allows. False if one could not be read. */
bool cgroup_gauge_read(const struct cgroup_gauge *gauge, struct memory_level *level);

const char *cgroup_memory_usage_file(bool is_v2);
/* From the text of a memory.stat: the cache of files on disk, which Linux drops when it must. */
uint64_t cgroup_parse_file_cache_bytes(const char *text, bool is_v2);
