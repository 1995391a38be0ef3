#include "server/supervisor/child.h"

#include "common/io.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>

#define SEND_TIMEOUT_SECONDS 10

/* False once there is no more to read for now. */
static bool receive(struct child *child)
{
    AUTO_PACKET struct packet packet = { 0 };
    if (!ev_is_active(&child->link) || wait_readable(child->link.fd, 0) < 0)
        return false;
    int result = packet_receive(child->link.fd, PACKET_MAX_FDS, &packet);
    /* If it left something unread, Linux first reports a reset, and then what it had sent. */
    if (result == -EPIPE)
        result = packet_receive(child->link.fd, PACKET_MAX_FDS, &packet);
    if (result == -EPIPE)
        ev_io_stop(child->loop, &child->link);
    else if (result < 0)
        log_error("the supervisor lost a message of the server's, perhaps for want of descriptors. "
                  "A sandbox may not outlast the server");
    else if (packet.type == SUPERVISION_FINISHED)
        child->has_finished = true;
    else
        child->ops->on_packet(child->owner, child, &packet);
    return result == 0 || result == -EPROTO;
}

static void on_readable(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    receive(watcher->data);
}

static void on_process_exit(struct ev_loop *loop, ev_child *watcher, UNUSED int events)
{
    AUTO_FREE struct child *child = watcher->data;
    ev_child_stop(loop, watcher);
    while (receive(child))
        continue;
    child->ops->on_exit(child->owner, child, watcher->rstatus);
    ev_timer_stop(loop, &child->deadline);
    ev_io_stop(loop, &child->link);
    close_fd(&child->link.fd);
}

static void on_deadline(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct error err;
    child_kill(timer->data,
               error_format(&err, ETIMEDOUT, "it did not answer in %g s", timer->repeat));
}

struct child *child_new(struct ev_loop *loop, pid_t pid, int socket, const struct child_ops *ops,
                        void *owner)
{
    struct child *child = malloc(sizeof *child);
    if (!child) {
        close_fd(&socket);
        return NULL;
    }
    *child = (struct child){ .loop = loop, .ops = ops, .owner = owner };
    ev_io_init(&child->link, on_readable, socket, EV_READ);
    ev_child_init(&child->process, on_process_exit, pid, 0);
    ev_init(&child->deadline, on_deadline);
    child->link.data = child->process.data = child->deadline.data = child;
    ev_io_start(loop, &child->link);
    ev_child_start(loop, &child->process);
    return child;
}

int child_socket_pair(int pair[2], struct error *err)
{
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(err, "create a socket to the supervisor");
    const struct timeval patience = { .tv_sec = SEND_TIMEOUT_SECONDS };
    for (int i = 0; i < 2; i++)
        setsockopt(pair[i], SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    return 0;
}

/* In a session of its own, or it would get a terminal's signals twice. */
int child_settle_in(pid_t supervisor)
{
    if (setsid() < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        return -errno;
    return getppid() == supervisor ? 0 : -(errno = ESRCH);
}

/* Its signals stay blocked until it watches them. */
_Noreturn static void execute(char **command, int socket, pid_t supervisor)
{
    char number[16];
    snprintf(number, sizeof number, "%d", socket);
    if (child_settle_in(supervisor) == 0 && fcntl(socket, F_SETFD, 0) == 0 &&
        setenv(SUPERVISION_VARIABLE, number, 1) == 0)
        execv(command[0], command + 1);
    struct error err;
    error_format_errno(&err, "run %s", command[0]);
    packet_send(socket, SUPERVISION_FAILED, err.message, strlen(err.message), NULL, 0);
    _exit(EXIT_FAILURE);
}

int child_start(struct ev_loop *loop, char **command, const struct welcome *welcome,
                const struct child_ops *ops, void *owner, struct child **out, struct error *err)
{
    int pair[2];
    if (child_socket_pair(pair, err) < 0)
        return error_result(err);
    AUTO_CLOSE int ours = pair[0];
    AUTO_CLOSE int theirs = pair[1];
    pid_t supervisor = getpid();
    pid_t pid =
        packet_send(ours, SUPERVISION_WELCOME, welcome, sizeof *welcome, NULL, 0) < 0 ? -1 : fork();
    if (pid < 0)
        return error_errno(err, "start a process");
    if (pid == 0)
        execute(command, theirs, supervisor);
    struct child *child = child_new(loop, pid, take_fd(&ours), ops, owner);
    if (!child) {
        kill(pid, SIGKILL);
        return error_set(err, ENOMEM, "no memory to start a process");
    }
    *out = child;
    return 0;
}

void child_give_orders(struct child *child, struct orders orders)
{
    if (memcmp(&orders, &child->orders, sizeof orders) == 0)
        return;
    child->orders = orders;
    struct error err;
    int result = packet_send(child->link.fd, SUPERVISION_ORDERS, &orders, sizeof orders, NULL, 0);
    if (result < 0 && result != -EPIPE && result != -ECONNRESET)
        child_kill(child, error_format_errno(&err, "give it orders"));
}

void child_set_deadline(struct child *child, double seconds)
{
    child->deadline.repeat = seconds;
    ev_timer_again(child->loop, &child->deadline);
}

void child_kill(struct child *child, const struct error *reason)
{
    if (!child->failure.code)
        child->failure = *reason;
    /* Once it has been reaped, its pid may be another's. */
    if (ev_is_active(&child->process) && !ev_is_pending(&child->process))
        kill(child->process.pid, SIGKILL);
}
