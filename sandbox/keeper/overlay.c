#include "sandbox/keeper/overlay.h"

#include "common/protocol.h"
#include "sandbox/confine/id_mapping.h"
#include "sandbox/confine/mounts.h"
#include "sandbox/keeper/disk_file.h"
#include "sandbox/keeper/layers.h"
#include "sandbox/keeper/new_mount.h"

#include <fcntl.h>
#include <linux/securebits.h>
#include <sched.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/stat.h>

static int mount_disk(int file_fd, struct error *err)
{
    AUTO_CLOSE int device = disk_file_attach(file_fd, err);
    return device < 0 ? device : mount_new_disk(device, true, err);
}

static int open_roots_folder(int parent, const char *name)
{
    struct stat status;
    AUTO_CLOSE int fd = openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        return -1;
    errno = EPERM;
    return status.st_uid == 0 && !(status.st_mode & S_IWOTH) ? take_fd(&fd) : -1;
}

/* The working directory is the one thing that follows a process into a new mount namespace. */
static int enter_image(const struct keeper_setup *setup, struct image_digest digest,
                       struct error *err)
{
    char name[IMAGE_NAME_BYTES];
    image_name(digest, name);
    AUTO_CLOSE int image = -1;
    for (size_t i = 0; i < KEEPER_IMAGE_FOLDER_COUNT && image < 0; i++)
        image = open_roots_folder(setup->image_folder_fds[i], name);
    if (image < 0)
        return error_set(err, ENOENT, "the image %s is missing, or was not built by root", name);
    AUTO_CLOSE int root = open_roots_folder(image, IMAGE_ROOT_DIR);
    if (root < 0 || fchdir(root) < 0 || unshare(CLONE_NEWNS) < 0 ||
        mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return error_errno(err, "enter the image %s", name);
    return 0;
}

static int set_attributes(int tree, uint64_t attributes, int mapping)
{
    struct mount_attr attr = { .attr_set = attributes, .userns_fd = (unsigned)mapping };
    return mount_setattr(tree, "", AT_EMPTY_PATH, &attr, sizeof attr);
}

/* Before Linux 6.15 a layer must be attached somewhere in the namespace. */
static int map_layer(int tree, uint64_t attributes, int mapping)
{
    if (tree < 0 || set_attributes(tree, attributes | MOUNT_ATTR_IDMAP, mapping) < 0)
        return -1;
    return move_mount(tree, "", AT_FDCWD, ".", MOVE_MOUNT_F_EMPTY_PATH);
}

/*
 * Whoever holds a detached mount can make it writable again. So this returns only a folder in one,
 * which goes on working once the mount's own descriptor is closed, but can no longer be changed.
 */
static int open_read_only(int tree, const char *path, struct error *err)
{
    AUTO_CLOSE int fd = open_tree(tree, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);
    int folder = fd < 0 || set_attributes(fd, MOUNT_READ_ONLY | MOUNT_ATTR_NOEXEC, 0) < 0
                     ? -1
                     : openat(fd, ".", O_PATH | O_CLOEXEC);
    return folder < 0 ? error_errno(err, "make a read-only view of a layer") : folder;
}

static int mount_overlay(int image, int disk, uid_t root_id, struct error *err)
{
    char lower[FD_PATH_BYTES], upper[FD_PATH_BYTES], work[FD_PATH_BYTES];
    const struct mount_option options[] = {
        { "source", "disk" },
        { "lowerdir", mount_path_of(image, "", lower) },
        { "upperdir", mount_path_of(disk, "/" LAYER_UPPER, upper) },
        { "workdir", mount_path_of(disk, "/" LAYER_WORK, work) },
        { "redirect_dir", "on" }, /* so that the image's folders can be renamed */
        { "metacopy", "off" },
        { "index", "off" },
        { "xino", "on" }, /* so that all files are on one device, as du and find expect */
        { 0 },
    };
    /* The overlay works with its maker's ids, which the layers must be able to store. */
    if (prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) < 0)
        return error_errno(err, "keep the keeper's capabilities");
    setfsgid(root_id);
    setfsuid(root_id);
    return mount_new("overlay", options, err);
}

static int assemble(const struct keeper_setup *setup, const struct keeper_mount *mount, int file_fd,
                    int fds[DISK_FD_COUNT], struct error *err)
{
    uid_t root_id = setup->identity.first_uid + identity_slot_offset(&setup->identity, mount->slot);
    const struct id_shift shift = { 0, root_id, SANDBOX_ID_COUNT };
    int mapping = id_mapping_open(shift, shift, err);
    if (mapping < 0 || enter_image(setup, mount->disk.image, err) < 0)
        return error_result(err);
    int disk = mount_disk(file_fd, err);
    if (disk < 0 || layers_prepare(disk, mount, err) < 0)
        return error_result(err);

    int image = open_tree(AT_FDCWD, ".", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (map_layer(image, MOUNT_READ_ONLY, mapping) < 0)
        return error_errno(err, "id-map the image (needs ext4, XFS or Btrfs)");
    if (map_layer(disk, MOUNT_WRITABLE, mapping) < 0)
        return error_errno(err, "id-map the sandbox's disk");
    if ((fds[DISK_FD_CHANGES] = open_read_only(disk, LAYER_UPPER, err)) < 0 ||
        (fds[DISK_FD_IMAGE] = open_read_only(image, "", err)) < 0 ||
        (fds[DISK_FD_ROOT] = mount_overlay(image, disk, root_id, err)) < 0)
        return error_result(err);
    return 0;
}

void overlay_serve(const struct keeper_setup *setup, const struct keeper_mount *mount, int file_fd,
                   int answer_fd)
{
    struct error err;
    int fds[DISK_FD_COUNT];
    if (disk_file_prepare(setup->disks_fd, file_fd, mount, answer_fd, &err) < 0 ||
        assemble(setup, mount, file_fd, fds, &err) < 0) {
        packet_send_error(answer_fd, &err);
        return;
    }
    packet_send(answer_fd, MESSAGE_READY, NULL, 0, fds, DISK_FD_COUNT);
    /* A sync inside the sandbox reaches the file's contents, but not its name. */
    if (mount->kind == MOUNT_BLANK)
        fsync(setup->disks_fd);
}
