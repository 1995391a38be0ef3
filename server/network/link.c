#include "server/network/link.h"

#include "common/channel.h"
#include "common/json.h"
#include "common/packet.h"
#include "common/protocol.h"
#include "sandbox/confine/network.h"
#include "sandbox/egress/policy.h"
#include "server/config/network_rules.h"
#include "server/network/decisions.h"

#include <sys/socket.h>

#define APPLY_TIMEOUT_SECONDS 20.0
#define REATTACH_SECONDS 0.25

struct earlier_link {
    struct network_link *successor;
    int fd; /* the channel's */
    struct channel *channel;
    LIST_ENTRY(earlier_link) link;
};

struct network_link {
    struct ev_loop *loop;
    struct egress_process *egress;
    struct sandbox_log *log;
    struct traffic *traffic;
    struct last_reports *last_reports;
    const int *sockets;
    size_t socket_count;
    uint16_t open_ports[POLICY_PORTS_MAX]; /* of the TCP sockets, in their order */
    size_t open_port_count;
    uint16_t forgone_ports[POLICY_PORTS_MAX];
    size_t forgone_port_count;
    struct buffer policy;

    struct egress_ticket ticket;
    struct channel *channel; /* NULL while not attached */
    int channel_fd;
    size_t unconfirmed_policies;
    ev_timer reattach;
    LIST_HEAD(, earlier_link) earlier;

    policy_applied_fn *on_applied;
    void *owner;
    ev_timer apply_timeout;
    struct waiters renewals;
    ev_timer renewal_timeout;
};

void network_link_stop_waiting(struct network_link *link)
{
    link->on_applied = NULL;
    ev_timer_stop(link->loop, &link->apply_timeout);
}

static void answer_waiter(struct network_link *link, const struct error *err)
{
    policy_applied_fn *on_applied = link->on_applied;
    network_link_stop_waiting(link);
    if (on_applied)
        on_applied(link->owner, err);
}

static void on_apply_timeout(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct error err;
    answer_waiter(timer->data,
                  error_format(&err, ETIMEDOUT, "egress has not yet confirmed the new rules"));
}

static void answer_renewals(struct network_link *link, const struct error *err)
{
    ev_timer_stop(link->loop, &link->renewal_timeout);
    waiters_finish(&link->renewals, err);
}

static void on_renewal_timeout(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct error err;
    answer_renewals(timer->data, error_format(&err, ETIMEDOUT, "egress has not yet confirmed it"));
}

/* Egress then resets the sandbox's connections, and forgets its policy. */
static void on_close(void *owner, UNUSED int code)
{
    struct network_link *link = owner;
    channel_free(take_pointer(&link->channel));
    answer_renewals(link, NULL);
    ev_timer_again(link->loop, &link->reattach);
}

static void on_frame(void *owner, const struct frame *frame)
{
    struct network_link *link = owner;
    if (last_report_count(frame, link->traffic))
        return;
    if (frame->type == MESSAGE_DECISION && decision_log(link->log, frame->payload, frame->size))
        return;
    if (frame->type != MESSAGE_ACCEPTED || link->unconfirmed_policies == 0)
        on_close(link, EPROTO);
    else if (--link->unconfirmed_policies == 0) {
        answer_renewals(link, NULL);
        answer_waiter(link, NULL);
    }
}

static void forget_earlier(void *owner, UNUSED int code)
{
    AUTO_FREE struct earlier_link *earlier = owner;
    LIST_REMOVE(earlier, link);
    channel_free(earlier->channel);
}

static void drop_earlier(struct network_link *link, bool cuts_connections)
{
    for (struct earlier_link *next = LIST_FIRST(&link->earlier), *earlier; (earlier = next);) {
        next = LIST_NEXT(earlier, link);
        if (cuts_connections)
            last_report_await(link->last_reports, take_pointer(&earlier->channel), earlier->fd,
                              link->traffic);
        forget_earlier(earlier, 0);
    }
}

static void on_earlier_frame(void *owner, const struct frame *frame)
{
    const struct network_link *link = ((struct earlier_link *)owner)->successor;
    if (last_report_count(frame, link->traffic))
        return;
    if (frame->type == MESSAGE_DECISION)
        decision_log(link->log, frame->payload, frame->size);
    else if (frame->type == MESSAGE_NAME && link->channel && !channel_is_congested(link->channel))
        channel_send(link->channel, MESSAGE_NAME, frame->payload, frame->size);
}

static void on_earlier_close(void *owner, int code)
{
    shutdown(((struct earlier_link *)owner)->fd, SHUT_RDWR);
    forget_earlier(owner, code);
}

int network_link_describe(const struct network_link *link, char policy_digest[SECRET_HASH_BYTES])
{
    secret_hash_bytes(buffer_data(&link->policy), buffer_size(&link->policy), policy_digest);
    return link->channel && link->unconfirmed_policies == 0 ? link->channel_fd : -1;
}

