#include "server/sandboxes/template.h"

#include "common/io.h"
#include "common/packet.h"
#include "common/protocol.h"
#include "server/base/log.h"
#include "server/sandboxes/template_exec.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>

#define SPAWN_TIMEOUT_SECONDS 20.0
#define RESTART_MIN_SECONDS 0.1
#define RESTART_MAX_SECONDS 600.0

struct template_process {
    struct ev_loop *loop;
    const struct template_view *view;
    const struct template_settings *settings;
    const struct template_ops *ops;
    void *owner;

    bool ready;
    ev_child process; /* active while there is one */
    ev_io control;    /* active while it is of use */
    ev_io output;     /* its stdout and stderr */
    ev_timer timer;   /* the next start, or else the deadline for its next answer */
    double restart_seconds;
    TAILQ_HEAD(, spawn_request) requests; /* answered in order */
};

static void set_timer(struct template_process *tpl, double seconds)
{
    tpl->timer.repeat = seconds;
    ev_timer_again(tpl->loop, &tpl->timer);
}

static void stop_watching(struct ev_loop *loop, ev_io *watcher)
{
    if (!ev_is_active(watcher))
        return;
    ev_io_stop(loop, watcher);
    close_fd(&watcher->fd);
}

static bool log_output(const struct template_process *tpl)
{
    char text[4 * KIB], *rest = text;
    ssize_t count = read(tpl->output.fd, text, sizeof text - 1);
    text[MAX(count, 0)] = '\0';
    for (const char *line; (line = strsep(&rest, "\n"));)
        if (*line)
            log_warning("template %s: %s", tpl->settings->name, line);
    return count != 0;
}

static void on_output(struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    if (!log_output(watcher->data))
        stop_watching(loop, watcher);
}

static void end_process(struct template_process *tpl, const struct error *err)
{
    tpl->ready = false;
    if (ev_is_active(&tpl->process))
        kill(tpl->process.pid, SIGKILL);
    ev_child_stop(tpl->loop, &tpl->process);
    ev_timer_stop(tpl->loop, &tpl->timer);
    if (ev_is_active(&tpl->output))
        log_output(tpl);
    stop_watching(tpl->loop, &tpl->output);
    stop_watching(tpl->loop, &tpl->control);

    for (struct spawn_request *request; (request = TAILQ_FIRST(&tpl->requests));) {
        TAILQ_REMOVE(&tpl->requests, request, link);
        request->on_answer(request->owner, 0, err);
    }
}

static void go_down(struct template_process *tpl, struct error *err)
{
    if (err->code == ENOPKG && tpl->view->build_command && !tpl->view->fault.code)
        error_suffix(err, "Run: %s", tpl->view->build_command);
    error_prefix(err, "the template '%s' failed", tpl->settings->name);
    end_process(tpl, err);
    set_timer(tpl, tpl->restart_seconds);
    tpl->restart_seconds = MIN(2 * tpl->restart_seconds, RESTART_MAX_SECONDS);
    tpl->ops->on_down(tpl->owner, err);
}

static void answer_request(struct template_process *tpl, pid_t pid, const struct error *err)
{
    struct spawn_request *request = TAILQ_FIRST(&tpl->requests);
    TAILQ_REMOVE(&tpl->requests, request, link);
    set_timer(tpl, TAILQ_EMPTY(&tpl->requests) ? 0 : SPAWN_TIMEOUT_SECONDS);
    request->on_answer(request->owner, pid, err);
}

static int handle_packet(struct template_process *tpl, const struct packet *packet,
                         struct error *err)
{
    bool is_awaited = !TAILQ_EMPTY(&tpl->requests);
    pid_t pid;
    if (packet->type == MESSAGE_READY && !tpl->ready) {
        tpl->ready = true;
        tpl->restart_seconds = RESTART_MIN_SECONDS;
        ev_timer_stop(tpl->loop, &tpl->timer);
        tpl->ops->on_ready(tpl->owner);
    } else if (packet->type == MESSAGE_SPAWNED && is_awaited && packet->size == sizeof pid) {
        memcpy(&pid, packet->payload, sizeof pid);
        answer_request(tpl, pid, NULL);
    } else if (packet->type == MESSAGE_FAILED) {
        error_from_wire(err, packet->payload, packet->size);
        if (!is_awaited)
            return error_result(err);
        answer_request(tpl, 0, err);
    } else {
        return error_set(err, EPROTO, "it sent an unexpected message");
    }
    return 0;
}

/* Returns 1 for a packet, 0 if there is none, and an error if the template is no more use. */
static int receive_packet(struct template_process *tpl, struct error *err)
{
    AUTO_PACKET struct packet packet = { 0 };
    int result = packet_receive(tpl->control.fd, 0, &packet);
    if (result == -EPIPE)
        stop_watching(tpl->loop, &tpl->control); /* its exit will say why */
    if (result == -EPIPE || result == -EAGAIN)
        return 0;
    if (result < 0)
        return error_errno(err, "read from the template");
    return handle_packet(tpl, &packet, err) < 0 ? error_result(err) : 1;
}

