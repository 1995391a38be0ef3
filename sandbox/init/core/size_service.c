#include "sandbox/init/core/size_service.h"

#include "common/clock.h"
#include "common/packet.h"
#include "sandbox/confine/filter.h"
#include "sandbox/files/proc.h"
#include "sandbox/init/core/disk_sync.h"
#include "sandbox/init/core/mapped_files.h"
#include "sandbox/init/core/memory_watch.h"
#include "sandbox/init/core/process_totals.h"
#include "sandbox/init/core/rights.h"
#include "sandbox/init/core/setid_calls.h"
#include "sandbox/size/size_calls.h"

#include <sys/socket.h>

/* A refresh takes a step for each process. With many, this rest holds it to 2% of the time. */
#define MANY_PROCESSES 64
#define REST_SECONDS_PER_PROCESS 0.001
/* While the memory is steady, only the processors' times move. */
#define STEADY_BYTES MIB
#define STEADY_SECONDS 0.08

struct listener {
    ev_io watcher; /* first */
    LIST_ENTRY(listener) link;
};

struct size_service {
    struct init *init;
    const struct process_roles *roles;
    struct ev_loop *loop;
    LIST_HEAD(, listener) listeners;
    struct size_files *files;
    ev_io arrivals; /* of listeners: one for each child of init, with its descendants */
    int joining_fd;
    struct size_use use;
    struct process_totals last_totals;
    uint64_t last_charged_bytes;
    double refreshed_at;
};

/* The totals fall when a process ends that nobody waits for, and readers expect no counter to. */
static void advance_ticks(struct size_service *service, const struct process_totals *totals)
{
    struct size_use *use = &service->use;
    const struct process_totals *last = &service->last_totals;
    use->user_ticks += totals->user_ticks - MIN(totals->user_ticks, last->user_ticks);
    use->system_ticks += totals->system_ticks - MIN(totals->system_ticks, last->system_ticks);
    uint64_t all = size_total_ticks(&service->files->size);
    use->idle_ticks = MAX(use->idle_ticks, all - MIN(all, use->user_ticks + use->system_ticks));
    service->last_totals = *totals;
}

/*
 * The exact figure takes a walk of the page tables. The charge is too high by the old pages that
 * standbys hold, and the sum by pages that processes share. Without a cgroup, the charge is too
 * low while a standby is being made.
 */
static uint64_t estimate_used_bytes(uint64_t charged_bytes, const struct process_totals *totals)
{
    return MAX(MIN(charged_bytes, totals->mapped_bytes), totals->largest_bytes);
}

static bool is_resting(const struct size_service *service)
{
    uint32_t count = service->last_totals.count;
    return count > MANY_PROCESSES &&
           monotonic_seconds() < service->refreshed_at + count * REST_SECONDS_PER_PROCESS;
}

static void refresh(struct size_service *service, uint64_t charged_bytes)
{
    struct process_totals totals;
    struct error ignored; /* the files then keep their last figures */
    if (process_totals_take(service->roles, &totals, &ignored) < 0)
        return;
    advance_ticks(service, &totals);
    service->use.memory_bytes =
        MIN(estimate_used_bytes(charged_bytes, &totals), service->files->size.memory_bytes);
    size_files_write(service->files, &service->use, &ignored);
    service->last_charged_bytes = charged_bytes;
    service->refreshed_at = monotonic_seconds();
}

void size_service_refresh(struct size_service *service)
{
    if (!is_resting(service))
        refresh(service, memory_watch_charged_bytes(service->init->memory_watch));
}

void size_service_follow(struct size_service *service, uint64_t charged_bytes)
{
    uint64_t last = service->last_charged_bytes;
    bool is_due = MAX(charged_bytes, last) - MIN(charged_bytes, last) > STEADY_BYTES ||
                  monotonic_seconds() > service->refreshed_at + STEADY_SECONDS;
    if (is_due && !is_resting(service))
        refresh(service, charged_bytes);
}

