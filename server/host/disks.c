#include "server/host/disks.h"

#include "server/base/log.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/queue.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define FLUSH_TIMEOUT_MS 60000
#define VOLUME_INODES_PER_MB UINT64_C(100)

struct waiting_request {
    struct keeper_request request;
    int answer_fd; /* -1 for a removal */
    STAILQ_ENTRY(waiting_request) link;
};

struct disks {
    struct ev_loop *loop;
    const struct host *host;
    /* What the keeper's socket has no room for yet: at most a mount and a removal for each disk. */
    STAILQ_HEAD(, waiting_request) queue;
    ev_io room;
};

/* False if it must be tried again. If the keeper has gone, init hears that from its socket. */
static bool send_request(const struct disks *disks, const struct waiting_request *waiting)
{
    bool mounts = !keeper_takes_only_id(waiting->request.type);
    uint32_t type = waiting->request.type;
    const struct keeper_mount *mount = &waiting->request.mount;
    struct iovec parts[] = { { &type, sizeof type },
                             { (void *)mount, mounts ? sizeof *mount : sizeof mount->disk.id } };
    return send_with_fds(disks->host->keeper.fd, parts, ARRAY_SIZE(parts), &waiting->answer_fd,
                         waiting->answer_fd >= 0, MSG_DONTWAIT) >= 0 ||
           (errno != EAGAIN && errno != ENOBUFS && errno != ENOMEM);
}

static void drop_first(struct disks *disks)
{
    struct waiting_request *first = STAILQ_FIRST(&disks->queue);
    STAILQ_REMOVE_HEAD(&disks->queue, link);
    close_fd(&first->answer_fd);
    free(first);
}

static void send_queue(struct disks *disks)
{
    while (!STAILQ_EMPTY(&disks->queue) && send_request(disks, STAILQ_FIRST(&disks->queue)))
        drop_first(disks);
    if (STAILQ_EMPTY(&disks->queue))
        ev_io_stop(disks->loop, &disks->room);
    else
        ev_io_start(disks->loop, &disks->room);
}

static void on_room(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    send_queue(watcher->data);
}

/* Takes the descriptor. */
static bool ask(struct disks *disks, struct keeper_request request, int answer_fd)
{
    struct waiting_request *waiting = malloc(sizeof *waiting);
    if (!waiting) {
        close_fd(&answer_fd);
        return false;
    }
    *waiting = (struct waiting_request){ .request = request, .answer_fd = answer_fd };
    STAILQ_INSERT_TAIL(&disks->queue, waiting, link);
    send_queue(disks);
    return true;
}

static bool ask_for_volumes(struct disks *disks, const struct volume_plan *volumes, uint32_t slot,
                            int answer_fd)
{
    for (size_t i = 0; volumes && i < volumes->count; i++) {
        const struct keeper_mount mount = { .disk.id = volumes->mounts[i].disk_id,
                                            .kind = MOUNT_EXISTING,
                                            .slot = slot };
        int fd = fcntl(answer_fd, F_DUPFD_CLOEXEC, 0);
        if (fd < 0 || !ask(disks, (struct keeper_request){ KEEPER_MOUNT_VOLUME, mount }, fd))
            return false;
    }
    return true;
}

/* Returns the socket on which the keeper answers, also for any volumes. */
static int ask_for_answer(struct disks *disks, struct keeper_request request,
                          const struct volume_plan *volumes, struct error *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(err, "create a socket for the sandbox's disk");
    AUTO_CLOSE int ours = pair[0];
    AUTO_CLOSE int theirs = pair[1];
    if (!ask_for_volumes(disks, volumes, request.mount.slot, theirs) ||
        !ask(disks, request, take_fd(&theirs)))
        return error_set(err, ENOMEM, "no memory to ask for a disk");
    return take_fd(&ours);
}

struct disks *disks_new(struct ev_loop *loop, const struct host *host)
{
    struct disks *disks = malloc(sizeof *disks);
    if (!disks)
        return NULL;
    *disks = (struct disks){ .loop = loop, .host = host };
    STAILQ_INIT(&disks->queue);
    ev_io_init(&disks->room, on_room, host->keeper.fd, EV_WRITE);
    disks->room.data = disks;
    return disks;
}

