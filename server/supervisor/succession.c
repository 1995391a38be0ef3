#include "server/supervisor/succession.h"

#include "common/io.h"
#include "server/supervisor/notify.h"

#include <sys/wait.h>

/* A template's start-up script may take minutes, and is stopped by its own limit. */
#define PREPARE_SECONDS 1800.0
#define TAKE_OVER_SECONDS 60.0
#define EXIT_SECONDS 30.0
/* A server that dies sooner than this is taken to have failed to start. */
#define SETTLED_SECONDS 0.05
#define RESTART_ATTEMPTS 10
#define RESTART_MIN_SECONDS 0.05
#define RESTART_MAX_SECONDS 10.0

static const struct child_ops child_ops;

static enum replacement_stage stage_of(const struct succession *succession)
{
    if (!succession->successor || succession->abandonment.code)
        return REPLACEMENT_NONE;
    return succession->successor_is_prepared ? REPLACEMENT_READY : REPLACEMENT_COMING;
}

/* A successor that is abandoned has none of the sandboxes, so its stop ends only itself. */
static void give_orders(struct succession *succession)
{
    struct orders orders = { succession->stop_count, succession->drains, stage_of(succession) };
    if (succession->server)
        child_give_orders(succession->server, orders);
    if (succession->successor && succession->abandonment.code)
        child_give_orders(succession->successor, (struct orders){ .stop_count = 1 });
    for (size_t i = 0; i < succession->retired_count; i++) {
        bool must_go = succession->is_over || i + RETIRED_MAX / 2 < succession->retired_count;
        child_give_orders(
            succession->retired[i],
            (struct orders){ MAX(succession->stop_count, must_go), false, REPLACEMENT_DONE });
    }
}

static void end(struct succession *succession, int status)
{
    succession->is_over = true;
    succession->exit_status = status;
    for (size_t i = 0; i < succession->retired_count; i++)
        child_set_deadline(succession->retired[i], EXIT_SECONDS);
}

/* Too late once it has the holdings: the server, which stands still, then waits for the outcome. */
static void abandon_successor(struct succession *succession, const struct error *reason)
{
    if (!succession->successor || succession->successor_has_holdings ||
        succession->abandonment.code)
        return;
    succession->abandonment = *reason;
    child_set_deadline(succession->successor, EXIT_SECONDS);
}

static int start_successor(struct succession *succession, struct error *err)
{
    succession->welcome.generation++;
    succession->welcome.follows_crash = !succession->server;
    succession->successor_is_prepared = succession->successor_has_holdings = false;
    succession->abandonment = (struct error){ 0 };
    if (child_start(succession->loop, succession->command, &succession->welcome, &child_ops,
                    succession, &succession->successor, err) < 0)
        return error_result(err);
    child_set_deadline(succession->successor, PREPARE_SECONDS);
    return 0;
}

static void end_replacement(struct succession *succession, const struct error *failure)
{
    if (!succession->is_replacing)
        return;
    succession->is_replacing = false;
    if (failure)
        log_error("the server was not replaced: %s", failure->message);
    reload_socket_answer(&succession->reloads, failure);
}

static int check_replaceable(const struct succession *succession, struct error *err)
{
    if (succession->stop_count > 0 || succession->drains)
        return error_set(err, ESHUTDOWN, "it is %s",
                         succession->stop_count > 0 ? "stopping" : "draining");
    if (succession->retired_count == RETIRED_MAX)
        return error_set(err, EBUSY, "%d earlier servers have yet to exit", RETIRED_MAX);
    return 0;
}

static bool is_served(const struct succession *succession)
{
    return succession->server && !succession->successor_has_holdings;
}

static void release_parked(struct succession *succession)
{
    if (!is_served(succession) && !succession->is_over)
        return;
    /* After one failure the rest are closed, so that a server which hangs is waited for once. */
    bool can_send = is_served(succession);
    while (succession->parked_count > 0) {
        AUTO_CLOSE int fd = succession->parked[--succession->parked_count];
        can_send = can_send && packet_send(succession->server->link.fd, SUPERVISION_CONNECTION,
                                           NULL, 0, &fd, 1) == 0;
    }
}

/* Call after every event. */
static void advance(struct succession *succession)
{
    struct error err;
    if (succession->is_replacement_due && succession->has_served && succession->server &&
        !succession->successor) {
        succession->is_replacement_due = false;
        succession->is_replacing = true;
        reload_socket_begin(&succession->reloads);
        if (check_replaceable(succession, &err) < 0 || start_successor(succession, &err) < 0)
            end_replacement(succession, &err);
        else
            log_info("replacing the server with %s", succession->command[0]);
    }
    give_orders(succession);
    release_parked(succession);
}

