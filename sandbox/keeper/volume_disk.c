#include "sandbox/keeper/volume_disk.h"

#include "common/protocol.h"
#include "sandbox/confine/id_mapping.h"
#include "sandbox/confine/mounts.h"
#include "sandbox/keeper/disk_file.h"
#include "sandbox/keeper/new_mount.h"
#include "sandbox/keeper/shared_disk.h"

#include <fcntl.h>
#include <sys/stat.h>

static int make(int disks_fd, const struct keeper_mount *mount, int file_fd, int answer_fd,
                struct error *err)
{
    if (disk_file_prepare(disks_fd, file_fd, mount, answer_fd, err) < 0)
        return error_result(err);
    AUTO_CLOSE int tree = shared_disk_mount(file_fd, true, answer_fd, err);
    if (tree < 0)
        return tree;
    /* It is the user's and empty, and every account may add to it. */
    AUTO_CLOSE int top = openat(tree, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (top < 0 || unlinkat(top, "lost+found", AT_REMOVEDIR) < 0 ||
        fchown(top, SANDBOX_UID, SANDBOX_UID) < 0 || fchmod(top, 0777) < 0)
        return error_errno(err, "lay out the volume");
    if (syncfs(top) < 0 || fsync(file_fd) < 0 || fsync(disks_fd) < 0)
        return error_errno(err, "write the volume");
    return 0;
}

void volume_disk_make(const struct keeper_setup *setup, const struct keeper_mount *mount,
                      int file_fd, int answer_fd)
{
    struct error err;
    if (make(setup->disks_fd, mount, file_fd, answer_fd, &err) < 0)
        packet_send_error(answer_fd, &err);
    else
        packet_send(answer_fd, MESSAGE_READY, NULL, 0, NULL, 0);
}

static int mount_mapped(const struct identity *identity, uint32_t slot, int file_fd, int answer_fd,
                        struct error *err)
{
    if (disk_file_is_sealed(file_fd))
        return error_set(err, EROFS, "its disk has been sealed as a layer");
    const struct id_shift shift = { 0, identity->first_uid + identity_slot_offset(identity, slot),
                                    SANDBOX_ID_COUNT };
    AUTO_CLOSE int mapping = id_mapping_open(shift, shift, err);
    AUTO_CLOSE int tree = mapping < 0 ? -1 : shared_disk_mount(file_fd, true, answer_fd, err);
    if (tree < 0)
        return error_result(err);
    struct mount_attr attr = { .attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (unsigned)mapping };
    if (mount_setattr(tree, "", AT_EMPTY_PATH, &attr, sizeof attr) < 0)
        return error_errno(err, "id-map the volume");
    return take_fd(&tree);
}

void volume_disk_serve(const struct keeper_setup *setup, const struct keeper_mount *mount,
                       int file_fd, int answer_fd)
{
    struct error err;
    AUTO_CLOSE int tree = mount_mapped(&setup->identity, mount->slot, file_fd, answer_fd, &err);
    if (tree < 0)
        packet_send_error(answer_fd, error_prefix(&err, "mount a volume"));
    else
        packet_send(answer_fd, MESSAGE_VOLUME_MOUNT, &mount->disk.id, sizeof mount->disk.id, &tree,
                    1);
}
