#include "sandbox/init/size_service.h"

#include "common/clock.h"
#include "common/packet.h"
#include "sandbox/init/memory_watch.h"
#include "sandbox/init/process_totals.h"
#include "sandbox/size_calls.h"

#include <sys/socket.h>

/* A refresh takes a step for each process. A slow one may take this share of the time at most. */
#define SLOW_SECONDS 0.002
#define MAX_DUTY 0.02

struct listener {
    ev_io watcher; /* first */
    LIST_ENTRY(listener) link;
};

struct size_service {
    struct init *init;
    struct ev_loop *loop;
    LIST_HEAD(, listener) listeners;
    struct size_files *files;
    ev_io arrivals; /* of listeners: one for each child of init, with its descendants */
    int joining_fd;
    struct size_use use;
    struct process_totals last_totals;
    double rests_until;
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

void size_service_refresh(struct size_service *service)
{
    if (monotonic_seconds() < service->rests_until)
        return;
    double began = clock_seconds(CLOCK_THREAD_CPUTIME_ID);
    struct process_totals totals;
    struct error ignored; /* the files then keep their last figures */
    if (process_totals_take(service->init, &totals, &ignored) < 0)
        return;
    advance_ticks(service, &totals);
    /*
     * Each is too high in its own way: one counts the old pages that standbys hold, and the other
     * counts a shared page for each process. The exact figure takes a walk of the page tables.
     */
    uint64_t charged_bytes = memory_watch_charged_bytes(service->init->memory_watch);
    service->use.memory_bytes =
        MIN(MIN(charged_bytes, totals.mapped_bytes), service->files->size.memory_bytes);
    size_files_write(service->files, &service->use, &ignored);

    double cost = clock_seconds(CLOCK_THREAD_CPUTIME_ID) - began;
    if (cost > SLOW_SECONDS)
        service->rests_until = monotonic_seconds() + MIN(cost / MAX_DUTY, 1.0);
}

static uint64_t measure_used_bytes(void *owner)
{
    struct size_service *service = owner;
    size_service_refresh(service);
    return service->use.memory_bytes;
}

static void on_call(struct ev_loop *loop, ev_io *listener, UNUSED int events)
{
    struct size_service *service = listener->data;
    if (size_calls_answer(listener->fd, 0, &service->files->size, measure_used_bytes, service))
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

int size_service_new(struct init *init, struct size_files *files, struct size_service **out,
                     struct error *err)
{
    int pair[2];
    AUTO_FREE struct size_service *service = malloc(sizeof *service);
    if (!service || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(err, "prepare to report the sandbox's size");
    *service = (struct size_service){
        .init = init, .loop = init->loop, .files = files, .joining_fd = pair[1]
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
    return size_calls_divert(service->joining_fd, err);
}
