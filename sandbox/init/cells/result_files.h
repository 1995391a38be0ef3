/*
 * A bounded walk over the files that code may have left as results: every regular file that it can
 * write, apart from installed packages, caches and tools' own records.
 *
 * The tree is split into areas with an allowance each, so that a large one hides nothing in the
 * others: the home, the data folder, the context's folder, each mount, and all the rest.
 */
#pragma once

#include "sandbox/confine/spec.h"

#include <sys/stat.h>

/* A cell may pay for two walks, so a large area is looked at only in part. */
#define AREA_MAX_ENTRIES 2000
/* New files are in folders that have changed. Only a cell that wrote there pays for these. */
#define AREA_MAX_ENTRIES_OF_CHANGED_FOLDERS 10000
#define AREAS_MAX (4 + SHARES_MAX)

struct result_visitor {
    /* Is given files and folders. Returns whether a folder has changed lately. */
    bool (*visit)(void *owner, size_t area, const char *path, const struct stat *status);
    void *owner;
    const bool *glance_only; /* for each area, whether its allowance is tiny; or NULL */
    /* Optional. Is given each area's path before that is resolved. */
    void (*visit_area)(void *owner, const char *path);
};

/* Sets, for each area, whether something in it could not be looked at. */
void result_files_walk(const struct sandbox_spec *spec, const char *cwd,
                       struct result_visitor visitor, bool has_gaps[AREAS_MAX]);
