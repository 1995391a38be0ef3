#include "sandbox/egress/tenant_link.h"

#include "common/json.h"
#include "common/protocol.h"
#include "sandbox/confine/network.h"
#include "sandbox/egress/connection.h"
#include "sandbox/egress/names.h"

#include <sys/socket.h>

#define ACCEPT_PAUSE_SECONDS 0.5

static int socket_option(int fd, int name)
{
    int value = -1;
    socklen_t size = sizeof value;
    getsockopt(fd, SOL_SOCKET, name, &value, &size);
    return value;
}

/* hutchd makes a socket listen when a rule first names its port. */
static void watch_listeners(struct tenant *tenant)
{
    for (size_t i = 0; i < tenant->listener_count; i++)
        if (socket_option(tenant->listeners[i].fd, SO_ACCEPTCONN) == 1)
            ev_io_start(tenant->egress->loop, &tenant->listeners[i]);
}

static void on_accept_pause_over(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    ev_timer_stop(loop, timer);
    watch_listeners(timer->data);
}

static void on_listener(struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    struct tenant *tenant = watcher->data;
    int fd = accept4(watcher->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
        connection_open(tenant, fd);
    } else if (errno != EAGAIN && errno != ECONNABORTED) {
        ev_io_stop(loop, watcher); /* out of descriptors, most likely, and it would spin */
        ev_timer_again(loop, &tenant->accept_pause);
    }
}

static void on_dns(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    names_serve_query(watcher->data);
}

static void close_watcher(struct ev_loop *loop, ev_io *watcher)
{
    ev_io_stop(loop, watcher);
    close_fd(&watcher->fd);
}

static void on_link_close(void *owner, UNUSED int code)
{
    struct tenant *tenant = owner;
    struct ev_loop *loop = tenant->egress->loop;
    connections_close_all(tenant);
    names_done(tenant);
    ev_timer_stop(loop, &tenant->accept_pause);
    close_watcher(loop, &tenant->dns);
    for (size_t i = 0; i < tenant->listener_count; i++)
        close_watcher(loop, &tenant->listeners[i]);
    LIST_REMOVE(tenant, sibling);
    ev_timer_stop(loop, &tenant->report);
    channel_free_with_frame(tenant->link, MESSAGE_TRAFFIC, &tenant->unreported,
                            sizeof tenant->unreported);
    policy_done(&tenant->policy);
    authority_done(&tenant->authority);
    free(tenant);
}

/* Nothing is served before the first policy; until then the sandbox's requests wait in its sockets.
 */
static void on_link_frame(void *owner, const struct frame *frame)
{
    struct tenant *tenant = owner;
    struct error err;
    AUTO_JSON json_t *json = NULL;
    if (frame->type == MESSAGE_NAME && names_receive(tenant, frame))
        return;
    policy_done(&tenant->policy);
    authority_done(&tenant->authority);
    if (frame->type != MESSAGE_POLICY ||
        json_parse_object(frame->payload, frame->size, &json, &err) < 0 ||
        policy_parse(json, &tenant->policy, &err) < 0) {
        on_link_close(tenant, EPROTO);
        return;
    }
    connections_apply_policy(tenant);
    ev_io_start(tenant->egress->loop, &tenant->dns);
    watch_listeners(tenant);
    channel_send(tenant->link, MESSAGE_ACCEPTED, NULL, 0);
}

int tenant_attach(struct egress *egress, struct packet *packet)
{
    static const struct channel_ops ops = { .on_frame = on_link_frame, .on_close = on_link_close };
    const int *sockets = packet->fds + 1;
    if (packet->type != MESSAGE_ATTACH || packet->fd_count < 2 ||
        packet->fd_count - 2 > POLICY_PORTS_MAX ||
        !network_sockets_are_sound(sockets, packet->fd_count - 1))
        return -EPROTO;

    AUTO_FREE struct tenant *tenant = calloc(1, sizeof *tenant);
    if (!tenant || !(tenant->link = channel_new(egress->loop, take_fd(&packet->fds[0]),
                                                POLICY_MAX_BYTES, &ops, tenant)))
        return -ENOMEM;
    tenant->egress = egress;
    TAILQ_INIT(&tenant->names);
    turns_init(&tenant->turns, egress->loop);
    ev_io_init(&tenant->dns, on_dns, take_fd(&packet->fds[1]), EV_READ);
    ev_timer_init(&tenant->accept_pause, on_accept_pause_over, 0, ACCEPT_PAUSE_SECONDS);
    tenant->dns.data = tenant->accept_pause.data = tenant;
    for (size_t i = 2; i < packet->fd_count; i++) {
        ev_io *listener = &tenant->listeners[tenant->listener_count++];
        ev_io_init(listener, on_listener, take_fd(&packet->fds[i]), EV_READ);
        listener->data = tenant;
    }
    LIST_INSERT_HEAD(&egress->tenants, tenant, sibling);
    tenant = NULL; /* its link owns it */
    return 0;
}

void tenants_retire(struct egress *egress)
{
    struct tenant *tenant;
    LIST_FOREACH (tenant, &egress->tenants, sibling) {
        ev_timer_stop(egress->loop, &tenant->accept_pause);
        ev_io_stop(egress->loop, &tenant->dns);
        for (size_t i = 0; i < tenant->listener_count; i++)
            close_watcher(egress->loop, &tenant->listeners[i]);
        tenant->listener_count = 0;
        names_send_recent(tenant);
    }
}

void tenants_close_all(struct egress *egress)
{
    for (struct tenant *next = LIST_FIRST(&egress->tenants), *tenant; (tenant = next);) {
        next = LIST_NEXT(tenant, sibling);
        on_link_close(tenant, 0);
    }
}

bool tenants_are_busy(const struct egress *egress)
{
    const struct tenant *tenant = egress->connection_count ? NULL : LIST_FIRST(&egress->tenants);
    while (tenant && tenant->unanswered_count == 0)
        tenant = LIST_NEXT(tenant, sibling);
    return egress->connection_count > 0 || tenant;
}
