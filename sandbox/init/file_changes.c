#include "sandbox/init/file_changes.h"

#include "common/json.h"
#include "sandbox/share.h"

#include <ev.h>
#include <fts.h>
#include <sys/stat.h>

typedef void visit_fn(void *context, const FTSENT *file);

/* Any write changes the ctime, and no program can set that back. */
static uint64_t fingerprint(const struct stat *status)
{
    const uint64_t parts[] = { status->st_dev, status->st_ino, (uint64_t)status->st_size,
                               (uint64_t)status->st_ctim.tv_sec,
                               (uint64_t)status->st_ctim.tv_nsec };
    uint64_t hash = 0;
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
        hash = (hash ^ parts[i]) * 0x9E3779B97F4A7C15U;
        hash ^= hash >> 32;
    }
    return hash;
}

static bool is_clutter(const FTSENT *folder)
{
    return folder->fts_level > FTS_ROOTLEVEL &&
           (folder->fts_name[0] == '.' || streq(folder->fts_name, "__pycache__") ||
            streq(folder->fts_name, "node_modules"));
}

/* Returns whether it saw everything. */
static bool walk(const char *cwd, visit_fn *visit, void *context)
{
    bool is_inside_home = path_is_within(cwd, SANDBOX_HOME),
         holds_home = path_is_within(SANDBOX_HOME, cwd);
    char *roots[] = { is_inside_home ? SANDBOX_HOME : (char *)cwd,
                      is_inside_home || holds_home ? NULL : SANDBOX_HOME, NULL };
    FTS *tree = fts_open(roots, FTS_PHYSICAL | FTS_NOCHDIR | FTS_XDEV, NULL);
    if (!tree)
        return false;
    FTSENT *entry;
    for (size_t seen = 0; (entry = fts_read(tree)) && seen < FILE_LISTING_MAX_ENTRIES; seen++) {
        if (entry->fts_info == FTS_D && is_clutter(entry))
            fts_set(tree, entry, FTS_SKIP);
        else if (entry->fts_info == FTS_F)
            visit(context, entry);
    }
    fts_close(tree);
    return entry == NULL;
}

static int compare(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

static void remember(void *context, const FTSENT *file)
{
    struct file_listing *listing = context;
    listing->fingerprints[listing->count++] = fingerprint(file->fts_statp);
}

void file_listing_take(struct file_listing *listing, const char *cwd)
{
    *listing =
        (struct file_listing){ .fingerprints = calloc(FILE_LISTING_MAX_ENTRIES, sizeof(uint64_t)),
                               .taken_at = ev_time() };
    if (!listing->fingerprints)
        return;
    listing->is_complete = walk(cwd, remember, listing);
    qsort(listing->fingerprints, listing->count, sizeof(uint64_t), compare);
}

void file_listing_done(struct file_listing *listing)
{
    free(listing->fingerprints);
    *listing = (struct file_listing){ 0 };
}

struct comparison {
    const struct file_listing *before;
    json_t *paths;
};

static void report_if_new(void *context, const FTSENT *file)
{
    const struct comparison *comparison = context;
    const struct file_listing *before = comparison->before;
    uint64_t key = fingerprint(file->fts_statp);
    /* An old file that the first listing stopped short of is not news. */
    bool is_old = (double)file->fts_statp->st_ctime + 1 < before->taken_at;
    if (!is_old && !bsearch(&key, before->fingerprints, before->count, sizeof key, compare))
        json_array_append_new(comparison->paths, json_from_text(file->fts_path));
}

void file_changes_report(const struct file_listing *before, const char *cwd, json_t *report)
{
    struct comparison comparison = { before, json_array() };
    bool is_complete =
        before->fingerprints && walk(cwd, report_if_new, &comparison) && before->is_complete;
    json_object_set_new(report, "files", comparison.paths);
    json_object_set_new(report, "files_complete", json_boolean(is_complete));
}
