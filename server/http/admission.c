#include "server/http/admission.h"

#include "server/base/fairness.h"
#include "server/base/log.h"
#include "server/base/tally.h"

#include <malloc.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/socket.h>

#define CONNECTIONS_MAX 5120
#define STRANGERS_SHARE 5 /* one part in so many is left to them */
#define KEY_BODIES_MAX_BYTES (64 * MIB)
#define SMALL_BODY_BYTES (64 * KIB) /* never refused for that limit */
#define WARNING_INTERVAL_SECONDS 60.0
#define KEEPALIVE_IDLE_SECONDS 60
#define PORT_REQUESTS_PER_TRIM 32

/* What one key has. It lasts as long as the key has a seat. */
struct holder {
    char owner[SECRET_HASH_BYTES];
    unsigned counts[SEAT_CLOSED], port_count;
    struct seat_list idle; /* oldest first */
    size_t held_bytes[2];  /* by the API's requests, and by those for ports */
    LIST_ENTRY(holder) link;
};

void admission_init(struct admission *admission, struct ev_loop *loop, unsigned long open_files)
{
    unsigned count = (unsigned)MIN(open_files / 2, CONNECTIONS_MAX);
    unsigned strangers_count = count / STRANGERS_SHARE;
    *admission = (struct admission){ .loop = loop,
                                     .max_count = count,
                                     .max_known_count = count - strangers_count,
                                     .max_guest_count = strangers_count * 3 / 4 };
    TAILQ_INIT(&admission->strangers);
}

static unsigned count_known(const unsigned counts[SEAT_CLOSED])
{
    return counts[SEAT_IDLE] + counts[SEAT_BUSY];
}

static struct holder *find_holder(const struct admission *admission, const char *owner)
{
    struct holder *holder;
    LIST_FOREACH (holder, &admission->holders, link)
        if (streq(holder->owner, owner))
            break;
    return holder;
}

static struct holder *add_holder(struct admission *admission, const char *owner)
{
    struct holder *holder = calloc(1, sizeof *holder);
    if (!holder)
        return NULL;
    snprintf(holder->owner, sizeof holder->owner, "%s", owner);
    TAILQ_INIT(&holder->idle);
    LIST_INSERT_HEAD(&admission->holders, holder, link);
    return holder;
}

/* Only those that may lose their places are listed. */
static bool is_listed(const struct seat *seat)
{
    return seat->state == SEAT_STRANGER || seat->state == SEAT_IDLE;
}

static struct seat_list *list_of(const struct seat *seat)
{
    return seat->holder ? &seat->holder->idle : &seat->admission->strangers;
}

static void set_state(struct seat *seat, enum seat_state state, struct holder *holder)
{
    struct holder *former = seat->holder;
    if (is_listed(seat))
        TAILQ_REMOVE(list_of(seat), seat, link);
    if (seat->state != SEAT_CLOSED)
        seat->admission->counts[seat->state]--;
    if (former) {
        former->counts[seat->state]--;
        former->held_bytes[seat->is_for_port] -= seat->held_bytes;
        former->port_count -= seat->is_for_port;
        seat->admission->port_count -= seat->is_for_port;
    }

    seat->state = state;
    seat->holder = holder;
    seat->held_bytes = 0;
    seat->is_for_port = false;
    if (is_listed(seat))
        TAILQ_INSERT_TAIL(list_of(seat), seat, link);
    if (state != SEAT_CLOSED)
        seat->admission->counts[state]++;
    if (holder)
        holder->counts[state]++;

    if (former && count_known(former->counts) + former->counts[SEAT_GUEST] == 0) {
        LIST_REMOVE(former, link);
        free(former);
    }
}

void seat_leave(struct seat *seat)
{
    seat_set_deadline(seat, 0);
    set_state(seat, SEAT_CLOSED, NULL);
}

void seat_evict(struct seat *seat)
{
    shutdown(seat->fd, SHUT_RDWR);
    seat_leave(seat);
}

static void on_deadline(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    seat_evict(timer->data);
}

static void warn_of_limit(struct admission *admission)
{
    if (ev_now(admission->loop) - admission->warned_at <= WARNING_INTERVAL_SECONDS)
        return;
    admission->warned_at = ev_now(admission->loop);
    log_warning("at the limit of connections, with %u authenticated and %u unauthenticated",
                count_known(admission->counts), admission->counts[SEAT_STRANGER]);
}

static void evict_oldest(struct admission *admission, struct seat_list *victims)
{
    warn_of_limit(admission);
    if (victims && !TAILQ_EMPTY(victims))
        seat_evict(TAILQ_FIRST(victims));
}

static struct seat_list *idle_of_largest_holder(const struct admission *admission)
{
    struct holder *holder, *largest = NULL;
    LIST_FOREACH (holder, &admission->holders, link)
        if (holder->counts[SEAT_IDLE] > 0 &&
            (!largest || count_known(holder->counts) > count_known(largest->counts)))
            largest = holder;
    return largest ? &largest->idle : NULL;
}

void seat_take(struct seat *seat, struct admission *admission, int fd)
{
    const unsigned *counts = admission->counts;
    if (count_known(counts) + counts[SEAT_STRANGER] + counts[SEAT_GUEST] >= admission->max_count)
        evict_oldest(admission, &admission->strangers);
    *seat = (struct seat){ .admission = admission, .state = SEAT_CLOSED, .fd = fd };
    ev_init(&seat->deadline, on_deadline);
    seat->deadline.data = seat;
    set_state(seat, SEAT_STRANGER, NULL);
}

