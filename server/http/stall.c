#include "server/http/stall.h"

#include "common/base.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#define PASSES_UNTIL_MEASURED 2 /* so that a body which flows costs no system calls */
/* A sound connection may spend a pass on being resumed, and another on 100 Continue. */
#define PASSES_UNTIL_STALLED (PASSES_UNTIL_MEASURED + 3)
/* Each pass searches an unfinished line from its start, so filling the buffer is costly too. */
#define FRAMING_MAX_BYTES (4 * KIB)
#define TLS_RECORD_MAX_BYTES (18 * KIB)

static void on_readable(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    struct stall *stall = watcher->data;
    stall_ignore(stall);
    stall->all->on_input(stall->owner);
}

void stall_init(struct stall *stall, struct stalls *all, int fd, void *owner)
{
    *stall = (struct stall){ .all = all, .owner = owner };
    ev_io_init(&stall->socket, on_readable, fd, EV_READ);
    stall->socket.data = stall;
}

void stall_ignore(struct stall *stall)
{
    if (stall->state == STALL_WATCHED)
        LIST_REMOVE(stall, link);
    ev_io_stop(stall->all->loop, &stall->socket);
    stall->state = STALL_IGNORED;
}

void stall_watch(struct stall *stall)
{
    stall_ignore(stall);
    LIST_INSERT_HEAD(&stall->all->watched, stall, link);
    stall->state = STALL_WATCHED;
    stall->idle_passes = 0;
}

/* False if data arrived meanwhile, since the two figures would then not fit together. */
static bool measure(int fd, uint64_t *read_bytes, bool *has_input)
{
    struct tcp_info tcp = { 0 };
    int unread_before = 0, unread = 0;
    if (ioctl(fd, FIONREAD, &unread_before) < 0 ||
        getsockopt(fd, IPPROTO_TCP, TCP_INFO, &tcp, &(socklen_t){ sizeof tcp }) < 0 ||
        ioctl(fd, FIONREAD, &unread) < 0 || unread != unread_before)
        return false;
    *read_bytes = tcp.tcpi_bytes_received - (unsigned)unread;
    *has_input = unread > 0;
    return true;
}

static void check(struct stall *stall)
{
    uint64_t read_bytes = 0;
    bool has_input = false;
    if (stall->idle_passes + 1 >= PASSES_UNTIL_MEASURED &&
        !measure(stall->socket.fd, &read_bytes, &has_input))
        return;
    if (++stall->idle_passes < PASSES_UNTIL_MEASURED)
        return;
    if (stall->idle_passes == PASSES_UNTIL_MEASURED)
        stall->first_read_bytes = read_bytes;
    if (read_bytes != stall->read_bytes || has_input != stall->has_input) {
        stall->has_input = has_input;
        stall->read_bytes = read_bytes;
        stall->idle_passes = PASSES_UNTIL_MEASURED;
    }
    uint64_t max_bytes = FRAMING_MAX_BYTES + (stall->all->uses_tls ? TLS_RECORD_MAX_BYTES : 0);
    bool is_overlong = read_bytes > stall->first_read_bytes + max_bytes;
    if (!is_overlong && stall->idle_passes < PASSES_UNTIL_STALLED)
        return;
    stall_ignore(stall);
    if (is_overlong || stall->has_input) {
        stall->all->on_stuck(stall->owner);
        return;
    }
    stall->state = STALL_QUIET;
    ev_io_start(stall->all->loop, &stall->socket);
    stall->all->on_quiet(stall->owner);
}

void stalls_check(struct stalls *all)
{
    for (struct stall *next = LIST_FIRST(&all->watched), *stall; (stall = next);) {
        next = LIST_NEXT(stall, link);
        check(stall);
    }
}
