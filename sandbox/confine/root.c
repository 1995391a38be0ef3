#include "sandbox/confine/root.h"

#include "common/io.h"
#include "common/packet.h"
#include "common/protocol.h"
#include "sandbox/confine/disk.h"
#include "sandbox/confine/mount_points.h"
#include "sandbox/confine/mounts.h"
#include "sandbox/confine/share_mount.h"
#include "sandbox/confine/system.h"
#include "sandbox/confine/view_size.h"
#include "sandbox/confine/volume_roots.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#define BOOT_ID "boot_id"
#define RANDOM_DIR "/proc/sys/kernel/random/"

/* World-readable files of /proc that describe the host or its other users. */
static const char *const hidden_files[] = {
    "/proc/cmdline",     "/proc/keys",      "/proc/key-users",  "/proc/kallsyms",
    "/proc/sched_debug", "/proc/diskstats", "/proc/partitions",
};

/* hutchd's deadline for the start bounds the wait. */
static int enter_disk(const struct sandbox_spec *spec, struct error *err)
{
    AUTO_PACKET struct packet answer = { 0 };
    if (volume_roots_receive(INIT_CHANGES_FD, &spec->volumes, &answer, err) < 0)
        return error_result(err);
    if (answer.type != MESSAGE_READY || answer.fd_count != DISK_FD_COUNT)
        return error_from_wire(err, answer.payload, answer.size);
    int root = answer.fds[DISK_FD_ROOT];
    if (dup3(answer.fds[DISK_FD_CHANGES], INIT_CHANGES_FD, O_CLOEXEC) < 0 ||
        dup3(answer.fds[DISK_FD_IMAGE], INIT_IMAGE_FD, O_CLOEXEC) < 0 ||
        move_mount(root, "", AT_FDCWD, ".", MOVE_MOUNT_F_EMPTY_PATH) < 0 || fchdir(root) < 0)
        return error_errno(err, "enter the sandbox's disk");
    return 0;
}

/* Programs take a lock or a pid file from another boot to be stale. */
static int create_boot_id(int folder_fd, struct error *err)
{
    char id[64];
    if (read_text_at(AT_FDCWD, RANDOM_DIR "uuid", id, sizeof id, err) < 0)
        return error_result(err);
    AUTO_CLOSE int fd = openat(folder_fd, BOOT_ID, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
    if (fd < 0 || write_all(fd, id, strlen(id)) < 0)
        return error_errno(err, "create the sandbox's " BOOT_ID);
    return mounts_bind_at(folder_fd, BOOT_ID, RANDOM_DIR BOOT_ID, MOUNT_READ_ONLY, err);
}

static int hide(const char *path, const char *cover, uint64_t attributes, struct error *err)
{
    if (access(path, F_OK) < 0)
        return errno == ENOENT ? 0 : error_errno(err, "look for %s", path);
    return mounts_bind(cover, path, attributes, err);
}

static int mount_proc(struct size_files *size_files, int size_fd, struct error *err)
{
    AUTO_CLOSE int target = mounts_open_target("/proc", true, err);
    if (target < 0)
        return target;
    if (mount("proc", "proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0)
        return error_errno(err, "mount /proc");
    for (size_t i = 0; i < ARRAY_SIZE(hidden_files); i++)
        if (hide(hidden_files[i], "/dev/null", MOUNT_DEVICE, err) < 0)
            return error_result(err);
    /* It shows the activity of every sandbox's disk. The view's /dev/shm is an empty folder. */
    if (hide("/proc/fs", "/dev/shm", MOUNT_READ_ONLY, err) < 0)
        return error_result(err);
    if (create_boot_id(size_files->folder_fd, err) < 0 ||
        mounts_bind_size_files(size_files, err) < 0 ||
        mounts_bind_at(size_fd, "proc/cpuinfo", "/proc/cpuinfo", MOUNT_READ_ONLY, err) < 0)
        return error_result(err);
    /* Code may have the uid that owns init's files here, oom_score_adj among them. */
    return mounts_bind("proc/1", "/proc/1", MOUNT_READ_ONLY, err);
}

static int mount_dev(struct error *err)
{
    /* /dev/shm is part of the root, so that it shares the one disk quota. */
    AUTO_CLOSE int shm = mounts_open_target("/run/shm", true, err);
    if (shm < 0 || mounts_bind("/dev", "/dev", MOUNT_DEVICE, err) < 0 ||
        mounts_bind_at(shm, "", "/dev/shm", MOUNT_WRITABLE, err) < 0)
        return error_result(err);
    if (mount("devpts", "dev/pts", "devpts", MS_NOSUID | MS_NOEXEC,
              "newinstance,ptmxmode=0666,mode=0620,max=32") < 0)
        return error_errno(err, "mount /dev/pts");
    return 0;
}

static int mount_shares_and_volumes(const struct sandbox_spec *spec, struct error *err)
{
    struct mount_points points;
    mount_points_find(spec, &points);
    if (shares_mount_in_sandbox(spec, points.items, err) < 0)
        return error_result(err);
    return volume_roots_attach(points.items + spec->share_count, err);
}

static int create_trust_folder(int hidden_fd, int *out, struct error *err)
{
    if (mkdirat(hidden_fd, "trust", 0755) < 0 ||
        (*out = openat(hidden_fd, "trust", O_PATH | O_CLOEXEC)) < 0)
        return error_errno(err, "create " SANDBOX_TRUST_DIR);
    return 0;
}

int root_build(const struct sandbox_spec *spec, struct size_files *size_files, int *trust_fd,
               struct error *err)
{
    const struct sandbox_limits *limits = &spec->limits;
    char options[96] = "mode=0755,size=8m";
    if (!limits->has_disk)
        snprintf(options, sizeof options, "mode=0755,size=%um,nr_inodes=%u", limits->disk_mb,
                 limits->max_inodes);
    bool is_smaller = limits->has_disk &&
                      size_cut_to_limits(&size_files->size, limits->memory_mb, limits->millicpus);
    /* Beneath /proc or the disk, where no path leads to these files but their read-only mounts. */
    if (mounts_begin_root(VIEW_SCRATCH_DIR, options, err) < 0 ||
        size_files_create(size_files, "proc", err) < 0 ||
        create_trust_folder(size_files->folder_fd, trust_fd, err) < 0)
        return error_result(err);
    AUTO_CLOSE int size_fd = is_smaller ? view_size_create_smaller(&size_files->size, err)
                                        : open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (size_fd < 0)
        return is_smaller ? size_fd : error_errno(err, "open the view");

    if ((limits->has_disk ? enter_disk(spec, err) : system_lay_out(VIEW_IMAGE_DIR, err)) < 0 ||
        mounts_bind(SANDBOX_HUTCH_DIR, SANDBOX_HUTCH_DIR, MOUNT_READ_ONLY, err) < 0 ||
        (spec->has_foreign_system &&
         mounts_bind(VIEW_IMAGE_DIR, SANDBOX_OWN_SYSTEM_DIR, MOUNT_READ_ONLY, err) < 0) ||
        mounts_bind_at(*trust_fd, "", SANDBOX_TRUST_DIR, MOUNT_READ_ONLY, err) < 0 ||
        mounts_bind_at(size_fd, "sys", "/sys", MOUNT_READ_ONLY, err) < 0 || mount_dev(err) < 0 ||
        mount_proc(size_files, size_fd, err) < 0 || mount_shares_and_volumes(spec, err) < 0)
        return error_result(err);
    return mounts_enter_root(err);
}
