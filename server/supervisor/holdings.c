#include "server/supervisor/holdings.h"

#include "sandbox/confine/identity.h"
#include "server/supervisor/protocol.h"

/* One for each sandbox, and one more for each retired server that still relays its traffic. */
#define HOLDINGS_MAX ((size_t)8 * IDENTITY_RANGE_MAX)
#define PAYLOAD_MAX_BYTES 256

struct holding {
    struct holdings *all;
    bool is_loan;
    char payload[PAYLOAD_MAX_BYTES];
    size_t size;
    int fds[PACKET_MAX_FDS];
    size_t fd_count;
    ev_io ending;
    TAILQ_ENTRY(holding) link;
};

static void drop(struct holding *holding)
{
    struct holdings *all = holding->all;
    ev_io_stop(all->loop, &holding->ending);
    while (holding->fd_count > 0)
        close_fd(&holding->fds[--holding->fd_count]);
    TAILQ_REMOVE(&all->items, holding, link);
    all->count--;
    free(holding);
}

static void on_ending(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    drop(watcher->data);
}

void holdings_init(struct holdings *holdings, struct ev_loop *loop)
{
    *holdings = (struct holdings){ .loop = loop };
    TAILQ_INIT(&holdings->items);
}

int holdings_add(struct holdings *holdings, struct packet *packet, struct error *err)
{
    if (packet->fd_count == 0 || packet->size > PAYLOAD_MAX_BYTES)
        return error_set(err, EPROTO, "the request is malformed");
    if (holdings->count == HOLDINGS_MAX)
        return error_set(err, ENOSPC, "there are too many");
    struct holding *holding = malloc(sizeof *holding);
    if (!holding)
        return error_set(err, ENOMEM, "there is no memory");
    *holding = (struct holding){ .all = holdings,
                                 .is_loan = packet->type == SUPERVISION_LEND,
                                 .size = packet->size };
    memcpy(holding->payload, packet->payload, packet->size);
    for (; holding->fd_count < packet->fd_count; holding->fd_count++)
        holding->fds[holding->fd_count] = take_fd(&packet->fds[holding->fd_count]);
    ev_io_init(&holding->ending, on_ending, holding->fds[0], EV_READ);
    holding->ending.data = holding;
    ev_io_start(holdings->loop, &holding->ending);
    TAILQ_INSERT_TAIL(&holdings->items, holding, link);
    holdings->count++;
    return 0;
}

void holdings_settle_loans(struct holdings *holdings, bool keeps)
{
    for (struct holding *next = TAILQ_FIRST(&holdings->items), *holding; (holding = next);) {
        next = TAILQ_NEXT(holding, link);
        if (keeps)
            holding->is_loan = false;
        else if (holding->is_loan)
            drop(holding);
    }
}

int holdings_send(const struct holdings *holdings, int socket, struct error *err)
{
    const struct holding *holding;
    TAILQ_FOREACH (holding, &holdings->items, link)
        if (packet_send(socket, SUPERVISION_HOLD, holding->payload, holding->size, holding->fds,
                        holding->fd_count) < 0)
            return error_errno(err, "hand it the sandboxes");
    return 0;
}

void holdings_drop_all(struct holdings *holdings)
{
    for (struct holding *next = TAILQ_FIRST(&holdings->items), *holding; (holding = next);) {
        next = TAILQ_NEXT(holding, link);
        drop(holding);
    }
}