void seat_set_deadline(struct seat *seat, double seconds)
{
    seat->deadline.repeat = seconds;
    ev_timer_again(seat->admission->loop, &seat->deadline);
}

/* For one more that is busy, or a guest. Idle connections give way, so they do not count. */
static bool has_room(const struct admission *admission, const struct holder *holder,
                     enum seat_state state, size_t tenant_count)
{
    unsigned total = state == SEAT_BUSY ? admission->max_known_count : admission->max_guest_count;
    tenant_count += state == SEAT_GUEST; /* the scraper of metrics is one too */
    return fairness_room((struct fairness){ .total = total,
                                            .used = admission->counts[state],
                                            .held = holder ? holder->counts[state] : 0,
                                            .tenant_count = tenant_count }) > 0;
}

bool admission_is_full(const struct admission *admission, size_t tenant_count)
{
    size_t refused_count = 0;
    const struct holder *holder;
    LIST_FOREACH (holder, &admission->holders, link)
        refused_count += !has_room(admission, holder, SEAT_BUSY, tenant_count);
    return !has_room(admission, NULL, SEAT_BUSY, tenant_count) ||
           refused_count >= MAX(tenant_count, 1);
}

static int refuse(struct admission *admission, struct error *err)
{
    warn_of_limit(admission);
    tally_refusal(REFUSAL_CONNECTIONS);
    if (admission->counts[SEAT_BUSY] >= admission->max_known_count)
        return error_set(err, EAGAIN, "the server is at its limit of %u requests at once",
                         admission->max_known_count);
    return error_set(err, EAGAIN,
                     "the API key is at its share of the server's %u requests at once: the rest is "
                     "kept for other keys",
                     admission->max_known_count);
}

static int check_room_for_port(struct admission *admission, const struct holder *holder,
                               size_t tenant_count, struct error *err)
{
    const struct fairness ports = { .total = admission->max_known_count / 2,
                                    .used = admission->port_count,
                                    .held = holder ? holder->port_count : 0,
                                    .tenant_count = tenant_count };
    if (fairness_room(ports) > 0)
        return 0;
    warn_of_limit(admission);
    tally_refusal(REFUSAL_CONNECTIONS);
    return error_set(err, EAGAIN,
                     "the API key is at its share of the server's %u connections to ports",
                     (unsigned)ports.total);
}

/* A port's server may rightly be quiet for ever, so only TCP can find that its client is gone. */
static void watch_for_vanishing(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){ KEEPALIVE_IDLE_SECONDS }, sizeof(int));
}

int seat_begin_request(struct seat *seat, const struct claim *claim, struct error *err)
{
    struct admission *admission = seat->admission;
    enum seat_state state = SEAT_BUSY;
    struct holder *holder = find_holder(admission, claim->owner);
    if (claim->is_for_port && check_room_for_port(admission, holder, claim->tenant_count, err) < 0)
        return error_result(err);
    if (claim->is_urgent && !has_room(admission, holder, state, claim->tenant_count))
        state = SEAT_GUEST;
    if (!has_room(admission, holder, state, claim->tenant_count))
        return refuse(admission, err);
    if (!holder && !(holder = add_holder(admission, claim->owner)))
        return error_set(err, ENOMEM, "no memory for the request");

    set_state(seat, state, holder);
    seat->is_for_port = claim->is_for_port;
    holder->port_count += claim->is_for_port;
    admission->port_count += claim->is_for_port;
    admission->port_peak_count = MAX(admission->port_peak_count, admission->port_count);
    if (claim->is_for_port)
        watch_for_vanishing(seat->fd);
    if (count_known(admission->counts) > admission->max_known_count)
        evict_oldest(admission, idle_of_largest_holder(admission));
    return 0;
}

bool seat_is_admitted(const struct seat *seat)
{
    return seat->state == SEAT_BUSY || seat->state == SEAT_GUEST;
}

int seat_hold_bytes(struct seat *seat, size_t bytes, struct error *err)
{
    struct holder *holder = seat->holder;
    if (!holder)
        return error_set(err, EAGAIN, "the connection is being closed");
    size_t total = holder->held_bytes[seat->is_for_port] - seat->held_bytes + bytes;
    if (bytes > SMALL_BODY_BYTES && total > KEY_BODIES_MAX_BYTES)
        return error_set(err, EAGAIN, "this key has over %zu MiB of %s", KEY_BODIES_MAX_BYTES / MIB,
                         seat->is_for_port ? "early replies from ports" : "calls under way");
    holder->held_bytes[seat->is_for_port] = total;
    seat->held_bytes = bytes;
    return 0;
}

/* A slow visitor has up to a MiB of buffers, which malloc would keep once a crowd has left. */
static void give_memory_back(struct admission *admission)
{
    if (admission->port_peak_count - admission->port_count < PORT_REQUESTS_PER_TRIM)
        return;
    admission->port_peak_count = admission->port_count;
    malloc_trim(0);
}

void seat_end_request(struct seat *seat)
{
    seat_set_deadline(seat, 0);
    if (seat->state == SEAT_BUSY && !seat->is_for_port)
        set_state(seat, SEAT_IDLE, seat->holder);
    else if (seat_is_admitted(seat))
        set_state(seat, SEAT_STRANGER, NULL);
    give_memory_back(seat->admission);
}
