#include "server/host/supervision.h"

#include "common/format.h"
#include "common/io.h"
#include "common/text.h"
#include "server/base/installed.h"
#include "server/supervisor/child.h"
#include "server/supervisor/notify.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>

/* The supervisor's arguments: a socket with its setup, the program, and the program's argv. */
static char **list_arguments(char *socket_number, char *program, char **argv)
{
    size_t count = 0;
    while (argv[count])
        count++;
    char **list = calloc(3 + count + 1, sizeof *list);
    if (!list)
        return NULL;
    memcpy(list, (char *[]){ SUPERVISOR_PROGRAM, socket_number, program }, 3 * sizeof *list);
    memcpy(list + 3, argv, count * sizeof *list);
    return list;
}

/* Returns only after a failure. */
static int become_supervisor(const char *path, const struct supervisor_request *request,
                             struct error *err)
{
    const struct supervisor_setup *setup = &request->setup;
    char program[PATH_MAX], number[16];
    int pair[2];
    if (!realpath("/proc/self/exe", program) || socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair) < 0 ||
        packet_send(pair[0], SUPERVISION_WELCOME, setup, sizeof *setup, NULL, 0) < 0)
        return error_errno(err, "start the supervisor");
    close_fd(&pair[0]);
    snprintf(number, sizeof number, "%d", pair[1]);
    for (size_t i = 0; i < request->fd_count; i++)
        fcntl(request->fds[i], F_SETFD, 0);
    fcntl(setup->first_fd, F_SETFD, 0);
    fcntl(setup->notify_fd, F_SETFD, 0);
    AUTO_FREE char **arguments = list_arguments(number, program, request->argv);
    if (arguments)
        execv(path, arguments);
    return error_errno(err, "run %s", path);
}

int supervision_begin(struct supervision *supervision, struct supervisor_request *request,
                      struct error *err)
{
    char path[PATH_MAX];
    int pair[2];
    if (installed_find(SUPERVISOR_PROGRAM, path, err) < 0 || child_socket_pair(pair, err) < 0)
        return error_result(err);
    AUTO_CLOSE int supervisors = pair[0];
    AUTO_CLOSE int ours = pair[1];
    AUTO_CLOSE int notify_fd = notify_open();

    /* Each of the two takes these when it is ready to, and none is lost in between. */
    sigset_t signals;
    sigemptyset(&signals);
    for (const int *number = (int[]){ SIGTERM, SIGINT, SIGHUP, SIGCHLD, 0 }; *number; number++)
        sigaddset(&signals, *number);
    sigprocmask(SIG_BLOCK, &signals, NULL);

    pid_t supervisor = getpid();
    /* Sandboxes fall to the supervisor when their server has gone. */
    pid_t pid = prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 ? -1 : fork();
    if (pid < 0)
        return error_errno(err, "start the supervisor");
    if (pid > 0) {
        request->setup.first_pid = pid;
        request->setup.first_fd = supervisors;
        request->setup.notify_fd = notify_fd;
        int result = become_supervisor(path, request, err);
        kill(pid, SIGKILL);
        return result;
    }
    if (child_settle_in(supervisor) < 0)
        _exit(EXIT_FAILURE);
    *supervision = (struct supervision){ .fd = take_fd(&ours), .supervisor = supervisor };
    return 0;
}

int supervision_join(struct supervision *supervision, void *foundation, size_t size,
                     struct error *err)
{
    const char *number = getenv(SUPERVISION_VARIABLE);
    uint64_t fd;
    if (!number)
        return 0;
    if (!parse_unsigned(number, INT32_MAX, &fd) ||
        close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC) < 0)
        return error_set(err, EINVAL, SUPERVISION_VARIABLE " is only for the supervisor to set");
    unsetenv(SUPERVISION_VARIABLE);

    AUTO_PACKET struct packet packet = { 0 };
    if (packet_receive((int)fd, 0, &packet) < 0 || packet.type != SUPERVISION_WELCOME)
        return error_set(err, EINVAL, SUPERVISION_VARIABLE " is only for the supervisor to set");
    *supervision = (struct supervision){ .fd = (int)fd, .supervisor = getppid() };
    struct welcome welcome;
    if (packet.size != sizeof welcome ||
        memcmp(packet.payload, handover_version, sizeof handover_version) != 0)
        return error_set(err, EPROTONOSUPPORT,
                         "it cannot speak to the running sandboxes (they have %.*s, and it has "
                         "%s). Stop the server and start it again",
                         HANDOVER_VERSION_BYTES, packet.payload, handover_version);
    memcpy(&welcome, packet.payload, sizeof welcome);
    supervision->generation = welcome.generation;
    supervision->follows_crash = welcome.follows_crash;
    memcpy(foundation, welcome.foundation, size);
    return 0;
}

int supervision_tie(const struct supervision *supervision, struct error *err)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        return error_errno(err, "tie the server to the supervisor");
    if (getppid() != supervision->supervisor)
        _exit(EXIT_FAILURE);
    return 0;
}

static void keep_holding(struct supervision *supervision, struct packet *packet)
{
    struct holding holding = { .size = MIN(packet->size, sizeof holding.payload),
                               .fd_count = packet->fd_count };
    memcpy(holding.payload, packet->payload, holding.size);
    memcpy(holding.fds, packet->fds, sizeof holding.fds);
    if (buffer_append(&supervision->holdings, &holding, sizeof holding) < 0)
        error_format(&supervision->failure, ENOMEM, "no memory for the running sandboxes");
    else
        packet->fd_count = 0;
}