void disks_free(struct disks *disks)
{
    if (!disks)
        return;
    struct pollfd room = { .fd = disks->host->keeper.fd, .events = POLLOUT };
    while (!STAILQ_EMPTY(&disks->queue) && poll(&room, 1, FLUSH_TIMEOUT_MS) > 0)
        send_queue(disks);
    while (!STAILQ_EMPTY(&disks->queue))
        drop_first(disks);
    ev_io_stop(disks->loop, &disks->room);
    free(disks);
}

static int name_if_new(struct disk *disk, struct error *err)
{
    while (disk->id == 0)
        if (getrandom(&disk->id, sizeof disk->id, 0) < 0)
            return error_errno(err, "name a disk");
    return 0;
}

int disks_mount(struct disks *disks, struct disk_request *request,
                const struct sandbox_limits *limits, uint32_t slot, struct error *err)
{
    struct keeper_mount mount = { .disk = request->disk,
                                  .kind = !request->disk.id       ? MOUNT_BLANK
                                          : request->sheds_system ? MOUNT_SHEDDING
                                                                  : MOUNT_EXISTING,
                                  .slot = slot,
                                  .disk_mb = limits->disk_mb,
                                  .max_inodes = limits->max_inodes,
                                  .stack = request->stack };
    if (name_if_new(&mount.disk, err) < 0)
        return error_result(err);
    int fd = ask_for_answer(disks, (struct keeper_request){ KEEPER_MOUNT_DISK, mount },
                            &request->volumes, err);
    if (fd >= 0)
        request->disk.id = mount.disk.id;
    return fd;
}

int disks_seal(struct disks *disks, uint64_t id, struct error *err)
{
    return ask_for_answer(disks, (struct keeper_request){ KEEPER_SEAL_DISK, { .disk.id = id } },
                          NULL, err);
}

int disks_make_volume(struct disks *disks, uint32_t size_mb, uint64_t *id, struct error *err)
{
    struct keeper_mount mount = {
        .kind = MOUNT_BLANK,
        .disk_mb = size_mb,
        .max_inodes = (uint32_t)MIN(size_mb * VOLUME_INODES_PER_MB, DISK_MAX_INODES),
    };
    if (name_if_new(&mount.disk, err) < 0)
        return error_result(err);
    *id = mount.disk.id;
    return ask_for_answer(disks, (struct keeper_request){ KEEPER_MAKE_VOLUME, mount }, NULL, err);
}

void disks_remove(struct disks *disks, uint64_t id)
{
    if (id && !ask(disks, (struct keeper_request){ KEEPER_REMOVE_DISK, { .disk.id = id } }, -1))
        log_warning("a disk stays until the next start: there was no memory to remove it");
}

int disks_measure(const struct disks *disks, uint64_t id, uint64_t *bytes, struct error *err)
{
    char name[DISK_NAME_BYTES];
    struct stat status;
    if (fstatat(disks->host->disks_fd, disk_name(id, name), &status, AT_SYMLINK_NOFOLLOW) < 0)
        return error_errno(err, "find " STATE_DISKS_PATH "/%s", name);
    *bytes = (uint64_t)status.st_blocks * S_BLKSIZE;
    return 0;
}

struct disk_stamp disks_stamp(const struct disks *disks, uint64_t id)
{
    char name[DISK_NAME_BYTES];
    struct stat status;
    if (fstatat(disks->host->disks_fd, disk_name(id, name), &status, AT_SYMLINK_NOFOLLOW) < 0)
        return (struct disk_stamp){ 0 };
    return (struct disk_stamp){ status.st_blocks, status.st_mtim };
}

bool disks_was_written(const struct disks *disks, uint64_t id, struct disk_stamp since)
{
    struct disk_stamp now = disks_stamp(disks, id);
    return now.block_count != since.block_count ||
           now.written_at.tv_sec != since.written_at.tv_sec ||
           now.written_at.tv_nsec != since.written_at.tv_nsec;
}