static uint64_t measure_used_bytes(void *owner)
{
    struct size_service *service = owner;
    size_service_refresh(service);
    return service->use.memory_bytes;
}

static void on_sync(void *owner, int listener, const struct seccomp_notif *request)
{
    const struct size_service *service = owner;
    disk_sync_answer(service->init, listener, request);
}

static int set_mask_as(pid_t caller, pid_t target, const struct cpu_mask *real)
{
    struct proc_uids uids;
    if (!proc_read_uids(caller, &uids))
        return -ENOMEM;
    const struct account account = { .uid = uids.effective, .gid = SANDBOX_UID };
    AUTO_RIGHTS struct rights_scope scope = { 0 };
    struct error err;
    if (rights_act_as(&scope, &account, &err) < 0)
        return error_result(&err);
    return size_calls_set_mask(target, real);
}

/* The answer goes into the caller's memory, whoever that is. */
static bool answer(struct size_service *service, int listener)
{
    static const struct size_call_ops ops = { measure_used_bytes, set_mask_as, on_sync,
                                              setid_calls_perform, mapped_files_mark_one };
    AUTO_RIGHTS struct rights_scope scope = { 0 };
    rights_oversee(&scope);
    return size_calls_answer(listener, 0, &service->files->size, &ops, service);
}

static void on_call(struct ev_loop *loop, ev_io *listener, UNUSED int events)
{
    struct size_service *service = listener->data;
    if (answer(service, listener->fd))
        return;
    ev_io_stop(loop, listener);
    close(listener->fd);
    LIST_REMOVE((struct listener *)listener, link);
    free(listener);
}

static void on_arrival(struct ev_loop *loop, ev_io *arrivals, UNUSED int events)
{
    struct size_service *service = arrivals->data;
    AUTO_PACKET struct packet packet = { 0 };
    /* Without the memory, the packet waits for the next turn. */
    AUTO_FREE struct listener *listener = malloc(sizeof *listener);
    if (!listener || packet_receive(arrivals->fd, 1, &packet) < 0 || packet.fd_count != 1)
        return;
    int fd = take_fd(&packet.fds[0]);
    ev_io_init(&listener->watcher, on_call, fd, EV_READ);
    listener->watcher.data = service;
    LIST_INSERT_HEAD(&service->listeners, listener, link);
    ev_io_start(loop, &take_pointer(&listener)->watcher);
}

int size_service_new(struct init *init, const struct process_roles *roles, struct size_files *files,
                     struct size_service **out, struct error *err)
{
    int pair[2];
    AUTO_FREE struct size_service *service = malloc(sizeof *service);
    if (!service || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(err, "prepare to report the sandbox's size");
    *service = (struct size_service){
        .init = init, .roles = roles, .loop = init->loop, .files = files, .joining_fd = pair[1]
    };
    ev_io_init(&service->arrivals, on_arrival, pair[0], EV_READ);
    service->arrivals.data = service;
    ev_io_start(init->loop, &service->arrivals);
    *out = take_pointer(&service);
    return 0;
}

void size_service_set_loop(struct size_service *service, struct ev_loop *loop)
{
    ev_io_stop(service->loop, &service->arrivals);
    ev_io_start(loop, &service->arrivals);
    struct listener *listener;
    LIST_FOREACH (listener, &service->listeners, link) {
        ev_io_stop(service->loop, &listener->watcher);
        ev_io_start(loop, &listener->watcher);
    }
    service->loop = loop;
}

int size_service_join(const struct size_service *service, struct error *err)
{
    const struct sandbox_spec *spec = service->init->spec;
    bool has_disk = spec->limits.has_disk,
         guards_modes = spec->has_root && spec->has_writable_share;
    int result = size_calls_divert(service->joining_fd, has_disk, mapped_files_need_diversion(spec),
                                   guards_modes ? &setid_calls_diversion : NULL, err);
    if (result != 0)
        return MIN(result, 0);
    if (has_disk && filter_refuse_sync(err) < 0)
        return error_result(err);
    return guards_modes ? setid_calls_refuse(err) : 0;
}
