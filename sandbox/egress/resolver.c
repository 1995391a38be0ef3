#include "sandbox/egress/resolver.h"

#include <ares.h>
#include <sys/queue.h>

/* In all, less than the ten seconds for which a sandbox's own resolver waits. */
#define TRY_TIMEOUT_MS 1500
#define TRIES 2
#define TICK_SECONDS 0.25

struct watched_socket {
    ev_io watcher;
    LIST_ENTRY(watched_socket) link;
};

struct resolver {
    struct ev_loop *loop;
    ares_channel channel;
    LIST_HEAD(, watched_socket) sockets;
    ev_timer tick; /* drives the timeouts while anything is pending */
    size_t pending;
};

struct lookup {
    struct resolver *resolver;
    resolved_fn *callback;
    void *owner;
};

static void on_socket_ready(UNUSED struct ev_loop *loop, ev_io *watcher, int events)
{
    const struct resolver *resolver = watcher->data;
    ares_process_fd(resolver->channel, events & EV_READ ? watcher->fd : ARES_SOCKET_BAD,
                    events & EV_WRITE ? watcher->fd : ARES_SOCKET_BAD);
}

static void on_tick(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    const struct resolver *resolver = timer->data;
    ares_process_fd(resolver->channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    if (resolver->pending == 0)
        ev_timer_stop(loop, timer);
}

static void on_socket_state(void *context, ares_socket_t fd, int wants_read, int wants_write)
{
    struct resolver *resolver = context;
    struct watched_socket *socket = LIST_FIRST(&resolver->sockets);
    while (socket && socket->watcher.fd != fd)
        socket = LIST_NEXT(socket, link);
    if (socket) {
        ev_io_stop(resolver->loop, &socket->watcher);
        LIST_REMOVE(socket, link);
        free(socket);
    }
    /* Without memory it goes unwatched, and its lookups time out. */
    if ((!wants_read && !wants_write) || !(socket = malloc(sizeof *socket)))
        return;
    ev_io_init(&socket->watcher, on_socket_ready, fd,
               (wants_read ? EV_READ : 0) | (wants_write ? EV_WRITE : 0));
    socket->watcher.data = resolver;
    ev_io_start(resolver->loop, &socket->watcher);
    LIST_INSERT_HEAD(&resolver->sockets, socket, link);
}

int resolver_new(struct ev_loop *loop, const char *servers, struct resolver **out,
                 struct error *err)
{
    AUTO_FREE struct resolver *resolver = calloc(1, sizeof *resolver);
    if (!resolver)
        return error_errno(err, "create the resolver");
    resolver->loop = loop;
    ev_timer_init(&resolver->tick, on_tick, 0, TICK_SECONDS);
    resolver->tick.data = resolver;

    /* No search domains: the name that the rules allowed is the only one to be looked up. */
    struct ares_options options = { .flags = ARES_FLAG_NOSEARCH | ARES_FLAG_NOALIASES,
                                    .timeout = TRY_TIMEOUT_MS,
                                    .tries = TRIES,
                                    .lookups = "fb",
                                    .sock_state_cb = on_socket_state,
                                    .sock_state_cb_data = resolver };
    int given = ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_DOMAINS |
                ARES_OPT_LOOKUPS | ARES_OPT_SOCK_STATE_CB;
    int status = ares_library_init(ARES_LIB_INIT_ALL);
    if (status == ARES_SUCCESS)
        status = ares_init_options(&resolver->channel, &options, given);
    if (status == ARES_SUCCESS && *servers)
        status = ares_set_servers_ports_csv(resolver->channel, servers);
    if (status != ARES_SUCCESS)
        return error_set(err, EINVAL, "set up name lookups (see --dns-server): %s",
                         ares_strerror(status));
    *out = take_pointer(&resolver);
    return 0;
}

static void collect(const struct ares_addrinfo *info, int family, size_t max_count,
                    struct resolved *out)
{
    struct endpoint endpoint;
    for (const struct ares_addrinfo_node *node = info ? info->nodes : NULL; node;
         node = node->ai_next)
        if (node->ai_family == family && out->count < max_count &&
            endpoint_from_socket(node->ai_addr, &endpoint))
            out->addresses[out->count++] = endpoint.address;
}

static void on_answer(void *context, int status, UNUSED int timeouts, struct ares_addrinfo *info)
{
    AUTO_FREE struct lookup *lookup = context;
    struct resolved resolved = { .no_such_name =
                                     status == ARES_ENOTFOUND || status == ARES_ENODATA };
    collect(info, AF_INET, RESOLVED_MAX / 2, &resolved);
    collect(info, AF_INET6, RESOLVED_MAX, &resolved);
    if (info)
        ares_freeaddrinfo(info);
    lookup->resolver->pending--;
    lookup->callback(lookup->owner, &resolved);
}

void resolver_look_up(struct resolver *resolver, const char *name, resolved_fn *callback,
                      void *owner)
{
    /* Sorting would connect a socket to each address, before any has been checked. */
    static const struct ares_addrinfo_hints hints = { .ai_flags = ARES_AI_NOSORT,
                                                      .ai_family = AF_UNSPEC,
                                                      .ai_socktype = SOCK_STREAM };
    struct lookup *lookup = malloc(sizeof *lookup);
    if (!lookup) {
        callback(owner, &(struct resolved){ 0 });
        return;
    }
    *lookup = (struct lookup){ resolver, callback, owner };
    resolver->pending++;
    if (!ev_is_active(&resolver->tick))
        ev_timer_again(resolver->loop, &resolver->tick);
    ares_getaddrinfo(resolver->channel, name, NULL, &hints, on_answer, lookup);
}
