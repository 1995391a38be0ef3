#include "sandbox/egress/interception.h"

#include "sandbox/egress/rewriter.h"

#include <openssl/err.h>
#include <sys/socket.h>

#define HANDSHAKES_SECONDS 30.0
/* With one direction closed, we cannot tell a patient peer from one that has gone. */
#define HALF_CLOSED_IDLE_SECONDS 300.0
/* Closing with input unread would reset the connection, and so destroy the last reply. */
#define LINGER_SECONDS 10.0
#define RECORD_BYTES (16 * KIB)
#define RECORDS_PER_TURN 4

enum stage {
    STAGE_PREPARING,
    STAGE_OUTER_HANDSHAKE,
    STAGE_INNER_HANDSHAKE,
    STAGE_RELAYING,
    STAGE_LINGERING,
};

enum outcome {
    OUTCOME_WAITS,
    OUTCOME_GOES_ON,
    OUTCOME_FINISHED,
    OUTCOME_BROKEN,
};

enum input_state {
    INPUT_OPEN,
    INPUT_CLOSED,
    INPUT_CUT, /* without TLS's own farewell */
    INPUT_RESET,
};

struct end {
    SSL *tls;
    ev_io socket;
    int wanted_events;
    enum input_state input;
    struct buffer output;
    bool output_has_ended;
};

struct interception {
    struct tenant *tenant;
    enum stage stage;
    struct end inner, outer; /* towards the sandbox, and towards the host */
    struct buffer requests;  /* read, and not yet rewritten */
    struct rewriter rewriter;
    bool was_refused;
    struct traffic counted;
    struct turn turn;
    ev_timer timeout;
    interception_end_fn *on_end;
    void *owner;
};

static void set_timeout(struct interception *interception, double seconds)
{
    interception->timeout.repeat = seconds;
    ev_timer_again(interception->tenant->egress->loop, &interception->timeout);
}

/* For a call that has not succeeded: whether it only has to wait for its socket. */
static bool must_wait(struct end *end, int result)
{
    int cause = SSL_get_error(end->tls, result);
    end->wanted_events |= cause == SSL_ERROR_WANT_READ    ? EV_READ
                          : cause == SSL_ERROR_WANT_WRITE ? EV_WRITE
                                                          : 0;
    return cause == SSL_ERROR_WANT_READ || cause == SSL_ERROR_WANT_WRITE;
}

static enum outcome give_up(const struct interception *interception, const char *what,
                            const char *why)
{
    tenant_alert(interception->tenant,
                 SUBJECT(DECISION_FAILED, interception->rewriter.name, interception->rewriter.port),
                 "%s:%u has a rule for headers, but %s: %s", interception->rewriter.name,
                 interception->rewriter.port, what, why);
    return OUTCOME_BROKEN;
}

static enum outcome prepare(struct interception *interception)
{
    struct tls_ends *ends = &interception->tenant->egress->tls_ends;
    struct error err;
    int result = tls_ends_prepare(ends, &err);
    if (result == 0)
        return OUTCOME_GOES_ON;
    if (result > 0)
        interception->outer.tls =
            tls_ends_new_outer(ends, interception->outer.socket.fd, interception->rewriter.name);
    if (!interception->outer.tls)
        return give_up(interception, "egress failed", "it cannot set up TLS");
    interception->stage = STAGE_OUTER_HANDSHAKE;
    return OUTCOME_GOES_ON;
}

static enum outcome shake_outer_hand(struct interception *interception)
{
    struct tenant *tenant = interception->tenant;
    struct end *outer = &interception->outer;
    int result = SSL_do_handshake(outer->tls);
    if (result != 1)
        return must_wait(outer, result) ? OUTCOME_WAITS
                                        : give_up(interception, "it could not be verified",
                                                  tls_ends_explain(outer->tls));
    const struct authority *authority = tenant_get_authority(tenant);
    if (authority)
        interception->inner.tls =
            tls_ends_new_inner(&tenant->egress->tls_ends, interception->inner.socket.fd, authority,
                               interception->rewriter.name);
    if (!interception->inner.tls)
        return give_up(interception, "egress failed", "it cannot make a certificate");
    interception->stage = STAGE_INNER_HANDSHAKE;
    return OUTCOME_GOES_ON;
}

static enum outcome shake_inner_hand(struct interception *interception)
{
    struct end *inner = &interception->inner;
    int result = SSL_do_handshake(inner->tls);
    if (result != 1 && must_wait(inner, result))
        return OUTCOME_WAITS;
    /* One that never began, as when code only tries the port, needs no advice. */
    if (result != 1 && BIO_number_read(SSL_get_rbio(inner->tls)) == 0)
        return OUTCOME_BROKEN;
    if (result != 1)
        return give_up(interception,
                       "TLS with the client failed. It must speak HTTP/1.1, and trust the "
                       "authorities in $SSL_CERT_FILE",
                       tls_ends_explain(inner->tls));
    set_timeout(interception, 0);
    interception->stage = STAGE_RELAYING;
    return OUTCOME_GOES_ON;
}

