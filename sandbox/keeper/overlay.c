#include "sandbox/keeper/overlay.h"

#include "common/protocol.h"
#include "sandbox/confine/id_mapping.h"
#include "sandbox/confine/mounts.h"
#include "sandbox/keeper/disk_file.h"
#include "sandbox/keeper/layers.h"
#include "sandbox/keeper/new_mount.h"
#include "sandbox/keeper/sealed_disk.h"

#include <fcntl.h>
#include <linux/securebits.h>
#include <sched.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/stat.h>

/* Redirects let lower folders be renamed. With xino all files are on one device, as du expects. */
#define OVERLAY_OPTIONS "redirect_dir=on,metacopy=off,index=off,xino=on"
#define OPTIONS_BYTES (4 * KIB) /* all that mount reads */
/* Any folder that is sure to exist and that the worker has done with, in its own namespace. */
#define OVERLAY_PLACE "/dev"

/* Topmost first. */
struct lowers {
    size_t count;
    int fds[STACK_MAX_LAYERS + 1];
};

_Static_assert((STACK_MAX_LAYERS + 1) * sizeof "/proc/self/fd/2147483647" + 256 < OPTIONS_BYTES,
               "the options must fit");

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
    return root < 0 || fchdir(root) < 0 ? error_errno(err, "enter the image %s", name) : 0;
}

static int enter_namespace(const struct keeper_setup *setup, struct image_digest image,
                           struct error *err)
{
    if (image_is_none(image) && fchdir(setup->disks_fd) < 0)
        return error_errno(err, "enter the disks' folder");
    if (!image_is_none(image) && enter_image(setup, image, err) < 0)
        return error_result(err);
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return error_errno(err, "make a mount namespace");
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

/* The top of a disk is the keeper's, but code made the pulled folder, so it may be a link. */
static int open_layer(int disk, bool is_pulled)
{
    const int flags = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    AUTO_CLOSE int upper = openat(disk, LAYER_UPPER, flags);
    return upper >= 0 && is_pulled ? openat(upper, &SANDBOX_PULLED_DIR[1], flags) : take_fd(&upper);
}

static int add_stack(struct lowers *lowers, int disks_fd, const struct keeper_mount *mount,
                     int mapping, int answer_fd, struct error *err)
{
    const struct stack *stack = &mount->stack;
    for (size_t i = 0; i < stack->count; i++) {
        AUTO_CLOSE int disk = sealed_disk_mount(disks_fd, stack->ids[i], answer_fd, err);
        if (disk < 0)
            return error_wrap(err, "a layer of the sandbox's template");
        bool is_pulled = i + 1 == stack->count && image_is_none(mount->disk.image);
        if (map_layer(disk, MOUNT_READ_ONLY, mapping) < 0 ||
            (lowers->fds[lowers->count++] = open_layer(disk, is_pulled)) < 0)
            return error_errno(err, "open a layer of the sandbox's template");
    }
    return 0;
}

/* The overlay works with its maker's ids, which the layers must be able to store. */
static int act_as(uid_t root_id, struct error *err)
{
    if (prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) < 0)
        return error_errno(err, "keep the keeper's capabilities");
    setfsgid(root_id);
    setfsuid(root_id);
    return 0;
}

/*
 * Without a disk it is read-only. This takes the old call, and so a place to attach the result:
 * before Linux 6.8, fsconfig has only 256 bytes for the list of layers.
 */
static int mount_overlay(const struct lowers *lowers, int disk, struct error *err)
{
    char options[OPTIONS_BYTES], path[FD_PATH_BYTES];
    char *end = stpcpy(options, OVERLAY_OPTIONS ",lowerdir=");
    for (size_t i = 0; i < lowers->count; i++)
        end = stpcpy(stpcpy(end, i ? ":" : ""), mount_path_of(lowers->fds[i], "", path));
    if (disk >= 0) {
        end = stpcpy(stpcpy(end, ",upperdir="), mount_path_of(disk, "/" LAYER_UPPER, path));
        stpcpy(stpcpy(end, ",workdir="), mount_path_of(disk, "/" LAYER_WORK, path));
    }
    if (mount("disk", OVERLAY_PLACE, "overlay", MS_NOSUID | MS_NODEV, options) < 0)
        return error_errno(err, "mount the sandbox's disk (overlay)");
    return 0;
}

/* An overlay numbers its files by their lower layers alone, so both show the same inodes. */
static int open_below(const struct lowers *lowers, struct error *err)
{
    if (lowers->count == 1)
        return open_read_only(lowers->fds[0], "", err);
    if (mount_overlay(lowers, -1, err) < 0)
        return error_result(err);
    return open_read_only(AT_FDCWD, OVERLAY_PLACE, err);
}

static int assemble(const struct keeper_setup *setup, const struct keeper_mount *mount, int file_fd,
                    int answer_fd, int fds[DISK_FD_COUNT], struct error *err)
{
    uid_t root_id = setup->identity.first_uid + identity_slot_offset(&setup->identity, mount->slot);
    const struct id_shift shift = { 0, root_id, SANDBOX_ID_COUNT };
    int mapping = id_mapping_open(shift, shift, err);
    if (mapping < 0 || enter_namespace(setup, mount->disk.image, err) < 0)
        return error_result(err);
    int disk = mount_disk(file_fd, err);
    if (disk < 0 || layers_prepare(disk, mount, err) < 0)
        return error_result(err);

    int image = -1;
    if (!image_is_none(mount->disk.image) &&
        map_layer(image = open_tree(AT_FDCWD, ".", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC),
                  MOUNT_READ_ONLY, mapping) < 0)
        return error_errno(err, "id-map the image (needs ext4, XFS or Btrfs)");
    if (map_layer(disk, MOUNT_WRITABLE, mapping) < 0)
        return error_errno(err, "id-map the sandbox's disk");
    struct lowers lowers = { 0 };
    if (add_stack(&lowers, setup->disks_fd, mount, mapping, answer_fd, err) < 0)
        return error_result(err);
    if (image >= 0)
        lowers.fds[lowers.count++] = image;
    if (act_as(root_id, err) < 0 ||
        (fds[DISK_FD_CHANGES] = open_read_only(disk, LAYER_UPPER, err)) < 0 ||
        (fds[DISK_FD_IMAGE] = open_below(&lowers, err)) < 0 ||
        mount_overlay(&lowers, disk, err) < 0)
        return error_result(err);
    fds[DISK_FD_ROOT] = open_tree(AT_FDCWD, OVERLAY_PLACE, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    return fds[DISK_FD_ROOT] < 0 ? error_errno(err, "detach the sandbox's disk") : 0;
}

void overlay_serve(const struct keeper_setup *setup, const struct keeper_mount *mount, int file_fd,
                   int answer_fd)
{
    struct error err;
    int fds[DISK_FD_COUNT];
    if (disk_file_prepare(setup->disks_fd, file_fd, mount, answer_fd, &err) < 0 ||
        assemble(setup, mount, file_fd, answer_fd, fds, &err) < 0) {
        packet_send_error(answer_fd, &err);
        return;
    }
    packet_send(answer_fd, MESSAGE_READY, NULL, 0, fds, DISK_FD_COUNT);
    /* A sync inside the sandbox reaches the file's contents, but not its name. */
    if (mount->kind == MOUNT_BLANK)
        fsync(setup->disks_fd);
}