static void receive(struct supervision *supervision, bool stands_still)
{
    AUTO_PACKET struct packet packet = { 0 };
    int result = packet_receive(supervision->fd, PACKET_MAX_FDS, &packet);
    if (result == -EPIPE)
        _exit(EXIT_FAILURE);
    if (result < 0)
        error_format(&supervision->failure, EMFILE, "no descriptors for the running sandboxes");
    else if (packet.type == SUPERVISION_ORDERS && packet.size == sizeof supervision->orders)
        memcpy(&supervision->orders, packet.payload, packet.size);
    else if (packet.type == SUPERVISION_HOLD)
        keep_holding(supervision, &packet);
    else if (packet.type == SUPERVISION_TAKE_OVER)
        supervision->may_take_over = true;
    else if (packet.type == SUPERVISION_CONNECTION && packet.fd_count == 1 &&
             supervision->on_connection)
        supervision->on_connection(supervision->owner, take_fd(&packet.fds[0]));
    else if (packet.type == SUPERVISION_IN_USE && packet.size > 0 &&
             packet.payload[packet.size - 1] == '\0' && supervision->on_use && !stands_still)
        supervision->on_use(supervision->owner, packet.payload);
    else if (packet.type == SUPERVISION_TRAFFIC && supervision->on_traffic)
        supervision->on_traffic(supervision->owner, packet.payload, packet.size);
}

void supervision_receive(struct supervision *supervision)
{
    receive(supervision, true);
}

static void on_readable(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    if (wait_readable(watcher->fd, 0) == 0)
        receive(watcher->data, false);
}

void supervision_watch(struct supervision *supervision, struct ev_loop *loop)
{
    ev_io_init(&supervision->watcher, on_readable, supervision->fd, EV_READ);
    supervision->watcher.data = supervision;
    ev_io_start(loop, &supervision->watcher);
}

void supervision_drop_holdings(struct supervision *supervision)
{
    struct holding *holdings = (struct holding *)buffer_data(&supervision->holdings);
    for (size_t i = 0; i < buffer_size(&supervision->holdings) / sizeof *holdings; i++)
        while (holdings[i].fd_count > 0)
            close_fd(&holdings[i].fds[--holdings[i].fd_count]);
    buffer_done(&supervision->holdings);
}

void supervision_done(struct supervision *supervision)
{
    supervision_drop_holdings(supervision);
    if (supervision->fd >= 0)
        supervision_say(supervision, SUPERVISION_FINISHED, &(struct error){ 0 });
    close_fd(&supervision->fd);
}

static int send_packet(const struct supervision *supervision, uint32_t type, struct iovec payload,
                       const int *fds, size_t fd_count, int flags, struct error *err)
{
    struct iovec parts[] = { { &type, sizeof type }, payload };
    if (send_with_fds(supervision->fd, parts, ARRAY_SIZE(parts), fds, fd_count, flags) < 0)
        return error_errno(err, "reach the supervisor");
    return 0;
}

int supervision_hold(const struct supervision *supervision, const void *payload, size_t size,
                     const int *fds, size_t fd_count, struct error *err)
{
    return send_packet(supervision, SUPERVISION_HOLD, (struct iovec){ (void *)payload, size }, fds,
                       fd_count, MSG_DONTWAIT, err);
}

int supervision_lend(const struct supervision *supervision, const void *payload, size_t size,
                     const int *fds, size_t fd_count, struct error *err)
{
    return send_packet(supervision, SUPERVISION_LEND, (struct iovec){ (void *)payload, size }, fds,
                       fd_count, 0, err);
}

int supervision_say(const struct supervision *supervision, enum supervision_message type,
                    struct error *err)
{
    return send_packet(supervision, type, (struct iovec){ 0 }, NULL, 0, 0, err);
}

void supervision_pass_connection(const struct supervision *supervision, int fd)
{
    packet_send(supervision->fd, SUPERVISION_CONNECTION, NULL, 0, &fd, 1);
}

void supervision_report_use(const struct supervision *supervision, const char *sandbox_id)
{
    send_packet(supervision, SUPERVISION_IN_USE,
                (struct iovec){ (void *)sandbox_id, strlen(sandbox_id) + 1 }, NULL, 0, MSG_DONTWAIT,
                &(struct error){ 0 });
}

bool supervision_report_traffic(const struct supervision *supervision, const void *message,
                                size_t size)
{
    return send_packet(supervision, SUPERVISION_TRAFFIC, (struct iovec){ (void *)message, size },
                       NULL, 0, MSG_DONTWAIT, &(struct error){ 0 }) == 0;
}

void supervision_report_failure(const struct supervision *supervision, const struct error *err)
{
    packet_send(supervision->fd, SUPERVISION_FAILED, err->message, strlen(err->message), NULL, 0);
}

void supervision_notify(const struct supervision *supervision, bool must_arrive, const char *format,
                        ...)
{
    char text[256];
    format_arguments(text, sizeof text, format);
    send_packet(supervision, must_arrive ? SUPERVISION_NOTIFY : SUPERVISION_NOTIFY_IF_IDLE,
                (struct iovec){ text, strlen(text) }, NULL, 0, must_arrive ? 0 : MSG_DONTWAIT,
                &(struct error){ 0 });
}