void network_link_add_earlier(struct network_link *link, int fd, const char *policy_digest)
{
    static const struct channel_ops ops = { .on_frame = on_earlier_frame,
                                            .on_close = on_earlier_close };
    AUTO_CLOSE int socket = fd;
    char own_digest[SECRET_HASH_BYTES];
    network_link_describe(link, own_digest);
    AUTO_FREE struct earlier_link *earlier = malloc(sizeof *earlier);
    struct channel *channel =
        earlier ? channel_try_new(link->loop, &socket, sizeof(struct decision), &ops, earlier)
                : NULL;
    if (!channel) {
        shutdown(socket, SHUT_RDWR);
        return;
    }
    if (!streq(own_digest, policy_digest)) {
        last_report_await(link->last_reports, channel, fd, link->traffic);
        return;
    }
    *earlier = (struct earlier_link){ .successor = link, .fd = fd, .channel = channel };
    channel_set_paused(channel, !link->channel); /* until its names have somewhere to go */
    LIST_INSERT_HEAD(&link->earlier, earlier, link);
    earlier = NULL; /* the list owns it */
}

static void send_policy(struct network_link *link)
{
    channel_send(link->channel, MESSAGE_POLICY, buffer_data(&link->policy),
                 buffer_size(&link->policy));
    link->unconfirmed_policies++;
}

static int attach(struct network_link *link, int control_fd)
{
    static const struct channel_ops ops = { .on_frame = on_frame, .on_close = on_close };
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return -errno;
    AUTO_CLOSE int ours = pair[0];
    AUTO_CLOSE int theirs = pair[1];
    int fds[PACKET_MAX_FDS] = { theirs };
    memcpy(fds + 1, link->sockets, link->socket_count * sizeof *fds);
    int result = packet_send(control_fd, MESSAGE_ATTACH, NULL, 0, fds, 1 + link->socket_count);
    if (result < 0)
        return result;
    link->channel_fd = ours;
    if (!(link->channel =
              channel_new(link->loop, take_fd(&ours), sizeof(struct decision), &ops, link)))
        return -ENOMEM;
    link->unconfirmed_policies = 0;
    send_policy(link);
    const struct earlier_link *earlier;
    LIST_FOREACH (earlier, &link->earlier, link)
        channel_set_paused(earlier->channel, false);
    return 0;
}

static int on_turn(void *owner, int control_fd)
{
    struct network_link *link = owner;
    int result = buffer_size(&link->policy) > 0 ? attach(link, control_fd) : 0;
    if (result < 0 && result != -EAGAIN)
        ev_timer_again(link->loop, &link->reattach);
    return result;
}

static void on_reattach(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct network_link *link = timer->data;
    ev_timer_stop(loop, timer);
    egress_queue(link->egress, &link->ticket);
}

struct network_link *network_link_new(struct ev_loop *loop, struct egress_process *egress,
                                      const int *sockets, size_t socket_count,
                                      struct sandbox_log *log)
{
    struct network_link *link = malloc(sizeof *link);
    if (!link)
        return NULL;
    *link = (struct network_link){ .loop = loop,
                                   .egress = egress,
                                   .log = log,
                                   .sockets = sockets,
                                   .socket_count = socket_count,
                                   .ticket = { .send = on_turn, .owner = link } };
    ev_timer_init(&link->reattach, on_reattach, 0, REATTACH_SECONDS);
    ev_timer_init(&link->apply_timeout, on_apply_timeout, 0, APPLY_TIMEOUT_SECONDS);
    ev_timer_init(&link->renewal_timeout, on_renewal_timeout, APPLY_TIMEOUT_SECONDS,
                  APPLY_TIMEOUT_SECONDS);
    TAILQ_INIT(&link->renewals);
    link->renewal_timeout.data = link->reattach.data = link->apply_timeout.data = link;
    /* An earlier server may have opened some. */
    for (size_t i = 1; i < socket_count && i <= POLICY_PORTS_MAX; i++) {
        if (!(link->open_ports[link->open_port_count] = network_find_port(sockets[i])))
            break;
        link->open_port_count++;
    }
    return link;
}

void network_link_count_in(struct network_link *link, struct traffic *total,
                           struct last_reports *reports)
{
    link->traffic = total;
    link->last_reports = reports;
}

void network_link_free(struct network_link *link)
{
    if (!link)
        return;
    answer_waiter(link, error_format(&(struct error){ 0 }, ENOENT, "The sandbox was not found"));
    answer_renewals(link, NULL);
    drop_earlier(link, true);
    egress_unqueue(&link->ticket);
    ev_timer_stop(link->loop, &link->reattach);
    if (link->channel)
        last_report_await(link->last_reports, link->channel, link->channel_fd, link->traffic);
    buffer_done(&link->policy);
    free(link);
}

