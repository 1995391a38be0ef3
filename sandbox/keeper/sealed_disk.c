#include "sandbox/keeper/sealed_disk.h"

#include "common/protocol.h"
#include "sandbox/keeper/disk_file.h"
#include "sandbox/keeper/new_mount.h"
#include "sandbox/keeper/shared_disk.h"

#include <fcntl.h>
#include <sys/stat.h>

/* A read-only device could not replay the journal, or free the files that were open at the end. */
static int settle(int file_fd, struct error *err)
{
    AUTO_CLOSE int device = disk_file_attach(file_fd, err);
    AUTO_CLOSE int mount = device < 0 ? -1 : mount_new_disk(device, true, err);
    return mount < 0 ? error_result(err) : 0;
}

static int seal(int disks_fd, int file_fd, int answer_fd, struct error *err)
{
    const struct keeper_mount existing = { .kind = MOUNT_EXISTING };
    if (disk_file_prepare(disks_fd, file_fd, &existing, answer_fd, err) < 0 ||
        settle(file_fd, err) < 0)
        return error_result(err);
    if (fchmod(file_fd, S_IRUSR) < 0 || fsync(file_fd) < 0 || fsync(disks_fd) < 0)
        return error_errno(err, "seal the disk");
    return 0;
}

void sealed_disk_make(int disks_fd, int file_fd, int answer_fd)
{
    struct error err;
    int result = seal(disks_fd, file_fd, answer_fd, &err);
    close(file_fd); /* and its lock, for which the layer's first user would wait */
    if (result < 0)
        packet_send_error(answer_fd, &err);
    else
        packet_send(answer_fd, MESSAGE_READY, NULL, 0, NULL, 0);
}

int sealed_disk_mount(int disks_fd, uint64_t id, int answer_fd, struct error *err)
{
    char name[DISK_NAME_BYTES];
    AUTO_CLOSE int fd = disk_file_open_named(disks_fd, disk_name(id, name), O_RDONLY, err);
    if (fd < 0)
        return fd;
    if (!disk_file_is_sealed(fd))
        return error_set(err, EPERM, "data/disks/%s is a layer, and must have the mode 0400", name);
    return shared_disk_mount(fd, false, answer_fd, err);
}