static void hand_over(struct succession *succession)
{
    struct child *successor = succession->successor;
    struct error err;
    succession->successor_has_holdings = true;
    child_set_deadline(successor, TAKE_OVER_SECONDS);
    if (holdings_send(&succession->holdings, successor->link.fd, &err) < 0)
        child_kill(successor, &err);
    else if (packet_send(successor->link.fd, SUPERVISION_TAKE_OVER, NULL, 0, NULL, 0) < 0)
        child_kill(successor, error_format_errno(&err, "hand it the sandboxes"));
}

static void promote_successor(struct succession *succession)
{
    if (succession->server)
        succession->retired[succession->retired_count++] = succession->server;
    succession->server = take_pointer(&succession->successor);
    succession->successor_has_holdings = false;
    succession->serving_since = ev_now(succession->loop);
    child_set_deadline(succession->server, 0);
    holdings_settle_loans(&succession->holdings, true);
    end_replacement(succession, NULL);
}

static struct error read_failure(const struct packet *packet)
{
    struct error err;
    error_format(&err, EIO, "%.*s", (int)packet->size, packet->payload);
    return err;
}

static void on_successors_packet(struct succession *succession, const struct packet *packet)
{
    struct child *successor = succession->successor;
    if (packet->type == SUPERVISION_FAILED && !successor->failure.code) {
        successor->failure = read_failure(packet);
    } else if (packet->type == SUPERVISION_PREPARED && !succession->successor_is_prepared &&
               !succession->abandonment.code) {
        succession->successor_is_prepared = true;
        child_set_deadline(successor, PREPARE_SECONDS);
        if (!succession->server)
            hand_over(succession);
    } else if (packet->type == SUPERVISION_SERVING && succession->successor_has_holdings) {
        promote_successor(succession);
    }
}

static void on_servers_packet(struct succession *succession, struct packet *packet)
{
    struct error err;
    bool awaits_release =
        stage_of(succession) == REPLACEMENT_READY && !succession->successor_has_holdings;
    if (packet->type == SUPERVISION_HOLD || (packet->type == SUPERVISION_LEND && awaits_release)) {
        if (holdings_add(&succession->holdings, packet, &err) < 0)
            log_error("a sandbox will not outlast the server: %s", err.message);
    } else if (packet->type == SUPERVISION_RELEASED && awaits_release) {
        hand_over(succession);
    } else if (packet->type == SUPERVISION_FAILED && awaits_release) {
        err = read_failure(packet);
        abandon_successor(succession, &err);
    } else if (packet->type == SUPERVISION_SERVING && !succession->has_served) {
        succession->has_served = true;
        log_show_times();
    } else if (packet->type == SUPERVISION_REPLACE) {
        succession->is_replacement_due = true;
    } else if (packet->type == SUPERVISION_NOTIFY || packet->type == SUPERVISION_NOTIFY_IF_IDLE) {
        notify_send(succession->notify_fd, packet->type == SUPERVISION_NOTIFY, packet->payload,
                    packet->size);
    }
}

/* News is dropped while no server serves. A call in progress speaks again. */
static void on_retired_packet(struct succession *succession, struct packet *packet)
{
    if ((packet->type == SUPERVISION_IN_USE || packet->type == SUPERVISION_TRAFFIC) &&
        is_served(succession))
        packet_send(succession->server->link.fd, packet->type, packet->payload, packet->size, NULL,
                    0);
    else if (packet->type == SUPERVISION_CONNECTION && packet->fd_count == 1 &&
             succession->parked_count < PARKED_MAX)
        succession->parked[succession->parked_count++] = take_fd(&packet->fds[0]);
}

static void on_packet(void *owner, struct child *child, struct packet *packet)
{
    struct succession *succession = owner;
    if (child == succession->server)
        on_servers_packet(succession, packet);
    else if (child == succession->successor)
        on_successors_packet(succession, packet);
    else
        on_retired_packet(succession, packet);
    advance(succession);
}

static void restart(struct succession *succession)
{
    ev_timer_stop(succession->loop, &succession->restart);
    if (succession->failure_count == RESTART_ATTEMPTS || succession->stop_count > 1) {
        if (succession->stop_count > 1)
            log_error("a second signal came while there was no server, and the sandboxes end");
        else
            log_error("the server failed %d times in a row, and its sandboxes end",
                      RESTART_ATTEMPTS);
        end(succession, W_EXITCODE(EXIT_FAILURE, 0));
        return;
    }
    double seconds = RESTART_MIN_SECONDS * ((1U << succession->failure_count) - 1);
    ev_timer_set(&succession->restart, MIN(seconds, RESTART_MAX_SECONDS), 0);
    ev_timer_start(succession->loop, &succession->restart);
}

static void note_failed_restart(struct succession *succession, const struct error *failure)
{
    log_error("the server could not be started again: %s", failure->message);
    succession->failure_count++;
    restart(succession);
}