void network_link_let_go(struct network_link *link)
{
    if (!link)
        return;
    drop_earlier(link, false);
    channel_free(take_pointer(&link->channel));
    network_link_free(link);
}

static bool needs_socket(const struct network_link *link, uint16_t port)
{
    for (size_t i = 0; i < link->open_port_count; i++)
        if (link->open_ports[i] == port)
            return false;
    for (size_t i = 0; i < link->forgone_port_count; i++)
        if (link->forgone_ports[i] == port)
            return false;
    return true;
}

/* A socket cannot be unbound, so a port stays open; egress refuses what no rule allows on it. */
static int open_port(struct network_link *link, uint16_t port, struct error *err)
{
    if (network_listen(link->sockets[1 + link->open_port_count], port) < 0)
        return errno == EADDRINUSE
                   ? error_set(err, EINVAL,
                               "the rules need port %u, which a program in the sandbox is using",
                               port)
                   : error_errno(err, "open port %u in the sandbox", port);
    link->open_ports[link->open_port_count++] = port;
    return 0;
}

static int open_ports(struct network_link *link, const json_t *json, struct error *err)
{
    AUTO_POLICY struct policy policy = { 0 };
    uint16_t ports[POLICY_PORTS_MAX];
    if (policy_parse(json, &policy, err) < 0)
        return error_result(err);
    int count = policy_list_ports(&policy, ports);
    size_t needed = link->open_port_count;
    for (int i = 0; i < count; i++)
        needed += needs_socket(link, ports[i]);
    if (count < 0 || needed >= link->socket_count)
        return network_rules_too_many_ports(err);
    for (int i = 0; i < count; i++)
        if (needs_socket(link, ports[i]) && open_port(link, ports[i], err) < 0)
            return error_result(err);
    return 0;
}

void network_link_make_do(struct network_link *link, const json_t *json)
{
    AUTO_POLICY struct policy policy = { 0 };
    uint16_t ports[POLICY_PORTS_MAX];
    struct error err;
    int count = policy_parse(json, &policy, &err) < 0 ? 0 : policy_list_ports(&policy, ports);
    link->forgone_port_count = 0;
    for (int i = 0; i < count; i++) {
        bool has_socket = 1 + link->open_port_count < link->socket_count;
        if (!needs_socket(link, ports[i]) || (has_socket && open_port(link, ports[i], &err) == 0))
            continue;
        link->forgone_ports[link->forgone_port_count++] = ports[i];
        sandbox_log_tell(link->log, ENTRY_WARNING(ENTRY_RULES),
                         "has a rule whose port %u does not lead out until it is restarted: %s",
                         ports[i], has_socket ? err.message : "it has no room for more ports");
    }
}

/* Leaves the old one in text. */
static void swap_policy(struct network_link *link, struct buffer *text)
{
    drop_earlier(link, true);
    struct buffer old = link->policy;
    link->policy = *text;
    *text = old;
    if (link->channel)
        send_policy(link);
    else if (!link->ticket.queued_at && !ev_is_active(&link->reattach))
        egress_queue(link->egress, &link->ticket);
}

void network_link_renew(struct network_link *link, const json_t *policy, struct waiter *waiter)
{
    AUTO_BUFFER struct buffer text = { 0 };
    if (json_append(&text, policy) < 0)
        buffer_done(&text);
    if (buffer_size(&text) != buffer_size(&link->policy) ||
        memcmp(buffer_data(&text), buffer_data(&link->policy), buffer_size(&text)) != 0) {
        if (link->channel && (buffer_size(&text) == 0 || channel_is_congested(link->channel)))
            on_close(link, ENOBUFS);
        swap_policy(link, &text);
    }
    if (!link->channel || link->unconfirmed_policies == 0) {
        waiter_finish(waiter, NULL);
        return;
    }
    waiters_add(&link->renewals, waiter);
    if (!ev_is_active(&link->renewal_timeout))
        ev_timer_again(link->loop, &link->renewal_timeout);
}

int network_link_set_policy(struct network_link *link, const json_t *policy,
                            policy_applied_fn *on_applied, void *owner, struct error *err)
{
    if (link->on_applied || (link->channel && channel_is_congested(link->channel)))
        return error_set(err, EAGAIN, "another change of the network rules is under way");
    AUTO_BUFFER struct buffer text = { 0 };
    if (json_append(&text, policy) < 0)
        return error_set(err, ENOMEM, "no memory for the network policy");
    if (open_ports(link, policy, err) < 0)
        return error_result(err);

    swap_policy(link, &text);
    link->on_applied = on_applied;
    link->owner = owner;
    if (on_applied)
        ev_timer_again(link->loop, &link->apply_timeout);
    return 0;
}
