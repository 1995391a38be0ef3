#include "server/sandboxes/instance.h"

#include "sandbox/confine/network.h"
#include "sandbox/egress/policy.h"
#include "server/base/log.h"
#include "server/sandboxes/live_record.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define START_TIMEOUT_SECONDS 30.0
#define REMOVAL_RETRY_SECONDS 0.05
#define REMOVAL_ATTEMPTS_MAX 100
#define TRIAL_SLOTS 2

/* In rotation, so that a uid rests as long as it can. 0, the shared one, if there is no range. */
static int take_slot(struct instance_supply *supply, uint32_t *out, struct error *err)
{
    uint32_t count = supply->host->identity.range_count;
    *out = 0;
    for (uint32_t tried = 0; tried < count; tried++) {
        supply->last_slot = supply->last_slot % count + 1;
        bool is_for_trials = supply->host->supervision && supply->last_slot + TRIAL_SLOTS > count;
        if (!supply->slot_is_taken[supply->last_slot] && is_for_trials == supply->is_on_trial) {
            supply->slot_is_taken[ *out = supply->last_slot] = true;
            return 0;
        }
    }
    return count ? error_set(err, EAGAIN, "every sandbox uid is in use") : 0;
}

static void free_if_gone(struct instance *instance)
{
    if (instance->ops || instance->awaits_pid || ev_is_active(&instance->process))
        return;
    struct instance_supply *supply = instance->supply;
    int result =
        instance->is_successors ? 0 : cgroup_remove(&supply->host->cgroups, instance->serial);
    /* A template that died may have made an init and not named it. That one ends by itself. */
    if (result < 0 && ++instance->removal_attempts < REMOVAL_ATTEMPTS_MAX) {
        ev_timer_again(supply->loop, &instance->removal);
        return;
    }
    ev_timer_stop(supply->loop, &instance->removal);
    if (result < 0)
        log_warning("the cgroup sandbox-%" PRIu64 " stays until the server stops: %s",
                    instance->serial, strerror(-result));
    if (supply->disks && !instance->keeps_disk)
        disks_remove(supply->disks, instance->disk.id);
    supply->slot_is_taken[instance->slot] = false;
    supply->count--;
    free(instance);
}

/* The last thing that init did may have been to freeze its processes, after they were released. */
static void on_removal_due(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct instance *instance = timer->data;
    if (instance->has_freezer)
        cgroup_release_freezer(&instance->supply->host->cgroups, instance->serial,
                               &(struct error){ 0 });
    free_if_gone(instance);
}

static void on_ballast_room(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    struct instance *instance = watcher->data;
    instance_set_ballast(instance, instance->holds_ballast);
}

static void stop_listening(struct instance *instance)
{
    ev_timer_stop(instance->supply->loop, &instance->start_deadline);
    ev_timer_stop(instance->supply->loop, &instance->incident_second);
    ev_io_stop(instance->supply->loop, &instance->control);
    ev_io_stop(instance->supply->loop, &instance->ballast_room);
    close_fd(&instance->live_record_fd);
    while (instance->socket_count > 0)
        close_fd(&instance->sockets[--instance->socket_count]);
}

static void forget_process(struct instance *instance)
{
    ev_io_stop(instance->supply->loop, &instance->process);
    close_fd(&instance->process.fd);
}

void instance_let_go(struct instance *instance)
{
    stop_listening(instance);
    forget_process(instance);
    instance->is_successors = instance->keeps_disk = true;
    instance->is_frozen = instance->is_braked = instance->has_freezer = false;
}

void instance_release(struct instance *instance)
{
    if (!instance)
        return;
    instance->ops = NULL;
    live_record_clear(instance->live_record_fd);
    stop_listening(instance);
    close_fd(&instance->control.fd);
    if (ev_is_active(&instance->process))
        syscall(SYS_pidfd_send_signal, instance->process.fd, SIGKILL, NULL, 0);
    close_fd(&instance->hold_fd);
    /* Under cgroup v1 a frozen process dies only once it is thawed. */
    instance_set_braked(instance, false);
    struct error err;
    if (instance_set_frozen(instance, false, &err) < 0 ||
        (instance->has_freezer &&
         cgroup_release_freezer(&instance->supply->host->cgroups, instance->serial, &err) < 0))
        log_error("a killed sandbox stays frozen: %s", err.message);
    if (instance->has_freezer)
        ev_timer_again(instance->supply->loop, &instance->removal);
    free_if_gone(instance);
}

