#include "sandbox/init/commands/sudo_service.h"

#include "sandbox/files/own_program.h"
#include "sandbox/init/commands/process_tree.h"
#include "sandbox/init/core/child.h"
#include "sandbox/init/core/memory_watch.h"
#include "sandbox/init/core/size_service.h"
#include "sandbox/sudo/request.h"

#include <signal.h>
#include <sys/socket.h>

#define MONITOR_PROGRAM SANDBOX_KERNEL_DIR "/hutch-monitor"
#define LISTEN_BACKLOG 64
#define ACCEPT_PAUSE_SECONDS 0.5
#define NESTING_MAX 16

struct sudo_call {
    ev_child monitor; /* first */
    pid_t caller;
    LIST_ENTRY(sudo_call) link;
};

static void on_monitor_exit(struct ev_loop *loop, ev_child *monitor, UNUSED int events)
{
    struct sudo_call *call = (struct sudo_call *)monitor;
    ev_child_stop(loop, monitor);
    if (monitor->rstatus != 0)
        process_tree_signal(monitor->pid, SIGKILL);
    LIST_REMOVE(call, link);
    free(call);
}

static int check_caller(const struct sandbox_spec *spec, uid_t uid, struct error *err)
{
    if (!spec->limits.has_disk)
        return error_set(err, EPERM,
                         "this sandbox has no root, as the server runs in the reduced mode. Its "
                         "system is read-only, and pip needs no sudo");
    if (!spec->has_root)
        return error_set(err, EPERM,
                         "root is turned off for this sandbox's template. pip needs no sudo");
    if (uid != SANDBOX_UID && uid != 0)
        return error_set(err, EPERM, "only " SANDBOX_USER " and root may use sudo, and not uid %u",
                         uid);
    return 0;
}

/* A pulled image's programs are on its own PATH, which is among the sandbox's variables. */
static void take_images_path(const struct init *init)
{
    AUTO_JSON json_t *envs =
        json_loadb(buffer_data(&init->envs), buffer_size(&init->envs), 0, NULL);
    const char *path = json_string_value(json_object_get(envs, "PATH"));
    if (path)
        setenv("PATH", path, 1);
}

_Noreturn static void become_monitor(const struct init *init, int connection)
{
    /* Init's standard input is /dev/null. */
    const int fds[] = { STDIN_FILENO, STDIN_FILENO, STDIN_FILENO, [SUDO_MONITOR_FD] = connection };
    struct error err;
    child_reset_signals();
    if (child_leave_init(init, &account_of_root, fds, ARRAY_SIZE(fds), &err) == 0) {
        if (init->spec->has_foreign_system)
            take_images_path(init);
        own_program_exec(MONITOR_PROGRAM, (char *[]){ MONITOR_PROGRAM, NULL }, environ);
        sudo_send_error(SUDO_MONITOR_FD, error_format_errno(&err, "run " MONITOR_PROGRAM));
    }
    _exit(EXIT_FAILURE);
}

static int start_call(struct sudo_service *service, int connection, struct error *err)
{
    struct init *init = service->init;
    struct ucred caller;
    socklen_t size = sizeof caller;
    if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &caller, &size) < 0)
        return error_errno(err, "identify the caller");
    if (check_caller(init->spec, caller.uid, err) < 0)
        return error_result(err);

    size_service_refresh(init->size_service);
    AUTO_FREE struct sudo_call *call = malloc(sizeof *call);
    pid_t pid = call ? _Fork() : -1;
    if (pid == 0)
        become_monitor(init, connection);
    if (pid < 0)
        return error_errno(err, "start the command");
    ev_child_init(&call->monitor, on_monitor_exit, pid, 0);
    call->caller = caller.pid;
    LIST_INSERT_HEAD(&service->calls, call, link);
    ev_child_start(init->loop, &take_pointer(&call)->monitor);
    memory_watch_wake(init->memory_watch);
    return 0;
}

static void on_listener(struct ev_loop *loop, ev_io *listener, UNUSED int events)
{
    struct sudo_service *service = listener->data;
    struct error err;
    /* It blocks, as the monitor wants. An error is the first packet on it, so there is room. */
    AUTO_CLOSE int connection = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC);
    if (connection >= 0 && start_call(service, connection, &err) < 0) {
        sudo_send_error(connection, &err);
    } else if (connection < 0 && errno != EAGAIN) {
        ev_io_stop(loop, listener); /* out of descriptors, most likely, and it would spin */
        ev_timer_again(loop, &service->accept_pause);
    }
}

static void on_accept_pause_over(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct sudo_service *service = timer->data;
    ev_timer_stop(loop, timer);
    ev_io_start(loop, &service->listener);
}

int sudo_service_init(struct sudo_service *service, struct init *init, struct error *err)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (const struct sockaddr *)&SUDO_ADDRESS, SUDO_ADDRESS_BYTES) < 0 ||
        listen(fd, LISTEN_BACKLOG) < 0)
        return error_errno(err, "listen for sudo");
    *service = (struct sudo_service){ .init = init };
    ev_io_init(&service->listener, on_listener, take_fd(&fd), EV_READ);
    ev_timer_init(&service->accept_pause, on_accept_pause_over, 0, ACCEPT_PAUSE_SECONDS);
    service->listener.data = service->accept_pause.data = service;
    ev_io_start(init->loop, &service->listener);
    return 0;
}

struct trace {
    const struct sudo_service *service;
    pid_t pid;
};

static bool follow_session(void *context, pid_t session)
{
    struct trace *trace = context;
    const struct sudo_call *call;
    LIST_FOREACH (call, &trace->service->calls, link)
        if (call->monitor.pid == session) {
            trace->pid = call->caller;
            return true;
        }
    return false;
}

pid_t sudo_service_trace(const struct sudo_service *service, pid_t pid)
{
    struct trace trace = { service, pid };
    for (int depth = 0; depth < NESTING_MAX && !LIST_EMPTY(&service->calls); depth++)
        if (!process_tree_find_session(trace.pid, follow_session, &trace))
            break;
    return trace.pid;
}