static void on_control(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    struct error err;
    if (receive_packet(watcher->data, &err) < 0)
        go_down(watcher->data, &err);
}

static void on_process_exit(struct ev_loop *loop, ev_child *watcher, UNUSED int events)
{
    struct template_process *tpl = watcher->data;
    ev_child_stop(loop, watcher);

    /* Its last packets may name the cause, or sandboxes that it did make. */
    struct error err;
    int result = 1;
    while (result > 0 && ev_is_active(&tpl->control))
        result = receive_packet(tpl, &err);
    char how[WAIT_STATUS_TEXT_BYTES];
    if (result >= 0)
        error_format(&err, EIO, "it ended with %s", describe_wait_status(watcher->rstatus, how));
    go_down(tpl, &err);
}

static void watch(struct template_process *tpl, ev_io *watcher, int fd)
{
    ev_io_set(watcher, fd, EV_READ);
    ev_io_start(tpl->loop, watcher);
}

static int launch(struct template_process *tpl, struct error *err)
{
    if (tpl->view->fault.code) {
        *err = tpl->view->fault;
        return error_result(err);
    }
    int pair[2], ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(err, "create the template's socket");
    AUTO_CLOSE int their_control = pair[1];
    watch(tpl, &tpl->control, pair[0]);
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "create the template's pipe");
    AUTO_CLOSE int their_output = ends[1];
    watch(tpl, &tpl->output, ends[0]);

    if (fcntl(pair[0], F_SETFL, O_NONBLOCK) < 0 || fcntl(ends[0], F_SETFL, O_NONBLOCK) < 0)
        return error_errno(err, "set up the template's socket");
    pid_t pid = template_exec(&tpl->view->view, tpl->settings, their_control, their_output, err);
    if (pid < 0)
        return pid;

    ev_child_set(&tpl->process, pid, 0);
    ev_child_start(tpl->loop, &tpl->process);
    set_timer(tpl, tpl->settings->max_startup_seconds);
    return 0;
}

static void on_timer(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct template_process *tpl = timer->data;
    struct error err;
    if (ev_is_active(&tpl->process))
        go_down(tpl, error_format(&err, ETIMEDOUT, "it gave no answer in %g s%s", timer->repeat,
                                  tpl->ready ? "" : " (max-startup-seconds)"));
    else if (launch(tpl, &err) < 0)
        go_down(tpl, &err);
}

struct template_process *template_new(struct ev_loop *loop, const struct template_view *view,
                                      const struct template_settings *settings,
                                      const struct template_ops *ops, void *owner)
{
    struct template_process *tpl = malloc(sizeof *tpl);
    if (!tpl)
        return NULL;
    *tpl = (struct template_process){ .loop = loop,
                                      .view = view,
                                      .settings = settings,
                                      .ops = ops,
                                      .owner = owner,
                                      .restart_seconds = RESTART_MIN_SECONDS };
    TAILQ_INIT(&tpl->requests);
    ev_init(&tpl->process, on_process_exit);
    ev_init(&tpl->control, on_control);
    ev_init(&tpl->output, on_output);
    bool waits_for_use = settings->role == TEMPLATE_DISPLACED; /* until template_hurry */
    ev_timer_init(&tpl->timer, on_timer, waits_for_use ? RESTART_MAX_SECONDS : 0, 0);
    tpl->process.data = tpl->control.data = tpl->output.data = tpl->timer.data = tpl;
    if (!waits_for_use)
        ev_timer_start(loop, &tpl->timer);
    return tpl;
}

void template_free(struct template_process *tpl)
{
    if (!tpl)
        return;
    end_process(tpl, error_format(&(struct error){ 0 }, ECANCELED, "the server is stopping"));
    free(tpl);
}

void template_hurry(struct template_process *tpl)
{
    if (!ev_is_active(&tpl->process) &&
        ev_timer_remaining(tpl->loop, &tpl->timer) > RESTART_MIN_SECONDS)
        set_timer(tpl, RESTART_MIN_SECONDS);
}

bool template_is_ready(const struct template_process *tpl)
{
    return tpl->ready && ev_is_active(&tpl->control);
}

const struct template_view *template_get_view(const struct template_process *tpl)
{
    return tpl->view;
}

int template_spawn(struct template_process *tpl, const struct sandbox_spec *spec, const int *fds,
                   size_t fd_count, struct spawn_request *request, struct error *err)
{
    if (packet_send(tpl->control.fd, MESSAGE_SPAWN, spec, sizeof *spec, fds, fd_count) < 0)
        return error_errno(err, "ask the template for a sandbox");
    if (TAILQ_EMPTY(&tpl->requests))
        set_timer(tpl, SPAWN_TIMEOUT_SECONDS);
    TAILQ_INSERT_TAIL(&tpl->requests, request, link);
    return 0;
}
