#include "sandbox/confine/volume_roots.h"

#include "common/protocol.h"
#include "sandbox/confine/disk.h"
#include "sandbox/confine/mounts.h"

#include <fcntl.h>
#include <sys/stat.h>

/* These mirror the process's mounts, of which there is only one set. */
static struct volume_root {
    int fd;
    dev_t device;
} roots[VOLUME_MOUNTS_MAX];
static size_t root_count;

/* One volume may be mounted at several paths. */
static bool take_mount(const struct volume_plan *plan, struct packet *answer)
{
    for (size_t i = 0; i < plan->count && answer->fd_count == 1; i++) {
        const uint64_t *id = &plan->mounts[i].disk_id;
        if (roots[i].fd < 0 && answer->size == sizeof *id &&
            memcmp(answer->payload, id, sizeof *id) == 0) {
            roots[i].fd = take_fd(&answer->fds[0]);
            return true;
        }
    }
    return false;
}

int volume_roots_receive(int keeper_fd, const struct volume_plan *plan, struct packet *other,
                         struct error *err)
{
    for (root_count = 0; root_count < plan->count; root_count++)
        roots[root_count].fd = -1;
    for (size_t i = 0; i <= plan->count; i++) {
        AUTO_PACKET struct packet answer = { 0 };
        if (packet_receive(keeper_fd, DISK_FD_COUNT, &answer) < 0)
            return error_errno(err, "wait for the keeper to mount the disk");
        if (answer.type == MESSAGE_FAILED)
            return error_from_wire(err, answer.payload, answer.size);
        if (answer.type == MESSAGE_VOLUME_MOUNT ? !take_mount(plan, &answer) : other->type != 0)
            return error_set(err, EPROTO, "the keeper sent a mount that was not asked for");
        if (answer.type != MESSAGE_VOLUME_MOUNT) {
            *other = answer;
            answer.fd_count = 0;
        }
    }
    return 0;
}

int volume_roots_attach(const struct mount_point *points, struct error *err)
{
    for (size_t i = 0; i < root_count; i++) {
        struct stat status;
        AUTO_CLOSE int tree = take_fd(&roots[i].fd);
        if (mounts_attach(tree, points[i].path, err) < 0)
            return error_result(err);
        roots[i].fd = openat(tree, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (roots[i].fd < 0 || fstat(roots[i].fd, &status) < 0)
            return error_errno(err, "open the volume at %s", points[i].path);
        roots[i].device = status.st_dev;
    }
    return 0;
}

size_t volume_roots_count(void)
{
    return root_count;
}

int volume_roots_get(size_t index)
{
    return roots[index].fd;
}

bool volume_roots_have_device(dev_t device)
{
    for (size_t i = 0; i < root_count; i++)
        if (roots[i].device == device)
            return true;
    return false;
}
