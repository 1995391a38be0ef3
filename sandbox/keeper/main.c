/*
 * hutch-keeper: the one process that stays root. It mounts and removes sandboxes' disks, and
 * publishes the env file. When hutchd ends, even by SIGKILL, it withdraws that file and removes the
 * cgroups. In the reduced mode it has no disks, and runs as the server's account.
 *
 * It reads nothing from a client or a sandbox, and from hutchd only what requests.h lists. It keeps
 * no state about a disk: a mount ends with its sandbox, and a loop device with its mount.
 */
#include "common/io.h"
#include "common/protocol.h"
#include "sandbox/confine/privilege.h"
#include "sandbox/keeper/disk_file.h"
#include "sandbox/keeper/overlay.h"
#include "sandbox/keeper/sealed_disk.h"
#include "sandbox/keeper/volume_disk.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define WORKERS_MAX 16
#define REAP_PAUSE_MS 100
#define QUICK_REMOVAL_MAX_BYTES (16 * MIB)
/* Overlayfs also uses its maker's capabilities, for what a sandbox has been found to be allowed. */
#define DISK_CAPABILITIES                                                                          \
    (1U << CAP_SYS_ADMIN | 1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_DAC_READ_SEARCH |  \
     1U << CAP_FOWNER | 1U << CAP_FSETID | 1U << CAP_MKNOD | 1U << CAP_SETFCAP |                   \
     1U << CAP_SETUID | 1U << CAP_SETGID | 1U << CAP_SETPCAP)

struct keeper {
    struct keeper_setup setup;
    bool has_published;
    unsigned worker_count;
};

/* The env file and the cgroups are in folders that the server's account may not change. */
static int shed_privilege(const struct keeper_setup *setup, struct error *err)
{
    if (setup->disks_fd < 0 && identity_assume(&setup->identity, err) < 0)
        return error_result(err);
    uint32_t capabilities = setup->disks_fd >= 0              ? DISK_CAPABILITIES
                            : setup->identity.started_as_root ? 1U << CAP_DAC_OVERRIDE
                                                              : 0;
    if (privilege_keep_capabilities(capabilities, err) < 0 || privilege_seal(err) < 0)
        return error_result(err);
    /* Only root can trace root, and id_mapping_open must look into a child. */
    return prctl(PR_SET_DUMPABLE, setup->disks_fd >= 0) < 0 ? error_errno(err, "set dumpable") : 0;
}

/* Waits only if there is no room for another. */
static void reap_workers(struct keeper *keeper)
{
    while (keeper->worker_count > 0 &&
           waitpid(-1, NULL, keeper->worker_count < WORKERS_MAX ? WNOHANG : 0) > 0)
        keeper->worker_count--;
}

/* Slow work is done in forks, so that one large disk holds up no other. */
static pid_t fork_worker(struct keeper *keeper)
{
    reap_workers(keeper);
    pid_t pid = fork();
    keeper->worker_count += pid > 0;
    if (pid == 0) {
        dup2(STDOUT_FILENO, KEEPER_CONTROL_FD);
        close_fd(&keeper->setup.state_fd);
    }
    return pid;
}

static int publish_env(struct keeper *keeper, int answer_fd, struct error *err)
{
    int state_fd = keeper->setup.state_fd;
    keeper->has_published = true;
    if (renameat(state_fd, KEEPER_STOPPED_ENV_FILE, state_fd, KEEPER_ENV_FILE) < 0)
        return error_errno(err, "put the env file in place");
    packet_send(answer_fd, MESSAGE_READY, NULL, 0, NULL, 0);
    return 0;
}

/* The file is made before the fork, so that a removal which follows finds it. */
static int mount_disk(struct keeper *keeper, const struct keeper_request *request, int answer_fd,
                      struct error *err)
{
    const struct keeper_mount *mount = &request->mount;
    AUTO_CLOSE int file_fd = disk_file_open(keeper->setup.disks_fd, mount, err);
    if (file_fd < 0)
        return file_fd;
    pid_t pid = fork_worker(keeper);
    if (pid == 0) {
        if (request->type == KEEPER_MAKE_VOLUME)
            volume_disk_make(&keeper->setup, mount, file_fd, answer_fd);
        else if (request->type == KEEPER_MOUNT_VOLUME)
            volume_disk_serve(&keeper->setup, mount, file_fd, answer_fd);
        else
            overlay_serve(&keeper->setup, mount, file_fd, answer_fd);
        _exit(EXIT_SUCCESS);
    }
    return pid < 0 ? error_errno(err, "fork the keeper") : 0;
}

