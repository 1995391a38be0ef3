#include "sandbox/confine/mount_points.h"

#include "sandbox/confine/mounts.h"
#include "sandbox/confine/share.h"
#include "sandbox/files/paths.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/syscall.h>

#define LINKS_MAX 40

struct walk {
    char path[PATH_MAX]; /* so far: it has no links, and is empty for the root */
    char text[PATH_MAX];
    const char *rest; /* of the text */
    unsigned link_count;
};

static void go_up(struct walk *walk)
{
    *(strrchr(walk->path, '/') ?: walk->path) = '\0';
}

static bool follow_link(struct walk *walk, int link_fd)
{
    char text[PATH_MAX];
    ssize_t size = readlinkat(link_fd, "", text, sizeof text);
    size_t rest_size = strlen(walk->rest) + 1;
    if (size <= 0 || (size_t)size + rest_size > sizeof text || ++walk->link_count > LINKS_MAX)
        return false;
    memmove(walk->text + size, walk->rest, rest_size);
    walk->rest = memcpy(walk->text, text, (size_t)size);
    if (text[0] == '/')
        walk->path[0] = '\0';
    else
        go_up(walk);
    return true;
}

/* What is missing will be made. It enters no mount, as the links in /proc are not the disk's. */
static bool enter(struct walk *walk, const char *name, int size)
{
    size_t length = strlen(walk->path), room = sizeof walk->path - length;
    if (snprintf(walk->path + length, room, "/%.*s", size, name) >= (int)room)
        return false;
    struct open_how how = { .flags = O_PATH | O_NOFOLLOW | O_CLOEXEC,
                            .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV };
    struct stat status;
    AUTO_CLOSE int fd = (int)syscall(SYS_openat2, AT_FDCWD, walk->path + 1, &how, sizeof how);
    if (fd < 0 || fstat(fd, &status) < 0)
        return errno == ENOENT;
    return !S_ISLNK(status.st_mode) || follow_link(walk, fd);
}

static bool resolve(struct mount_point *point)
{
    struct walk walk = { .rest = point->asked };
    while (*(walk.rest += strspn(walk.rest, "/"))) {
        const char *name = walk.rest;
        size_t size = strcspn(name, "/");
        walk.rest += size;
        if (size == 2 && strncmp(name, "..", size) == 0)
            go_up(&walk);
        else if (!(size == 1 && *name == '.') && !enter(&walk, name, (int)size))
            return false;
    }
    return snprintf(point->path, sizeof point->path, "%s", *walk.path ? walk.path : "/") <
           (int)sizeof point->path;
}

/* Any of the others may yet have to go where it was asked for. */
static bool is_allowed(const struct mount_points *points, const struct mount_point *point)
{
    static const struct share_list none;
    for (const struct mount_point *other = points->items; other < points->items + points->count;
         other++)
        if (other != point && (paths_overlap(point->path, other->asked) ||
                               (other < point && paths_overlap(point->path, other->path))))
            return false;
    return share_list_check_path(&none, point->path, &(struct error){ 0 }) == 0;
}

void mount_points_find(const struct sandbox_spec *spec, struct mount_points *out)
{
    out->count = 0;
    for (size_t i = 0; i < spec->share_count; i++)
        out->items[out->count++] = (struct mount_point){ .asked = spec->share_paths[i] };
    for (size_t i = 0; i < spec->volumes.count; i++)
        out->items[out->count++] = (struct mount_point){ .asked = spec->volumes.mounts[i].path };

    for (size_t next = 0; next < out->count;) {
        struct mount_point *point = &out->items[next++];
        if (point->is_literal || (resolve(point) && is_allowed(out, point)))
            continue;
        point->is_literal = true;
        snprintf(point->path, sizeof point->path, "%s", point->asked);
        mounts_move_link_aside(point->path);
        next = 0; /* an earlier path may have gone by that link */
    }
}