static void on_restart_due(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct error err;
    if (start_successor(timer->data, &err) < 0)
        note_failed_restart(timer->data, &err);
}

static struct error explain_exit(const struct child *child, int status)
{
    struct error err = child->failure;
    char how[WAIT_STATUS_TEXT_BYTES];
    if (!err.code)
        error_format(&err, EIO, "it ended with %s", describe_wait_status(status, how));
    return err;
}

static void on_server_exit(struct succession *succession, int status)
{
    const struct child *server = take_pointer(&succession->server);
    struct error err = explain_exit(server, status);
    if (server->has_finished || !succession->has_served) {
        if (WIFSIGNALED(status))
            log_error("the server has died: %s", err.message);
        end(succession, status);
        if (succession->successor)
            child_kill(succession->successor, error_format(&err, ESHUTDOWN, "it has stopped"));
        return;
    }
    log_error("the server has died, and is started again: %s", err.message);
    /* One that dies each time that it saves must not keep a stop from ending. */
    bool had_settled = ev_now(succession->loop) - succession->serving_since >= SETTLED_SECONDS &&
                       succession->stop_count == 0;
    succession->failure_count = had_settled ? 0 : succession->failure_count + 1;
    /* One that has yet to try a sandbox would keep the clients waiting. */
    if (stage_of(succession) == REPLACEMENT_COMING)
        child_kill(succession->successor, error_format(&succession->abandonment, EIO, "it died"));
    else if (stage_of(succession) == REPLACEMENT_READY && !succession->successor_has_holdings)
        hand_over(succession);
    if (!succession->successor)
        restart(succession);
}

static void on_successor_exit(struct succession *succession, int status)
{
    struct error err = explain_exit(take_pointer(&succession->successor), status);
    bool was_replacing = succession->is_replacing;
    succession->successor_has_holdings = false;
    holdings_settle_loans(&succession->holdings, false);
    if (succession->abandonment.code)
        err = succession->abandonment;
    else if (was_replacing && !succession->is_over)
        error_prefix(&err, "the new one could not take over");
    end_replacement(succession, &err);
    if (succession->server || succession->is_over)
        return;
    if (was_replacing)
        restart(succession);
    else
        note_failed_restart(succession, &err);
}

static void forget_retired(struct succession *succession, const struct child *child)
{
    size_t kept = 0;
    for (size_t i = 0; i < succession->retired_count; i++)
        if (succession->retired[i] != child)
            succession->retired[kept++] = succession->retired[i];
    succession->retired_count = kept;
}

static void on_child_exit(void *owner, struct child *child, int status)
{
    struct succession *succession = owner;
    if (child == succession->server)
        on_server_exit(succession, status);
    else if (child == succession->successor)
        on_successor_exit(succession, status);
    else
        forget_retired(succession, child);
    advance(succession);
}

static const struct child_ops child_ops = { on_packet, on_child_exit };

static void on_reload_request(void *owner)
{
    succession_replace(owner);
}

int succession_init(struct succession *succession, struct ev_loop *loop, char **command,
                    const struct supervisor_setup *setup, struct error *err)
{
    *succession =
        (struct succession){ .loop = loop, .command = command, .notify_fd = setup->notify_fd };
    memcpy(succession->welcome.version, handover_version, sizeof handover_version);
    memcpy(succession->welcome.foundation, setup->foundation, sizeof setup->foundation);
    holdings_init(&succession->holdings, loop);
    ev_init(&succession->restart, on_restart_due);
    succession->restart.data = succession;
    succession->server = child_new(loop, setup->first_pid, setup->first_fd, &child_ops, succession);
    if (!succession->server)
        return error_set(err, ENOMEM, "no memory to watch the server");
    /* A server whose disk is full must still start. */
    if (reload_socket_open(&succession->reloads, loop, setup->state_fd, on_reload_request,
                           succession, err) < 0)
        log_warning("hutchd reload will not work, though SIGUSR2 will: %s", err->message);
    return 0;
}

static void forestall_replacement(struct succession *succession)
{
    struct error err;
    if (succession->server && check_replaceable(succession, &err) < 0)
        abandon_successor(succession, &err);
    advance(succession);
}

void succession_stop(struct succession *succession)
{
    if (++succession->stop_count > 1 && ev_is_active(&succession->restart))
        restart(succession);
    forestall_replacement(succession);
}

void succession_drain(struct succession *succession)
{
    succession->drains = true;
    forestall_replacement(succession);
}

void succession_replace(struct succession *succession)
{
    succession->is_replacement_due = true;
    advance(succession);
}

bool succession_has_ended(const struct succession *succession)
{
    return succession->is_over && !succession->successor && succession->retired_count == 0;
}