static int seal_disk(struct keeper *keeper, uint64_t id, int answer_fd, struct error *err)
{
    const struct keeper_mount existing = { .disk.id = id, .kind = MOUNT_EXISTING };
    AUTO_CLOSE int file_fd = disk_file_open(keeper->setup.disks_fd, &existing, err);
    if (file_fd < 0)
        return file_fd;
    pid_t pid = fork_worker(keeper);
    if (pid == 0) {
        sealed_disk_make(keeper->setup.disks_fd, file_fd, answer_fd);
        _exit(EXIT_SUCCESS);
    }
    return pid < 0 ? error_errno(err, "fork the keeper") : 0;
}

/* Whoever closes a removed file last waits while its blocks are freed. */
static void remove_disk(struct keeper *keeper, uint64_t id)
{
    char name[DISK_NAME_BYTES];
    struct stat status;
    int disks_fd = keeper->setup.disks_fd;
    AUTO_CLOSE int fd = openat(disks_fd, disk_name(id, name), O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (unlinkat(disks_fd, name, 0) == 0 && fstat(fd, &status) == 0 &&
        (uint64_t)status.st_blocks > QUICK_REMOVAL_MAX_BYTES / S_BLKSIZE &&
        fork_worker(keeper) == 0) {
        usleep(10000); /* until the keeper has closed its own copy */
        _exit(EXIT_SUCCESS);
    }
}

/* False when hutchd has gone, or has asked for what it never would. */
static bool serve_request(struct keeper *keeper)
{
    AUTO_PACKET struct packet packet = { 0 };
    struct keeper_request request;
    while (keeper->worker_count > 0 &&
           wait_readable(KEEPER_CONTROL_FD, REAP_PAUSE_MS) == -ETIMEDOUT)
        reap_workers(keeper);
    int result = packet_receive(KEEPER_CONTROL_FD, 1, &packet);
    if (result == -ENOMEM) { /* the request stays queued, and the end of hutchd is still seen */
        usleep(REAP_PAUSE_MS * 1000);
        return true;
    }
    if (result < 0 || !keeper_read_request(&keeper->setup, &packet, &request) ||
        (request.type == KEEPER_PUBLISH_ENV && keeper->has_published))
        return false;
    struct error err;
    if (request.type == KEEPER_REMOVE_DISK)
        remove_disk(keeper, request.mount.disk.id);
    else if ((request.type == KEEPER_PUBLISH_ENV ? publish_env(keeper, packet.fds[0], &err)
              : request.type == KEEPER_SEAL_DISK
                  ? seal_disk(keeper, request.mount.disk.id, packet.fds[0], &err)
                  : mount_disk(keeper, &request, packet.fds[0], &err)) < 0)
        packet_send_error(packet.fds[0], &err);
    return true;
}

/* Blanks are made again at each start, so that none is left over from other settings. */
static void tidy_disks(const struct keeper_setup *setup)
{
    uint64_t id;
    AUTO_CLOSEDIR DIR *folder = open_directory_at(setup->disks_fd, ".");
    for (const struct dirent *entry; (entry = next_in_directory(folder));)
        if (skip_prefix(entry->d_name, DISK_BLANK_PREFIX) ||
            (*setup->temporary_disks_dir && disk_parse_name(entry->d_name, &id)))
            unlinkat(setup->disks_fd, entry->d_name, 0);
    if (*setup->temporary_disks_dir)
        rmdir(setup->temporary_disks_dir);
}

static int start(struct keeper *keeper, struct error *err)
{
    AUTO_PACKET struct packet packet = { 0 };
    if (packet_receive(KEEPER_CONTROL_FD, 0, &packet) < 0 || packet.size != sizeof keeper->setup)
        return error_set(err, EPROTO, "the keeper and the server come from different builds");
    memcpy(&keeper->setup, packet.payload, sizeof keeper->setup);
    umask(022);
    return chdir("/") < 0 ? error_errno(err, "change to /") : shed_privilege(&keeper->setup, err);
}

int main(void)
{
    struct keeper keeper = { 0 };
    struct error err;
    if (start(&keeper, &err) < 0) {
        if (packet_send_error(KEEPER_CONTROL_FD, &err) < 0)
            fputs("hutch-keeper: this program is started by hutchd\n", stderr);
        _exit(EXIT_FAILURE);
    }
    packet_send(KEEPER_CONTROL_FD, MESSAGE_READY, NULL, 0, NULL, 0);
    while (serve_request(&keeper)) {
    }

    int state_fd = keeper.setup.state_fd;
    if (keeper.has_published)
        renameat(state_fd, KEEPER_ENV_FILE, state_fd, KEEPER_STOPPED_ENV_FILE);
    cgroup_tree_remove(&keeper.setup.cgroups);
    while (wait(NULL) > 0) {
    }
    tidy_disks(&keeper.setup);
    _exit(EXIT_SUCCESS); /* LeakSanitizer cannot trace a sealed process */
}