static bool take_sockets(struct instance *instance, struct packet *packet)
{
    if (packet->type != MESSAGE_SOCKETS || packet->fd_count != instance->expected_socket_count ||
        packet->fd_count == 0 || !network_sockets_are_sound(packet->fds, packet->fd_count))
        return false;
    for (; instance->socket_count < packet->fd_count; instance->socket_count++)
        instance->sockets[instance->socket_count] = take_fd(&packet->fds[instance->socket_count]);
    instance->expected_socket_count = 0;
    return true;
}

static void on_incident_second_over(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct instance *instance = timer->data;
    ev_timer_stop(loop, timer);
    instance->incident_count = 0;
    ev_io_start(loop, &instance->control);
}

static bool take_incident(struct instance *instance, const struct packet *packet)
{
    struct incident_report report;
    if (packet->type != MESSAGE_INCIDENT || !instance->ready || packet->size != sizeof report)
        return false;
    memcpy(&report, packet->payload, sizeof report);
    if (report.incident >= INCIDENT_COUNT)
        return false;
    if (instance->incident_count++ == 0)
        ev_timer_again(instance->supply->loop, &instance->incident_second);
    if (instance->incident_count == INCIDENTS_PER_SECOND_MAX)
        ev_io_stop(instance->supply->loop, &instance->control);
    if (instance->ops->on_incident)
        instance->ops->on_incident(instance->owner, &report);
    return true;
}

/* From here on it outlives this server. */
static int give_to_supervisor(struct instance *instance, struct error *err)
{
    const struct host *host = instance->supply->host;
    if (!host->supervision)
        return 0;
    if (!ev_is_active(&instance->process))
        return error_set(err, EIO, "its init process died");
    if ((instance->live_record_fd = live_record_new(err)) < 0)
        return error_result(err);
    struct instance_holding held = { .kind = HOLDING_OF_INSTANCE,
                                     .slot = instance->slot,
                                     .serial = instance->serial,
                                     .pid = instance->pid,
                                     .socket_count = (uint32_t)instance->socket_count,
                                     .disk = instance->disk,
                                     .limits = instance->limits };
    memcpy(held.origin, instance->origin, sizeof held.origin);
    int fds[PACKET_MAX_FDS] = { [HELD_PROCESS] = instance->process.fd,
                                [HELD_CONTROL] = instance->control.fd,
                                [HELD_LIVE_RECORD] = instance->live_record_fd };
    size_t count = HELD_FIRST_SOCKET + instance->socket_count;
    memcpy(fds + HELD_FIRST_SOCKET, instance->sockets, instance->socket_count * sizeof *fds);
    const int locks[] = { host->runtime_hold_fd, instance->view->build_hold_fd,
                          images_find_hold(&host->images, instance->view->view.image) };
    _Static_assert(HELD_FIRST_SOCKET + 1 + POLICY_PORTS_MAX + ARRAY_SIZE(locks) <= PACKET_MAX_FDS,
                   "they must fit a packet");
    for (size_t i = 0; i < ARRAY_SIZE(locks); i++)
        if (locks[i] >= 0)
            fds[count++] = locks[i];
    return supervision_hold(host->supervision, &held, sizeof held, fds, count, err);
}

static void become_ready(struct instance *instance)
{
    struct error err;
    if (give_to_supervisor(instance, &err) < 0) {
        instance->ops->on_lost(instance->owner, instance, &err);
        return;
    }
    instance->ready = true;
    ev_timer_stop(instance->supply->loop, &instance->start_deadline);
    instance->ops->on_ready(instance->owner, instance);
}

static void on_control(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    struct instance *instance = watcher->data;
    AUTO_PACKET struct packet packet = { 0 };
    int result = packet_receive(watcher->fd, instance->expected_socket_count, &packet);
    if (result == -EAGAIN ||
        (result == 0 && (take_sockets(instance, &packet) || take_incident(instance, &packet))))
        return;
    if (result == 0 && !instance->ready && instance->expected_socket_count == 0 &&
        packet.type == MESSAGE_READY && packet.size == 0) {
        become_ready(instance);
        return;
    }

    struct error err;
    if (result == 0 && !instance->ready && packet.type == MESSAGE_FAILED)
        error_from_wire(&err, packet.payload, packet.size);
    else if (result == -EPIPE)
        error_format(&err, EIO, "its init process died");
    else
        error_format(&err, EPROTO, "its init process broke the protocol");
    instance->ops->on_lost(instance->owner, instance, &err);
}

static void on_start_deadline(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct instance *instance = timer->data;
    struct error err;
    error_format(&err, ETIMEDOUT, "it was not ready in %g s", START_TIMEOUT_SECONDS);
    instance->ops->on_lost(instance->owner, instance, &err);
}

