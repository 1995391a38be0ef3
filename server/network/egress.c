#include "server/network/egress.h"

#include "common/io.h"
#include "common/packet.h"
#include "common/protocol.h"
#include "server/base/log.h"
#include "server/base/tally.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#define START_TIMEOUT_MS 30000
#define RESTART_SECONDS 0.5
#define PROGRAM_FD (CONTROL_FD + 1)

struct egress_process {
    struct ev_loop *loop;
    int program_fd;
    const char *dns_servers, *authorities;
    int control_fd; /* -1 while it is down */
    bool ready;
    ev_io reader, writer;
    ev_child process;
    ev_timer restart;
    TAILQ_HEAD(, egress_ticket) tickets;
};

_Noreturn static void execute(const struct egress_process *egress, int control_fd)
{
    struct error err;
    int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    const int fds[] = { [STDIN_FILENO] = null_fd,
                        [STDOUT_FILENO] = null_fd,
                        /* Only a sanitizer's report may reach the log unescaped. */
                        [STDERR_FILENO] = SANITIZED ? STDERR_FILENO : null_fd,
                        [CONTROL_FD] = control_fd,
                        [PROGRAM_FD] = egress->program_fd };
    char *arguments[] = { "hutch-egress", (char *)(egress->dns_servers ?: ""),
                          (char *)(egress->authorities ?: ""), NULL };
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (keep_only_fds(fds, ARRAY_SIZE(fds), &err) == 0) {
        control_fd = CONTROL_FD;
        fcntl(PROGRAM_FD, F_SETFD, FD_CLOEXEC);
        fexecve(PROGRAM_FD, arguments, (char *[]){ NULL });
        error_format_errno(&err, "run hutch-egress");
    }
    packet_send_error(control_fd, &err);
    _exit(EXIT_FAILURE);
}

static int launch(struct egress_process *egress, struct error *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(err, "create a socket");
    AUTO_CLOSE int ours = pair[0];
    AUTO_CLOSE int theirs = pair[1];
    pid_t pid = fork();
    if (pid < 0)
        return error_errno(err, "fork");
    if (pid == 0)
        execute(egress, theirs);

    egress->control_fd = take_fd(&ours);
    ev_io_set(&egress->reader, egress->control_fd, EV_READ);
    ev_io_set(&egress->writer, egress->control_fd, EV_WRITE);
    ev_io_start(egress->loop, &egress->reader);
    ev_child_set(&egress->process, pid, 0);
    ev_child_start(egress->loop, &egress->process);
    return 0;
}

static void end_process(struct egress_process *egress)
{
    if (ev_is_active(&egress->process))
        kill(egress->process.pid, SIGKILL);
    ev_child_stop(egress->loop, &egress->process);
    ev_io_stop(egress->loop, &egress->reader);
    ev_io_stop(egress->loop, &egress->writer);
    close_fd(&egress->control_fd);
    egress->ready = false;
}

static void go_down(struct egress_process *egress, const struct error *err)
{
    log_error("egress: %s; starting it again", err->message);
    tally.egress_failures++;
    end_process(egress);
    ev_timer_again(egress->loop, &egress->restart);
}

/* It says READY once, and nothing else. */
static int receive_ready(struct egress_process *egress, struct error *err)
{
    AUTO_PACKET struct packet packet = { 0 };
    int result = packet_receive(egress->control_fd, 0, &packet);
    if (result == -EAGAIN)
        return 0;
    if (result == 0 && packet.type == MESSAGE_FAILED)
        return error_from_wire(err, packet.payload, packet.size);
    if (result < 0 || packet.type != MESSAGE_READY || egress->ready)
        return error_set(err, EIO,
                         result == -EPIPE ? "the process died" : "the process broke the protocol");
    egress->ready = true;
    ev_io_start(egress->loop, &egress->writer);
    return 0;
}

static void on_readable(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    struct error err;
    if (receive_ready(watcher->data, &err) < 0)
        go_down(watcher->data, &err);
}

static void on_writable(struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    struct egress_process *egress = watcher->data;
    struct egress_ticket *ticket = TAILQ_FIRST(&egress->tickets);
    if (!ticket)
        ev_io_stop(loop, watcher);
    else if (ticket->send(ticket->owner, egress->control_fd) != -EAGAIN)
        egress_unqueue(ticket);
}

/* The control socket's end of file reports the death; this only keeps us from killing a reused pid.
 */
static void on_process_exit(struct ev_loop *loop, ev_child *watcher, UNUSED int events)
{
    ev_child_stop(loop, watcher);
}

static void on_restart(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct error err;
    ev_timer_stop(loop, timer);
    if (launch(timer->data, &err) < 0)
        go_down(timer->data, &err);
}

static int start_first(struct egress_process *egress, struct error *err)
{
    if (launch(egress, err) < 0)
        return error_result(err);
    if (wait_readable(egress->control_fd, START_TIMEOUT_MS) < 0)
        return error_errno(err, "wait for it");
    return receive_ready(egress, err);
}

int egress_new(struct ev_loop *loop, int program_fd, const char *dns_servers,
               const char *authorities, struct egress_process **out, struct error *err)
{
    struct egress_process *egress = malloc(sizeof *egress);
    if (!egress)
        return error_errno(err, "start egress");
    *egress = (struct egress_process){ .loop = loop,
                                       .program_fd = program_fd,
                                       .dns_servers = dns_servers,
                                       .authorities = authorities,
                                       .control_fd = -1 };
    TAILQ_INIT(&egress->tickets);
    ev_init(&egress->reader, on_readable);
    ev_init(&egress->writer, on_writable);
    ev_init(&egress->process, on_process_exit);
    ev_timer_init(&egress->restart, on_restart, 0, RESTART_SECONDS);
    egress->reader.data = egress->writer.data = egress->restart.data = egress;
    if (start_first(egress, err) < 0) {
        egress_free(egress);
        return error_wrap(err, "egress could not start");
    }
    *out = egress;
    return 0;
}

void egress_free(struct egress_process *egress)
{
    if (!egress)
        return;
    end_process(egress);
    ev_timer_stop(egress->loop, &egress->restart);
    free(egress);
}

int egress_open_process(const struct egress_process *egress)
{
    return ev_is_active(&egress->process) ? (int)syscall(SYS_pidfd_open, egress->process.pid, 0)
                                          : -1;
}

void egress_retire(struct egress_process *egress)
{
    ev_timer_stop(egress->loop, &egress->restart);
    ev_io_stop(egress->loop, &egress->reader);
    ev_io_stop(egress->loop, &egress->writer);
    close_fd(&egress->control_fd);
    egress->ready = false;
}

bool egress_is_running(const struct egress_process *egress)
{
    return ev_is_active(&egress->process);
}

void egress_queue(struct egress_process *egress, struct egress_ticket *ticket)
{
    ticket->queued_at = egress;
    TAILQ_INSERT_TAIL(&egress->tickets, ticket, link);
    if (egress->ready)
        ev_io_start(egress->loop, &egress->writer);
}

void egress_unqueue(struct egress_ticket *ticket)
{
    struct egress_process *egress = take_pointer(&ticket->queued_at);
    if (egress)
        TAILQ_REMOVE(&egress->tickets, ticket, link);
}
