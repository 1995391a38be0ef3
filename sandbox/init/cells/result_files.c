#include "sandbox/init/cells/result_files.h"

#include "common/buffer.h"
#include "common/clock.h"
#include "common/io.h"
#include "sandbox/confine/spawner.h"
#include "sandbox/files/drafts.h"
#include "sandbox/files/file_records.h"
#include "sandbox/files/paths.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <math.h>
#include <stdio.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

/* A folder's own size grows by 20 to 40 bytes for each entry. On a disk it never shrinks. */
#define LARGE_FOLDER_BYTES (8 * (off_t)KIB)
#define HUGE_FOLDER_BYTES (128 * (off_t)KIB)
/* For a mount on a slow disk or a network. */
#define MOUNT_MAX_SECONDS 0.05
#define DISK_MAX_SECONDS 1.0
#define GLANCE_MAX_ENTRIES 64
#define ENTRIES_BETWEEN_CLOCK_READS 64

/* These are not results. docs/cells.md has the same lists. */
static const char *const left_out_paths[] = {
    "/dev",
    "/etc",
    "/opt/hutch",
    "/proc",
    "/run/shm",
    "/sys",
    "/usr",
    "/var/cache",
    "/var/lib/apt",
    "/var/lib/dpkg",
    "/var/log/alternatives.log",
    "/var/log/apt",
    "/var/log/dpkg.log",
    SANDBOX_PREVIOUS_SYSTEM_DIR,
    FILE_METADATA_STORE,
    SANDBOX_VENV_DIR,
    SANDBOX_FOREIGN_VENV_DIR,
    (SANDBOX_PROFILES_DIR),
    (SANDBOX_HOME "/.local/bin"),
};
static const char *const left_out_names[] = {
    ".venv", "node_modules",  "site-packages", ".cache",      ".mypy_cache",
    ".npm",  ".pytest_cache", ".ruff_cache",   "__pycache__", "node-compile-cache",
    ".git",  ".hg",           ".svn",
};

/* In the order in which they are read, so that a large folder cannot hide what lies beside it. */
enum queue {
    QUEUE_CHANGED,
    QUEUE_UNCHANGED,
    QUEUE_LARGE_CHANGED,
    QUEUE_LARGE_UNCHANGED,
    QUEUE_HUGE_UNCHANGED,
    QUEUE_COUNT
};

struct areas {
    char *roots[AREAS_MAX]; /* resolved; NULL for one that is missing or repeats another */
    size_t count;
    uint64_t disk_mount; /* 0 without a disk */
    bool are_on_disk[AREAS_MAX];
};

/* In a queue, followed by its path and a NUL. */
struct queued_folder {
    dev_t device;
    ino_t inode;
    uid_t owner;
};

struct walk {
    const struct areas *areas;
    size_t area;
    struct result_visitor visitor;
    /* Then only its upper layer is walked, which has all that was written and none of the image. */
    bool is_on_disk;
    struct buffer queues[QUEUE_COUNT];
    size_t changed_allowance, unchanged_allowance, huge_allowance, entry_count;
    double deadline;
    bool has_gaps;
};

static bool is_among(const char *text, const char *const *list, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (list[i] && streq(text, list[i]))
            return true;
    return false;
}

static bool is_root_of_area(const struct areas *areas, const char *path)
{
    return is_among(path, (const char *const *)areas->roots, areas->count);
}

