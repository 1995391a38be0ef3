#include "sandbox/egress/resolver.h"

#include <ares.h>
#include <sys/queue.h>

/* Less than the five seconds for which a sandbox's own resolver waits. */
#define DEADLINE_SECONDS 4.0
/* How long an IPv4 answer waits for the IPv6 one, which some servers never give. */
#define IPV6_GRACE_SECONDS 0.3
/* Short enough to get past several dead servers. A server's late answer still counts. */
#define TRY_TIMEOUT_MS 750
#define TRIES 3
#define TICK_SECONDS 0.05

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
    const struct lookup_ops *ops;
    void *owner;
    struct resolved resolved;
    unsigned queries;  /* that c-ares has yet to end */
    ev_timer deadline; /* active until the owner has its answer */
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

static void collect(const struct ares_addrinfo *info, int family, struct resolved *out)
{
    /* IPv4 goes first, whichever answer comes first, and each has half of the room. */
    struct endpoint endpoint;
    size_t taken = 0;
    for (const struct ares_addrinfo_node *node = info ? info->nodes : NULL;
         node && taken < RESOLVED_MAX / 2; node = node->ai_next) {
        if (node->ai_family != family || !endpoint_from_socket(node->ai_addr, &endpoint))
            continue;
        size_t at = family == AF_INET ? taken : out->count;
        memmove(out->addresses + at + 1, out->addresses + at,
                (out->count - at) * sizeof *out->addresses);
        out->addresses[at] = endpoint.address;
        out->count++;
        taken++;
    }
}

static void give_answer(struct lookup *lookup)
{
    ev_timer_stop(lookup->resolver->loop, &lookup->deadline);
    lookup->ops->on_resolved(lookup->owner, &lookup->resolved);
}

static void on_deadline(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    give_answer(timer->data);
}

static void end_query(struct lookup *lookup, struct ares_addrinfo *info)
{
    collect(info, AF_INET, &lookup->resolved);
    collect(info, AF_INET6, &lookup->resolved);
    if (info)
        ares_freeaddrinfo(info);
    if (--lookup->queries > 0)
        return;
    if (ev_is_active(&lookup->deadline))
        give_answer(lookup);
    lookup->resolver->pending--;
    lookup->ops->on_end(lookup->owner);
    free(lookup);
}

static void on_ipv4_answer(void *context, int status, UNUSED int timeouts,
                           struct ares_addrinfo *info)
{
    struct lookup *lookup = context;
    struct ev_loop *loop = lookup->resolver->loop;
    lookup->resolved.no_such_name = status == ARES_ENOTFOUND || status == ARES_ENODATA;
    bool is_enough = status == ARES_ENOTFOUND || (info && info->nodes);
    if (is_enough && ev_is_active(&lookup->deadline) &&
        ev_timer_remaining(loop, &lookup->deadline) > IPV6_GRACE_SECONDS) {
        lookup->deadline.repeat = IPV6_GRACE_SECONDS;
        ev_timer_again(loop, &lookup->deadline);
    }
    end_query(lookup, info);
}

static void on_ipv6_answer(void *context, UNUSED int status, UNUSED int timeouts,
                           struct ares_addrinfo *info)
{
    end_query(context, info);
}

static bool is_in_hosts_file(const struct resolver *resolver, const char *name)
{
    struct hostent *entry;
    if (ares_gethostbyname_file(resolver->channel, name, AF_UNSPEC, &entry) != ARES_SUCCESS)
        return false;
    ares_free_hostent(entry);
    return true;
}

static void start_query(struct lookup *lookup, const char *name, int family,
                        ares_addrinfo_callback callback)
{
    /* Sorting would connect a socket to each address, before any has been checked. */
    struct ares_addrinfo_hints hints = { .ai_flags = ARES_AI_NOSORT,
                                         .ai_family = family,
                                         .ai_socktype = SOCK_STREAM };
    ares_getaddrinfo(lookup->resolver->channel, name, NULL, &hints, callback, lookup);
}

size_t resolver_count_lookups(const struct resolver *resolver)
{
    return resolver->pending;
}

void resolver_look_up(struct resolver *resolver, const char *name, const struct lookup_ops *ops,
                      void *owner)
{
    struct lookup *lookup = malloc(sizeof *lookup);
    if (!lookup) {
        ops->on_resolved(owner, &(struct resolved){ 0 });
        ops->on_end(owner);
        return;
    }
    *lookup = (struct lookup){ .resolver = resolver, .ops = ops, .owner = owner };
    ev_timer_init(&lookup->deadline, on_deadline, 0, DEADLINE_SECONDS);
    lookup->deadline.data = lookup;
    ev_timer_again(resolver->loop, &lookup->deadline);
    resolver->pending++;
    if (!ev_is_active(&resolver->tick))
        ev_timer_again(resolver->loop, &resolver->tick);

    /* The hosts file overrides DNS for both families, even if it lists only one. */
    if (is_in_hosts_file(resolver, name)) {
        lookup->queries = 1;
        start_query(lookup, name, AF_UNSPEC, on_ipv4_answer);
    } else {
        lookup->queries = 2;
        start_query(lookup, name, AF_INET, on_ipv4_answer);
        start_query(lookup, name, AF_INET6, on_ipv6_answer);
    }
}