static void note_end_of_input(struct end *end, int result)
{
    int cause = SSL_get_error(end->tls, result);
    bool is_cut = cause == SSL_ERROR_SSL &&
                  ERR_GET_REASON(ERR_peek_error()) == SSL_R_UNEXPECTED_EOF_WHILE_READING;
    end->input = cause == SSL_ERROR_ZERO_RETURN ? INPUT_CLOSED : is_cut ? INPUT_CUT : INPUT_RESET;
}

/* This and the next return whether anything changed. */
static bool receive(struct end *end, struct buffer *into)
{
    size_t size = buffer_size(into);
    for (int i = 0; i < RECORDS_PER_TURN && end->input == INPUT_OPEN; i++) {
        char record[RECORD_BYTES];
        ERR_clear_error();
        int count = SSL_read(end->tls, record, sizeof record);
        if (count <= 0 && must_wait(end, count))
            return buffer_size(into) > size;
        if (count <= 0)
            note_end_of_input(end, count);
        else if (buffer_append(into, record, (size_t)count) < 0)
            end->input = INPUT_RESET;
    }
    return true;
}

/* After a failure the other direction goes on: a server may answer before it has read it all. */
static bool send_output(struct end *end)
{
    size_t size = buffer_size(&end->output);
    while (buffer_size(&end->output) > 0 && !end->output_has_ended) {
        ERR_clear_error();
        int count = SSL_write(end->tls, buffer_data(&end->output),
                              (int)MIN(buffer_size(&end->output), RECORD_BYTES));
        if (count <= 0 && must_wait(end, count))
            return buffer_size(&end->output) < size;
        if (count <= 0)
            end->output_has_ended = true;
        else
            buffer_consume(&end->output, (size_t)count);
    }
    buffer_done(&end->output);
    return size > 0;
}

/* False while it has to wait. */
static bool end_output(struct end *end, bool with_farewell)
{
    if (end->output_has_ended)
        return true;
    ERR_clear_error();
    int result = with_farewell ? SSL_shutdown(end->tls) : 0;
    if (result < 0 && must_wait(end, result))
        return false;
    shutdown(end->socket.fd, SHUT_WR);
    end->output_has_ended = true;
    return true;
}

static enum outcome refuse(struct interception *interception, const struct error *err)
{
    const struct rewriter *rewriter = &interception->rewriter;
    tenant_alert(interception->tenant, SUBJECT(DECISION_BLOCKED, rewriter->name, rewriter->port),
                 "a request to %s:%u was not sent: %s", rewriter->name, rewriter->port,
                 err->message);
    interception->was_refused = true;
    return rewriter_is_between_replies(rewriter) &&
                   rewriter_write_refusal(rewriter, err, &interception->inner.output) == 0
               ? OUTCOME_GOES_ON
               : OUTCOME_BROKEN;
}

static enum outcome relay_requests(struct interception *interception)
{
    struct end *inner = &interception->inner, *outer = &interception->outer;
    struct buffer *requests = &interception->requests;
    bool has_moved = false;
    if (buffer_size(&outer->output) == 0 && !outer->output_has_ended) {
        if (buffer_size(requests) == 0 && inner->input == INPUT_OPEN)
            has_moved = receive(inner, requests);
        struct error err;
        ssize_t count = rewriter_feed(&interception->rewriter, buffer_data(requests),
                                      buffer_size(requests), &outer->output, &err);
        if (count < 0)
            return refuse(interception, &err);
        buffer_consume(requests, (size_t)count);
        if (buffer_size(requests) == 0)
            buffer_done(requests);
        has_moved |= count > 0;
    }
    has_moved |= send_output(outer);
    if (inner->input == INPUT_RESET)
        return OUTCOME_BROKEN;
    if (inner->input != INPUT_OPEN && buffer_size(requests) + buffer_size(&outer->output) == 0)
        end_output(outer, true);
    return has_moved ? OUTCOME_GOES_ON : OUTCOME_WAITS;
}

static bool expects_replies(const struct interception *interception)
{
    return interception->outer.input == INPUT_OPEN && !interception->was_refused &&
           !rewriter_is_finished(&interception->rewriter);
}

/* The sandbox sees the kind of ending that we saw, so a cut reply never passes for a whole one. */
static enum outcome close_towards_sandbox(struct interception *interception)
{
    enum input_state ending = interception->outer.input;
    if (ending == INPUT_RESET && interception->rewriter.reply != REPLY_NONE)
        return OUTCOME_BROKEN;
    if (!end_output(&interception->inner, ending == INPUT_OPEN || ending == INPUT_CLOSED))
        return OUTCOME_WAITS;
    interception->stage = STAGE_LINGERING;
    set_timeout(interception, LINGER_SECONDS);
    return OUTCOME_GOES_ON;
}