static bool is_read_only(int folder_fd, const char *name)
{
    struct statfs system;
    AUTO_CLOSE int fd = openat(folder_fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    return fd >= 0 && fstatfs(fd, &system) == 0 && system.f_flags & ST_RDONLY;
}

/* What was removed or replaced meanwhile is not missed. */
static void note_failure(struct walk *walk)
{
    walk->has_gaps |= errno != ENOENT && errno != ENOTDIR;
}

static void add_folder(struct walk *walk, const char *path, const struct stat *status,
                       bool has_changed)
{
    enum queue queue = has_changed ? QUEUE_CHANGED : QUEUE_UNCHANGED;
    if (status->st_size > LARGE_FOLDER_BYTES)
        queue = has_changed ? QUEUE_LARGE_CHANGED : QUEUE_LARGE_UNCHANGED;
    /* It has neither a new file nor a folder that could hold one, but may have been emptied. */
    if (!has_changed && status->st_size > HUGE_FOLDER_BYTES && status->st_nlink == 2)
        queue = QUEUE_HUGE_UNCHANGED;
    const struct queued_folder folder = { status->st_dev, status->st_ino, status->st_uid };
    struct buffer *folders = &walk->queues[queue];
    if (!buffer_reserve(folders, sizeof folder + strlen(path) + 1)) {
        walk->has_gaps = true;
        return;
    }
    buffer_append(folders, &folder, sizeof folder);
    buffer_append(folders, path, strlen(path) + 1);
}

static void visit(struct walk *walk, const char *path, const struct stat *status)
{
    bool has_changed = walk->visitor.visit(walk->visitor.owner, walk->area, path, status);
    if (S_ISDIR(status->st_mode))
        add_folder(walk, path, status, has_changed);
}

static void read_entry(struct walk *walk, int folder_fd, const char *folder, dev_t device,
                       const struct dirent *entry)
{
    const char *name = entry->d_name;
    char path[PATH_MAX];
    struct stat status;
    if (snprintf(path, sizeof path, "%s/%s", folder[1] ? folder : "", name) >= (int)sizeof path) {
        walk->has_gaps = true;
        return;
    }
    if (entry->d_type == DT_LNK || draft_kind_of(name) != DRAFT_NONE ||
        is_root_of_area(walk->areas, path) ||
        is_among(path, left_out_paths, ARRAY_SIZE(left_out_paths)))
        return;
    if (fstatat(folder_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0) {
        note_failure(walk);
        return;
    }
    bool is_wanted = S_ISDIR(status.st_mode)
                         ? !is_among(name, left_out_names, ARRAY_SIZE(left_out_names))
                         : S_ISREG(status.st_mode);
    if (is_wanted && (status.st_dev == device || !is_read_only(folder_fd, name)))
        visit(walk, path, &status);
}

/* Takes one from the allowance. Opening a folder counts too, so the time limit covers empty ones.
 */
static bool may_go_on(struct walk *walk, size_t *allowance)
{
    if (++walk->entry_count % ENTRIES_BETWEEN_CLOCK_READS == 0 &&
        monotonic_seconds() > walk->deadline)
        walk->changed_allowance = walk->unchanged_allowance = walk->huge_allowance = 0;
    if (*allowance == 0) {
        walk->has_gaps = true;
        return false;
    }
    --*allowance;
    return true;
}

/* By hand, since fts reads and stats a whole folder before it yields the first entry. */
static void read_folder(struct walk *walk, const char *folder, struct queued_folder known,
                        size_t *allowance)
{
    if (!may_go_on(walk, allowance))
        return;
    struct stat own;
    AUTO_CLOSEDIR DIR *entries =
        walk->is_on_disk ? open_directory_at(INIT_CHANGES_FD, folder[1] ? folder + 1 : ".")
                         : open_directory_at(AT_FDCWD, folder);
    /* What another account keeps to itself is no result of the user's. */
    if (!entries && errno == EACCES && known.owner != SANDBOX_UID && walk->is_on_disk)
        return;
    if (!entries || fstat(dirfd(entries), &own) < 0) {
        note_failure(walk);
        return;
    }
    /* Code may have put a link in its path since, even one to a descriptor of init's. */
    if (own.st_dev != known.device || own.st_ino != known.inode) {
        walk->has_gaps = true;
        return;
    }
    for (const struct dirent *entry; (entry = next_in_directory(entries));) {
        if (!may_go_on(walk, allowance))
            return;
        read_entry(walk, dirfd(entries), folder, own.st_dev, entry);
    }
    if (errno)
        note_failure(walk);
}

static bool read_next_folder(struct walk *walk)
{
    for (enum queue queue = 0; queue < QUEUE_COUNT; queue++) {
        struct buffer *folders = &walk->queues[queue];
        if (buffer_size(folders) == 0)
            continue;
        char folder[PATH_MAX];
        struct queued_folder known;
        memcpy(&known, buffer_data(folders), sizeof known);
        buffer_consume(folders, sizeof known);
        snprintf(folder, sizeof folder, "%s", buffer_data(folders));
        buffer_consume(folders, strlen(folder) + 1);
        bool has_changed = queue == QUEUE_CHANGED || queue == QUEUE_LARGE_CHANGED;
        read_folder(walk, folder, known,
                    queue == QUEUE_HUGE_UNCHANGED ? &walk->huge_allowance
                    : has_changed                 ? &walk->changed_allowance
                                                  : &walk->unchanged_allowance);
        return true;
    }
    return false;
}

/* A read-only one gets an empty status. */
static int find_root(struct walk *walk, const char *root, struct stat *status)
{
    AUTO_LOOKUP struct lookup found = LOOKUP_EMPTY;
    if (walk->is_on_disk) {
        walk->deadline = monotonic_seconds() + DISK_MAX_SECONDS;
        return lookup_path_from(INIT_CHANGES_FD, root, 0, &found) < 0
                   ? -1
                   : fstatat(found.folder_fd, found.name, status, AT_SYMLINK_NOFOLLOW);
    }
    struct statfs system;
    AUTO_CLOSE int fd = lookup_open_path(root);
    if (fd < 0 || fstat(fd, status) < 0 || fstatfs(fd, &system) < 0)
        return -1;
    if (system.f_flags & ST_RDONLY)
        *status = (struct stat){ 0 };
    walk->deadline =
        system.f_type == TMPFS_MAGIC ? INFINITY : monotonic_seconds() + MOUNT_MAX_SECONDS;
    return 0;
}

/* Returns whether it has gaps. */
static bool walk_area(const struct areas *areas, size_t area, struct result_visitor visitor)
{
    const char *root = areas->roots[area];
    if (!root || path_is_within(root, "/proc"))
        return false;
    struct walk walk = { .areas = areas,
                         .area = area,
                         .visitor = visitor,
                         .is_on_disk = areas->are_on_disk[area],
                         .changed_allowance = AREA_MAX_ENTRIES_OF_CHANGED_FOLDERS,
                         .unchanged_allowance = AREA_MAX_ENTRIES,
                         .huge_allowance = GLANCE_MAX_ENTRIES };
    if (visitor.glance_only && visitor.glance_only[area])
        walk.unchanged_allowance = GLANCE_MAX_ENTRIES;
    struct stat status;
    if (find_root(&walk, root, &status) < 0)
        note_failure(&walk);
    else if (S_ISDIR(status.st_mode) || S_ISREG(status.st_mode))
        visit(&walk, root, &status);
    while (read_next_folder(&walk))
        continue;
    for (enum queue queue = 0; queue < QUEUE_COUNT; queue++)
        buffer_done(&walk.queues[queue]);
    return walk.has_gaps;
}

/* 0 if it is not known. */
static uint64_t mount_of(int folder_fd, const char *name)
{
    struct statx status;
    return statx(folder_fd, name, AT_SYMLINK_NOFOLLOW, STATX_MNT_ID, &status) < 0
               ? 0
               : status.stx_mnt_id;
}

/* One that cannot be resolved is left to the area around it. */
static void add_area(struct areas *areas, const char *path, const struct result_visitor *visitor)
{
    bool is_new = !is_root_of_area(areas, path);
    if (is_new && visitor->visit_area)
        visitor->visit_area(visitor->owner, path);
    AUTO_LOOKUP struct lookup found = LOOKUP_EMPTY;
    if (is_new && lookup_path(path, LOOKUP_FOLLOW, &found) == 0 &&
        !is_root_of_area(areas, found.path)) {
        areas->roots[areas->count] = strdup(found.path);
        areas->are_on_disk[areas->count] =
            areas->disk_mount && mount_of(found.folder_fd, found.name) == areas->disk_mount;
    }
    areas->count++;
}

void result_files_walk(const struct sandbox_spec *spec, const char *cwd,
                       struct result_visitor visitor, bool has_gaps[AREAS_MAX])
{
    struct areas areas = { .disk_mount = spec->limits.has_disk ? mount_of(AT_FDCWD, "/") : 0 };
    add_area(&areas, SANDBOX_DATA_DIR, &visitor);
    add_area(&areas, SANDBOX_HOME, &visitor);
    add_area(&areas, cwd, &visitor);
    for (size_t i = 0; i < spec->share_count; i++)
        add_area(&areas, spec->share_paths[i], &visitor);
    add_area(&areas, "/", &visitor);

    for (size_t area = 0; area < AREAS_MAX; area++)
        has_gaps[area] = walk_area(&areas, area, visitor);
    has_gaps[areas.count - 1] |= !is_root_of_area(&areas, "/"); /* for want of memory */
    for (size_t area = 0; area < areas.count; area++)
        free(areas.roots[area]);
}