/* An owner learns of the death from the control socket, after whatever init had to say. */
static void on_process_exit(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    forget_process(watcher->data);
    free_if_gone(watcher->data);
}

static bool is_unreaped_child(pid_t pid)
{
    siginfo_t info;
    return pid > 0 && waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

static void watch_process(struct instance *instance, pid_t pid, int pid_fd)
{
    instance->pid = pid;
    ev_io_set(&instance->process, pid_fd, EV_READ);
    ev_io_start(instance->supply->loop, &instance->process);
}

/* Its pid cannot have been reused while it is our child, and not yet reaped. */
static int watch_child(struct instance *instance, pid_t pid, struct error *err)
{
    if (!is_unreaped_child(pid))
        return 0;
    int pid_fd = (int)syscall(SYS_pidfd_open, pid, 0);
    if (pid_fd < 0) {
        error_format_errno(err, "watch the sandbox's init process");
        kill(pid, SIGKILL);
        return error_result(err);
    }
    watch_process(instance, pid, pid_fd);
    return 0;
}

static void on_spawn_answer(void *owner, pid_t pid, const struct error *err)
{
    struct instance *instance = owner;
    instance->awaits_pid = false;
    struct error failure;
    if (watch_child(instance, pid, &failure) < 0)
        err = &failure;
    if (!instance->ops)
        instance_release(instance);
    else if (err)
        instance->ops->on_lost(instance->owner, instance, err);
    else
        ev_io_start(instance->supply->loop, &instance->control);
}

/* Returns the socket on which the keeper answers init. */
static int request_disk(struct instance *instance, const struct disk_request *named,
                        struct error *err)
{
    struct disk_request request =
        named ? *named : (struct disk_request){ .disk.image = instance->view->view.image };
    instance->keeps_disk = request.disk.id != 0;
    int fd = disks_mount(instance->supply->disks, &request, &instance->limits, instance->slot, err);
    instance->disk = request.disk;
    return fd;
}

static int request_spawn(struct instance *instance, struct template_process *tpl,
                         const struct template_settings *settings, const struct disk_request *disk,
                         struct error *err)
{
    /* First, so that the keeper works while the template clones itself. */
    AUTO_CLOSE int keeper_fd = -1;
    if (settings->limits.has_disk && (keeper_fd = request_disk(instance, disk, err)) < 0)
        return keeper_fd;
    const struct cgroup_tree *cgroups = &instance->supply->host->cgroups;
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(err, "create the sandbox's socket");
    ev_io_set(&instance->control, pair[0], EV_READ);
    ev_io_set(&instance->ballast_room, pair[0], EV_WRITE);

    struct sandbox_spec spec = { .limits = instance->limits,
                                 .slot = instance->slot,
                                 .cgroup_version = cgroups->version,
                                 .has_used_disk = disk && disk->disk.id,
                                 .has_layers = disk && disk->stack.count > 0,
                                 .has_foreign_system = disk && disk->has_foreign_system,
                                 .has_root = template_settings_has_root(settings) };
    if (disk)
        spec.volumes = disk->volumes;
    if (spec.volumes.is_utility)
        spec.has_root = true;
    else
        shares_describe(&settings->shares, &spec);
    int fds[CGROUP_MAX_FDS + 1] = { [SPAWN_FD_CONTROL] = pair[1] };
    size_t fd_count = 1;
    int result = cgroup_create(cgroups, instance->serial, &settings->limits, fds, &fd_count, err);
    if (keeper_fd >= 0)
        fds[fd_count++] = take_fd(&keeper_fd);
    if (result == 0)
        result = template_spawn(tpl, &spec, fds, fd_count, &instance->spawn, err);
    while (fd_count > 0)
        close_fd(&fds[--fd_count]);
    return result;
}

/* NULL if out of memory. */
static struct instance *allocate(struct instance_supply *supply, uint64_t serial)
{
    struct instance *instance = malloc(sizeof *instance);
    if (!instance)
        return NULL;
    *instance = (struct instance){ .supply = supply,
                                   .serial = serial,
                                   .hold_fd = -1,
                                   .live_record_fd = -1,
                                   .spawn = { .on_answer = on_spawn_answer, .owner = instance } };
    ev_io_init(&instance->control, on_control, -1, EV_READ);
    ev_io_init(&instance->ballast_room, on_ballast_room, -1, EV_WRITE);
    ev_io_init(&instance->process, on_process_exit, -1, EV_READ);
    ev_timer_init(&instance->start_deadline, on_start_deadline, START_TIMEOUT_SECONDS, 0);
    instance->control.data = instance->process.data = instance->start_deadline.data = instance;
    ev_timer_init(&instance->removal, on_removal_due, 0, REMOVAL_RETRY_SECONDS);
    ev_timer_init(&instance->incident_second, on_incident_second_over, 0, 1);
    instance->removal.data = instance->incident_second.data = instance->ballast_room.data =
        instance;
    supply->count++;
    return instance;
}

int instance_new(struct instance_supply *supply, struct template_process *tpl,
                 const struct template_settings *settings, const struct disk_request *disk,
                 const struct instance_ops *ops, void *owner, struct instance **out,
                 struct error *err)
{
    struct instance *instance = allocate(supply, ++supply->last_serial);
    if (!instance)
        return error_errno(err, "create a sandbox");
    instance->view = template_get_view(tpl);
    instance->limits = settings->limits;
    if (disk && disk->volumes.is_utility)
        instance->limits.max_ports = 0;
    instance->expected_socket_count =
        instance->limits.max_ports ? 1 + instance->limits.max_ports : 0;
    memcpy(instance->origin, instance->view->origin, sizeof instance->origin);

    if (take_slot(supply, &instance->slot, err) < 0 ||
        request_spawn(instance, tpl, settings, disk, err) < 0) {
        instance_release(instance);
        return error_result(err);
    }
    instance->awaits_pid = true;
    instance_set_owner(instance, ops, owner);
    ev_timer_start(supply->loop, &instance->start_deadline);
    *out = instance;
    return 0;
}

/* The earlier server may have died in a save or a shortage. This one makes its own demands. */
static void lift_restraints(struct instance *instance, bool is_frozen)
{
    const struct cgroup_tree *cgroups = &instance->supply->host->cgroups;
    struct error err;
    instance->has_freezer = cgroup_has_freezer(cgroups, instance->serial);
    instance->is_frozen = is_frozen;
    /* The earlier server may have removed the group of one that ended, or be doing so (ENODEV). */
    if (cgroup_can_freeze(cgroups) &&
        cgroup_set_frozen(cgroups, instance->serial, is_frozen, &err) < 0 && err.code != ENOENT &&
        err.code != ENODEV)
        log_error("a sandbox cannot be %s: %s", is_frozen ? "frozen" : "thawed", err.message);
    cgroup_limit_pids(cgroups, instance->serial, instance->limits.max_pids, &err);
    if (!live_record_is_restrained(instance->live_record_fd))
        return;
    instance->forbids_copies = true;
    instance_forbid_copies(instance, false);
    if (instance->disk.id)
        instance_set_ballast(instance, false);
    live_record_set_restrained(instance->live_record_fd,
                               instance->forbids_copies || ev_is_active(&instance->ballast_room));
}

int instance_adopt(struct instance_supply *supply, struct holding *holding, bool is_frozen,
                   struct instance **out, struct error *err)
{
    struct instance_holding held;
    if (!holding_read_instance(holding, &held))
        return error_set(err, EPROTO, "what the supervisor holds of it is damaged");
    struct instance *instance = allocate(supply, held.serial);
    if (!instance)
        return error_errno(err, "take over a sandbox");
    instance->ready = instance->keeps_disk = true;
    instance->slot = held.slot;
    supply->slot_is_taken[held.slot] = true;
    instance->disk = held.disk;
    instance->limits = held.limits;
    memcpy(instance->origin, held.origin, sizeof instance->origin);
    instance->live_record_fd = take_fd(&holding->fds[HELD_LIVE_RECORD]);
    for (size_t i = 0; i < held.socket_count; i++)
        instance->sockets[instance->socket_count++] = take_fd(&holding->fds[HELD_FIRST_SOCKET + i]);
    watch_process(instance, held.pid, take_fd(&holding->fds[HELD_PROCESS]));
    ev_io_set(&instance->ballast_room, holding->fds[HELD_CONTROL], EV_WRITE);
    ev_io_set(&instance->control, take_fd(&holding->fds[HELD_CONTROL]), EV_READ);
    ev_io_start(supply->loop, &instance->control);
    lift_restraints(instance, is_frozen);
    *out = instance;
    return 0;
}

void instance_remove_remains(struct instance_supply *supply, uint64_t serial)
{
    instance_release(allocate(supply, serial));
}

void instance_set_owner(struct instance *instance, const struct instance_ops *ops, void *owner)
{
    instance->ops = ops;
    instance->owner = owner;
}