static enum outcome relay(struct interception *interception)
{
    struct end *inner = &interception->inner, *outer = &interception->outer;
    bool has_moved = false;
    if (buffer_size(&inner->output) == 0 && expects_replies(interception)) {
        AUTO_BUFFER struct buffer replies = { 0 };
        has_moved = receive(outer, &replies);
        if (rewriter_pass_reply(&interception->rewriter, buffer_data(&replies),
                                buffer_size(&replies), &inner->output) < 0)
            return OUTCOME_BROKEN;
    }
    has_moved |= send_output(inner);
    if (inner->output_has_ended)
        return OUTCOME_BROKEN;
    if (inner->input != INPUT_OPEN || outer->output_has_ended)
        set_timeout(interception, HALF_CLOSED_IDLE_SECONDS);
    if (!expects_replies(interception))
        return buffer_size(&inner->output) > 0 ? OUTCOME_WAITS
                                               : close_towards_sandbox(interception);
    enum outcome outcome = relay_requests(interception);
    return outcome == OUTCOME_WAITS && has_moved ? OUTCOME_GOES_ON : outcome;
}

static enum outcome linger(struct interception *interception)
{
    char ignored[RECORDS_PER_TURN * RECORD_BYTES];
    ssize_t count = recv(interception->inner.socket.fd, ignored, sizeof ignored, 0);
    interception->inner.wanted_events = EV_READ;
    return count > 0 || (count < 0 && errno == EAGAIN) ? OUTCOME_WAITS : OUTCOME_FINISHED;
}

/* On the side of the host, where the bytes are those that the pump would have relayed. */
static void count_traffic(struct interception *interception)
{
    const SSL *tls = interception->outer.tls;
    if (!tls)
        return;
    struct traffic before = interception->counted;
    struct traffic now = { BIO_number_written(SSL_get_wbio(tls)),
                           BIO_number_read(SSL_get_rbio(tls)) };
    interception->counted = now;
    tenant_count_traffic(interception->tenant, traffic_subtract(now, before));
}

static void watch(struct ev_loop *loop, struct end *end)
{
    ev_io *watcher = &end->socket;
    if (ev_is_active(watcher) && (watcher->events & (EV_READ | EV_WRITE)) == end->wanted_events)
        return;
    ev_io_stop(loop, watcher);
    ev_io_set(watcher, watcher->fd, end->wanted_events);
    if (end->wanted_events)
        ev_io_start(loop, watcher);
}

static void take_turn(void *owner)
{
    static enum outcome (*const steps[])(struct interception *) = {
        [STAGE_PREPARING] = prepare,
        [STAGE_OUTER_HANDSHAKE] = shake_outer_hand,
        [STAGE_INNER_HANDSHAKE] = shake_inner_hand,
        [STAGE_RELAYING] = relay,
        [STAGE_LINGERING] = linger,
    };
    struct interception *interception = owner;
    struct tenant *tenant = interception->tenant;
    interception->inner.wanted_events = interception->outer.wanted_events = 0;
    ERR_clear_error(); /* all connections share the queue of errors */
    enum outcome outcome = steps[interception->stage](interception);
    count_traffic(interception);
    if (outcome == OUTCOME_GOES_ON) {
        turns_ask(&tenant->turns, &interception->turn);
    } else if (outcome == OUTCOME_WAITS) {
        watch(tenant->egress->loop, &interception->inner);
        watch(tenant->egress->loop, &interception->outer);
    } else {
        interception->on_end(interception->owner, outcome == OUTCOME_FINISHED);
    }
}

static void on_socket(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    struct interception *interception = watcher->data;
    turns_ask(&interception->tenant->turns, &interception->turn);
}

static void on_timeout(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct interception *interception = timer->data;
    if (interception->stage <= STAGE_OUTER_HANDSHAKE)
        give_up(interception, "it could not be verified", "it did not answer in time");
    interception->on_end(interception->owner, interception->stage == STAGE_LINGERING);
}

struct interception *interception_start(struct tenant *tenant, const char *name, uint16_t port,
                                        int sandbox_fd, int remote_fd, interception_end_fn *on_end,
                                        void *owner)
{
    struct interception *interception = malloc(sizeof *interception);
    if (!interception)
        return NULL;
    *interception = (struct interception){ .tenant = tenant,
                                           .turn = { .run = take_turn, .owner = interception },
                                           .on_end = on_end,
                                           .owner = owner };
    rewriter_init(&interception->rewriter, name, port, &tenant->policy.transforms);
    ev_io_init(&interception->inner.socket, on_socket, sandbox_fd, 0);
    ev_io_init(&interception->outer.socket, on_socket, remote_fd, 0);
    ev_init(&interception->timeout, on_timeout);
    interception->inner.socket.data = interception->outer.socket.data = interception;
    interception->timeout.data = interception;
    set_timeout(interception, HANDSHAKES_SECONDS);
    turns_ask(&tenant->turns, &interception->turn);
    return interception;
}

static void end_done(struct ev_loop *loop, struct end *end)
{
    ev_io_stop(loop, &end->socket);
    SSL_free(end->tls);
    buffer_done(&end->output);
}

void interception_free(struct interception *interception)
{
    if (!interception)
        return;
    struct ev_loop *loop = interception->tenant->egress->loop;
    turns_cancel(&interception->tenant->turns, &interception->turn);
    ev_timer_stop(loop, &interception->timeout);
    end_done(loop, &interception->inner);
    end_done(loop, &interception->outer);
    buffer_done(&interception->requests);
    rewriter_done(&interception->rewriter);
    free(interception);
}
