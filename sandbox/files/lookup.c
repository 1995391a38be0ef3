#include "sandbox/files/lookup.h"

#include "sandbox/files/proc.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/fsuid.h>
#include <sys/vfs.h>

#define LINKS_MAX 40
#define FOLDER_FLAGS (O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

struct walk {
    struct lookup *at; /* its path is that of the folder until the end, and empty for the root */
    unsigned flags;
    char text[PATH_MAX];
    const char *rest; /* of the text */
    unsigned link_count;
    bool has_met_proc; /* the name, which a mount point cannot lose */
};

/* Like the real one, it is the whole process's. */
static struct {
    int fd; /* -1 for the real one */
    struct stat status;
} root = { .fd = -1 };

static int fail(int code)
{
    errno = code;
    return -1;
}

int lookup_set_root(int folder_fd)
{
    root.fd = folder_fd;
    return fstat(folder_fd, &root.status);
}

static int open_root(void)
{
    return root.fd < 0 ? open("/", FOLDER_FLAGS) : openat(root.fd, ".", FOLDER_FLAGS);
}

static bool may_be_set_root(int fd)
{
    struct stat status;
    return root.fd >= 0 && (fstat(fd, &status) < 0 || status.st_ino == root.status.st_ino);
}

static bool is_proc(int fd)
{
    struct statfs file_system;
    return fstatfs(fd, &file_system) < 0 || file_system.f_type == PROC_SUPER_MAGIC;
}

/* /proc/net and /proc/mounts lead there too, but are the same for every process. */
static bool is_callers_own(const struct walk *walk)
{
    const struct lookup *at = walk->at;
    struct stat own, folder;
    if (!at->is_in_proc || streq(at->name, "net") || streq(at->name, "mounts"))
        return false;
    return stat("/proc/self", &own) < 0 || fstat(at->folder_fd, &folder) < 0 ||
           (own.st_dev == folder.st_dev && own.st_ino == folder.st_ino);
}

static int append_name(struct lookup *at)
{
    size_t length = strlen(at->path);
    if (streq(at->name, ".."))
        *(strrchr(at->path, '/') ?: at->path) = '\0';
    else if (!streq(at->name, ".") && snprintf(at->path + length, PATH_MAX - length, "/%s",
                                               at->name) >= (int)(PATH_MAX - length))
        return fail(ENAMETOOLONG);
    return 0;
}

/* Takes over fd. */
static int move_to(struct walk *walk, int fd)
{
    if (fd < 0)
        return -1;
    close_fd(&walk->at->folder_fd);
    walk->at->folder_fd = fd;
    walk->at->is_in_proc = walk->has_met_proc && is_proc(fd);
    return 0;
}

static int move_to_root(struct walk *walk)
{
    walk->at->path[0] = '\0';
    return move_to(walk, open_root());
}

/* Returns 0 if the name is no link, and 1 if the link's text has taken its place. */
static int follow_link(struct walk *walk)
{
    char text[PATH_MAX];
    ssize_t size = readlinkat(walk->at->folder_fd, walk->at->name, text, sizeof text);
    if (size <= 0)
        return size == 0 || errno == EINVAL || errno == ENOENT ? 0 : -1;
    if (++walk->link_count > LINKS_MAX)
        return fail(ELOOP);
    size_t rest_size = strlen(walk->rest) + 1;
    if ((size_t)size + rest_size > sizeof text)
        return fail(ENAMETOOLONG);
    memmove(walk->text + size, walk->rest, rest_size);
    walk->rest = memcpy(walk->text, text, (size_t)size);
    return text[0] == '/' && move_to_root(walk) < 0 ? -1 : 1;
}

/* Linux's rule for a folder such as /tmp, where one account could set a trap for another. */
static bool is_strangers_link(const struct lookup *at)
{
    const mode_t shared = S_ISVTX | S_IWOTH;
    struct stat link, folder;
    return fstatat(at->folder_fd, at->name, &link, AT_SYMLINK_NOFOLLOW) == 0 &&
           S_ISLNK(link.st_mode) && link.st_uid != (uid_t)setfsuid((uid_t)-1) &&
           fstat(at->folder_fd, &folder) == 0 && (folder.st_mode & shared) == shared &&
           folder.st_uid != link.st_uid;
}

