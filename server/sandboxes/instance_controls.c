/* What the server asks of a running instance. instance.c starts, watches and ends it. */
#include "server/sandboxes/instance.h"

#include "common/io.h"
#include "server/base/log.h"
#include "server/sandboxes/live_record.h"

#include <fcntl.h>
#include <sys/socket.h>

int instance_set_frozen(struct instance *instance, bool frozen, struct error *err)
{
    const struct cgroup_tree *cgroups = &instance->supply->host->cgroups;
    if (instance->is_frozen == frozen)
        return 0;
    if (!cgroup_can_freeze(cgroups))
        return error_set(err, ENOSYS, "this host has no cgroup freezer");
    if (!instance->is_braked && cgroup_set_frozen(cgroups, instance->serial, frozen, err) < 0)
        return error_result(err);
    instance->is_frozen = frozen;
    return 0;
}

static int send_to_init(const struct instance *instance, uint32_t type, const int *fds,
                        size_t fd_count, struct error *err)
{
    int result = packet_send(instance->control.fd, type, NULL, 0, fds, fd_count);
    if (result == -EAGAIN)
        return error_set(err, EAGAIN, "the sandbox is too busy to take a request");
    /* If init has just died, the stream's end of file reports it. */
    if (result < 0 && result != -EPIPE && result != -ECONNRESET)
        return error_errno(err, "reach the sandbox");
    return 0;
}

static int give_freezer(struct instance *instance, struct error *err)
{
    int handles[FREEZER_FD_COUNT] = { -1, -1, -1 };
    int result =
        cgroup_open_freezer(&instance->supply->host->cgroups, instance->serial, handles, err);
    if (result == 0)
        result = send_to_init(instance, MESSAGE_FREEZER, handles, FREEZER_FD_COUNT, err);
    for (size_t i = 0; i < FREEZER_FD_COUNT; i++)
        close_fd(&handles[i]);
    instance->has_given_freezer = result == 0;
    instance->has_freezer |= result == 0;
    return result;
}

int instance_connect_for_archive(const struct instance *instance, struct archive_sockets *out,
                                 struct error *err)
{
    int stream[2] = { -1, -1 }, data[2] = { -1, -1 };
    int result =
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, stream) < 0 || bulk_socket_pair(data) < 0
            ? error_errno(err, "create a socket to the sandbox")
            : send_to_init(instance, MESSAGE_OPEN_STREAM, (int[]){ stream[1], data[1] }, 2, err);
    AUTO_ARCHIVE_SOCKETS struct archive_sockets ours = { stream[0], data[0] };
    close_fd(&stream[1]);
    close_fd(&data[1]);
    if (result == 0)
        *out = archive_sockets_take(&ours);
    return result;
}

int instance_begin_save(struct instance *instance, bool holds, struct archive_sockets *out,
                        struct error *err)
{
    const struct cgroup_tree *cgroups = &instance->supply->host->cgroups;
    if (cgroup_can_freeze(cgroups) && !instance->has_given_freezer &&
        give_freezer(instance, err) < 0)
        return error_result(err);
    AUTO_ARCHIVE_SOCKETS struct archive_sockets sockets = ARCHIVE_SOCKETS_EMPTY;
    if (instance_connect_for_archive(instance, &sockets, err) < 0)
        return error_result(err);
    AUTO_CLOSE int hold_fd = holds ? fcntl(sockets.stream, F_DUPFD_CLOEXEC, 0) : -1;
    if (holds && hold_fd < 0)
        return error_errno(err, "keep a socket to the sandbox");
    if (cgroup_limit_pids(cgroups, instance->serial, instance->limits.max_pids + SAVE_PIDS, err) <
        0)
        return error_result(err);
    instance->hold_fd = take_fd(&hold_fd);
    instance->was_braked = instance->is_braked;
    *out = archive_sockets_take(&sockets);
    return 0;
}

void instance_end_save(struct instance *instance)
{
    if (!instance)
        return;
    struct error err;
    if (cgroup_limit_pids(&instance->supply->host->cgroups, instance->serial,
                          instance->limits.max_pids, &err) < 0)
        log_error("a sandbox keeps the spare processes of its save: %s", err.message);
    close_fd(&instance->hold_fd);
}

void instance_set_braked(struct instance *instance, bool braked)
{
    const struct cgroup_tree *cgroups = &instance->supply->host->cgroups;
    struct error err;
    if (instance->is_braked != braked && !instance->is_frozen && cgroup_can_freeze(cgroups) &&
        cgroup_set_frozen(cgroups, instance->serial, braked, &err) < 0)
        log_error("a sandbox cannot be %s: %s", braked ? "frozen" : "thawed", err.message);
    instance->is_braked = braked;
    instance->was_braked |= braked;
}

void instance_forbid_copies(struct instance *instance, bool forbids)
{
    uint8_t demand = forbids ? DEMAND_NO_COPIES : DEMAND_LIFTED;
    if (forbids && !instance->forbids_copies)
        live_record_set_restrained(instance->live_record_fd, true);
    if (instance->forbids_copies != forbids &&
        packet_send(instance->control.fd, MESSAGE_DEMAND, &demand, 1, NULL, 0) == 0)
        instance->forbids_copies = forbids;
}

void instance_demand_memory(const struct instance *instance, enum memory_demand demand)
{
    packet_send(instance->control.fd, MESSAGE_DEMAND, &(uint8_t){ (uint8_t)demand }, 1, NULL, 0);
}

void instance_set_ballast(struct instance *instance, bool is_held)
{
    const uint8_t extent = is_held                   ? BALLAST_EVERYWHERE
                           : instance->fills_volumes ? BALLAST_ON_VOLUMES
                                                     : BALLAST_NOWHERE;
    if (extent != BALLAST_NOWHERE)
        live_record_set_restrained(instance->live_record_fd, true);
    instance->holds_ballast = is_held;
    ev_io_stop(instance->supply->loop, &instance->ballast_room);
    int result = packet_send(instance->control.fd, MESSAGE_BALLAST, &extent, 1, NULL, 0);
    if (result == -EAGAIN || result == -ENOBUFS || result == -ENOMEM)
        ev_io_start(instance->supply->loop, &instance->ballast_room);
}

int instance_connect(const struct instance *instance, struct error *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(err, "create a socket to the sandbox");
    AUTO_CLOSE int ours = pair[0];
    AUTO_CLOSE int theirs = pair[1];

    if (send_to_init(instance, MESSAGE_OPEN_STREAM, &theirs, 1, err) < 0)
        return error_result(err);
    return take_fd(&ours);
}
