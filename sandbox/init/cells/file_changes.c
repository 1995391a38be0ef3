#include "sandbox/init/cells/file_changes.h"

#include "common/clock.h"
#include "common/io.h"
#include "common/json.h"
#include "sandbox/init/files/file_entry.h"
#include "sandbox/share.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

typedef void visit_fn(void *context, const char *path, const struct stat *status);

struct walk {
    struct buffer folders; /* still to be read, each ending with a NUL */
    size_t entry_count;
    bool has_gaps; /* something could not be looked at */
    visit_fn *visit;
    void *context;
};

static bool is_clutter(const char *folder_name)
{
    return folder_name[0] == '.' || streq(folder_name, "__pycache__") ||
           streq(folder_name, "node_modules");
}

static void add_folder(struct walk *walk, const char *path)
{
    walk->has_gaps |= buffer_append(&walk->folders, path, strlen(path) + 1) < 0;
}

/* What was removed or replaced meanwhile is not missed. */
static void note_failure(struct walk *walk)
{
    walk->has_gaps |= errno != ENOENT && errno != ENOTDIR;
}

static void read_entry(struct walk *walk, int folder_fd, const char *folder, dev_t device,
                       const char *name)
{
    char path[PATH_MAX];
    struct stat status;
    if (snprintf(path, sizeof path, "%s/%s", folder[1] ? folder : "", name) >= (int)sizeof path)
        walk->has_gaps = true;
    else if (fstatat(folder_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        note_failure(walk);
    else if (S_ISREG(status.st_mode))
        walk->visit(walk->context, path, &status);
    else if (S_ISDIR(status.st_mode) && status.st_dev == device && !is_clutter(name))
        add_folder(walk, path);
}

static bool is_exhausted(const struct walk *walk)
{
    return walk->entry_count > FILE_LISTING_MAX_ENTRIES;
}

/* By hand, since fts reads and stats a whole folder before it yields the first entry. */
static void read_folder(struct walk *walk, const char *folder)
{
    struct stat own;
    AUTO_CLOSEDIR DIR *entries = open_directory_at(AT_FDCWD, folder);
    if (!entries || fstat(dirfd(entries), &own) < 0) {
        note_failure(walk);
        return;
    }
    for (const struct dirent *entry; (entry = next_in_directory(entries));) {
        walk->entry_count++;
        if (is_exhausted(walk))
            return;
        read_entry(walk, dirfd(entries), folder, own.st_dev, entry->d_name);
    }
    if (errno)
        note_failure(walk);
}

/* Breadth first, so that one large folder cannot hide what lies beside it. Returns whether it saw
 * all. */
static bool walk_files(const char *cwd, visit_fn *visit, void *context)
{
    struct walk walk = { .visit = visit, .context = context };
    bool is_inside_home = path_is_within(cwd, SANDBOX_HOME);
    if (!is_inside_home)
        add_folder(&walk, cwd);
    if (is_inside_home || !path_is_within(SANDBOX_HOME, cwd))
        add_folder(&walk, SANDBOX_HOME);
    while (!is_exhausted(&walk) && buffer_size(&walk.folders) > 0) {
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%s", buffer_data(&walk.folders));
        buffer_consume(&walk.folders, strlen(folder) + 1);
        read_folder(&walk, folder);
    }
    buffer_done(&walk.folders);
    return !is_exhausted(&walk) && !walk.has_gaps;
}

static int compare(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

static void remember(void *context, UNUSED const char *path, const struct stat *status)
{
    struct file_listing *listing = context;
    listing->fingerprints[listing->count++] = file_fingerprint(status);
    if (file_times_are_equal(status->st_ctim, listing->taken_at))
        listing->has_change_in_tick = true;
}

void file_listing_take(struct file_listing *listing, const char *cwd)
{
    *listing =
        (struct file_listing){ .fingerprints = malloc(FILE_LISTING_MAX_ENTRIES * sizeof(uint64_t)),
                               .taken_at = file_clock_now() };
    if (!listing->fingerprints)
        return;
    listing->is_complete = walk_files(cwd, remember, listing);
    qsort(listing->fingerprints, listing->count, sizeof(uint64_t), compare);
    if (listing->has_change_in_tick)
        file_clock_outwait(listing->taken_at);
}

void file_listing_done(struct file_listing *listing)
{
    free(listing->fingerprints);
    *listing = (struct file_listing){ 0 };
}

struct comparison {
    const struct file_listing *before;
    json_t *paths;
    bool has_lost_path;
};

static void report_if_new(void *context, const char *path, const struct stat *status)
{
    struct comparison *comparison = context;
    const struct file_listing *before = comparison->before;
    uint64_t key = file_fingerprint(status);
    /* An old file beyond the first listing is not news. Some file systems keep whole seconds. */
    bool is_old = !before->is_complete && status->st_ctime < before->taken_at.tv_sec;
    if (!is_old && !bsearch(&key, before->fingerprints, before->count, sizeof key, compare))
        comparison->has_lost_path |=
            json_array_append_new(comparison->paths, json_from_text(path)) < 0;
}

int file_changes_report(const struct file_listing *before, const char *cwd, json_t *report)
{
    struct comparison comparison = { .before = before, .paths = json_array() };
    bool is_complete = before->fingerprints && walk_files(cwd, report_if_new, &comparison) &&
                       before->is_complete && !comparison.has_lost_path;
    if (json_object_set_new(report, "files", comparison.paths) < 0 ||
        json_object_set_new(report, "files_complete", json_boolean(is_complete)) < 0)
        return -ENOMEM;
    return 0;
}