static int enter_folder(struct walk *walk)
{
    struct lookup *at = walk->at;
    if (streq(at->name, "..") && may_be_set_root(at->folder_fd))
        return move_to_root(walk);
    int fd = openat(at->folder_fd, at->name, FOLDER_FLAGS);
    if (fd < 0 && errno == ENOENT && walk->flags & LOOKUP_MAKE_FOLDERS &&
        (mkdirat(at->folder_fd, at->name, 0755) == 0 || errno == EEXIST))
        fd = openat(at->folder_fd, at->name, FOLDER_FLAGS);
    if (fd < 0 && errno == ENOTDIR) {
        int result = follow_link(walk);
        return result == 0 ? fail(ENOTDIR) : MIN(result, 0);
    }
    walk->has_met_proc |= streq(at->name, "proc");
    return move_to(walk, fd) < 0 ? -1 : append_name(at);
}

/* Returns 1 if there is more to walk, and 0 at the end. */
static int take_step(struct walk *walk)
{
    struct lookup *at = walk->at;
    walk->rest += strspn(walk->rest, "/");
    size_t size = strcspn(walk->rest, "/");
    if (size > NAME_MAX)
        return fail(ENAMETOOLONG);
    snprintf(at->name, sizeof at->name, "%.*s", (int)MAX(size, 1), size ? walk->rest : ".");
    walk->rest += size;
    if (is_callers_own(walk))
        return fail(EACCES);
    if (*walk->rest || streq(at->name, ".."))
        return enter_folder(walk) < 0 ? -1 : 1;
    if (!(walk->flags & LOOKUP_FOLLOW))
        return 0;
    return is_strangers_link(at) ? fail(EACCES) : follow_link(walk);
}

int lookup_path_from(int start_fd, const char *path, unsigned flags, struct lookup *out)
{
    struct walk walk = { .at = out, .flags = flags };
    walk.rest = walk.text;
    if (snprintf(walk.text, sizeof walk.text, "%s", path) >= (int)sizeof walk.text)
        return fail(ENAMETOOLONG);
    out->path[0] = '\0';
    int fd = start_fd == AT_FDCWD ? open_root() : openat(start_fd, ".", FOLDER_FLAGS);
    int result = move_to(&walk, fd) < 0 ? -1 : 1;
    while (result > 0)
        result = take_step(&walk);
    if (result < 0 || append_name(out) < 0) {
        lookup_done(out);
        return -1;
    }
    if (!out->path[0])
        memcpy(out->path, "/", sizeof "/");
    return 0;
}

int lookup_path(const char *path, unsigned flags, struct lookup *out)
{
    return lookup_path_from(AT_FDCWD, path, flags, out);
}

int lookup_open_path(const char *path)
{
    AUTO_LOOKUP struct lookup found = LOOKUP_EMPTY;
    return lookup_path(path, 0, &found) < 0
               ? -1
               : openat(found.folder_fd, found.name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
}

int lookup_status(const char *path, unsigned flags, struct lookup *out, struct stat *status)
{
    return lookup_path(path, flags, out) < 0
               ? -1
               : fstatat(out->folder_fd, out->name, status, AT_SYMLINK_NOFOLLOW);
}

int lookup_open_folder(int folder_fd, const char *name)
{
    AUTO_CLOSE int fd = openat(folder_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return fd >= 0 && is_proc(fd) ? fail(EACCES) : take_fd(&fd);
}

void lookup_done(struct lookup *lookup)
{
    close_fd(&lookup->folder_fd);
}

struct short_path lookup_short_path(int folder_fd, const char *name)
{
    struct short_path path;
    snprintf(path.text, sizeof path.text, "%s/%s", fd_path(folder_fd).text, name);
    return path;
}
