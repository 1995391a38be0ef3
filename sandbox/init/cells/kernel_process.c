#include "sandbox/init/cells/kernel_process.h"

#include "common/io.h"
#include "common/protocol.h"
#include "sandbox/files/own_program.h"
#include "sandbox/init/core/child.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#define TEXT_READ_BYTES (64 * KIB)
#define TEXT_TRICKLE_BYTES (16 * KIB)
#define TEXT_REST_SECONDS 0.001
#define EXIT_GRACE_SECONDS 2.0

static size_t read_text_once(struct kernel_process *process, enum text_stream stream)
{
    char text[TEXT_READ_BYTES];
    ssize_t count = read(process->readers[stream].fd, text, sizeof text);
    if (count <= 0)
        return 0;
    process->ops->on_text(process->owner, stream, text, (size_t)count);
    return (size_t)count;
}

static void update_readers(struct kernel_process *process)
{
    for (enum text_stream stream = 0; stream < TEXT_STREAM_COUNT; stream++) {
        if (process->is_paused || ev_is_active(&process->text_rest) ||
            process->readers[stream].fd < 0)
            ev_io_stop(process->init->loop, &process->readers[stream]);
        else
            ev_io_start(process->init->loop, &process->readers[stream]);
    }
}

static void on_text_rest_over(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    update_readers(timer->data);
}

static void on_text_readable(struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    struct kernel_process *process = watcher->data;
    enum text_stream ready = (enum text_stream)(watcher - process->readers);
    size_t count = read_text_once(process, ready);
    /* A rest stops both readers, so a trickle on one would otherwise starve the other. */
    if (count < TEXT_TRICKLE_BYTES && !process->is_paused)
        count += read_text_once(process, ready == TEXT_STDOUT ? TEXT_STDERR : TEXT_STDOUT);
    /* Waking init for each line would cost the writer more than printing it, so let them gather. */
    if (count < TEXT_TRICKLE_BYTES) {
        ev_timer_set(&process->text_rest, TEXT_REST_SECONDS, 0);
        ev_timer_start(loop, &process->text_rest);
        update_readers(process);
    }
}

void kernel_process_drain_text(struct kernel_process *process)
{
    for (enum text_stream stream = 0; stream < TEXT_STREAM_COUNT; stream++) {
        int waiting = 0;
        ioctl(process->readers[stream].fd, FIONREAD, &waiting);
        for (size_t done = 0, count = 1; done < (size_t)waiting && count > 0;)
            done += count = read_text_once(process, stream);
    }
}

static void end_for_breach(struct kernel_process *process)
{
    process->broke_protocol = true;
    kernel_process_signal(process, SIGKILL);
}

static void on_exit_overdue(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    end_for_breach(timer->data);
}

static void on_channel_close(void *owner, int code)
{
    struct kernel_process *process = owner;
    channel_free(take_pointer(&process->channel));
    /* A dying process closes its socket just before it exits, and its status tells us more. */
    if (code == EPIPE)
        ev_timer_again(process->init->loop, &process->exit_deadline);
    else if (code == ENOMEM) /* ours, and no breach of its own */
        kernel_process_signal(process, SIGKILL);
    else
        end_for_breach(process);
}

static void on_channel_frame(void *owner, const struct frame *frame)
{
    struct kernel_process *process = owner;
    if (!process->ops->on_frame(process->owner, frame))
        on_channel_close(process, EPROTO);
}

static void on_process_exit(struct ev_loop *loop, ev_child *watcher, UNUSED int events)
{
    struct kernel_process *process = watcher->data;
    ev_child_stop(loop, watcher);
    /* Its workers serve nobody now, and would hold the memory and pids that a new one needs. */
    kernel_process_signal(process, SIGKILL);
    if (process->channel)
        channel_read_remaining(process->channel);
    channel_free(take_pointer(&process->channel));
    ev_timer_stop(loop, &process->exit_deadline);
    kernel_process_drain_text(process);
    process->pid = 0;
    process->ops->on_exit(process->owner, watcher->rstatus);
}

static const struct channel_ops channel_ops = { .on_frame = on_channel_frame,
                                                .on_close = on_channel_close };

void kernel_process_init(struct kernel_process *process, struct kernels *kernels,
                         const struct kernel_process_ops *ops, void *owner)
{
    *process = (struct kernel_process){
        .init = kernels->init, .kernels = kernels, .ops = ops, .owner = owner
    };
    ev_timer_init(&process->exit_deadline, on_exit_overdue, 0, EXIT_GRACE_SECONDS);
    ev_init(&process->exit_watcher, on_process_exit);
    ev_init(&process->text_rest, on_text_rest_over);
    process->exit_deadline.data = process->exit_watcher.data = process->text_rest.data = process;
    for (enum text_stream stream = 0; stream < TEXT_STREAM_COUNT; stream++) {
        process->writer_fds[stream] = -1;
        ev_io_init(&process->readers[stream], on_text_readable, -1, EV_READ);
        process->readers[stream].data = process;
    }
}

int kernel_process_open_pipes(struct kernel_process *process, struct error *err)
{
    for (enum text_stream stream = 0; stream < TEXT_STREAM_COUNT; stream++) {
        int ends[2];
        if (process->writer_fds[stream] >= 0)
            continue;
        if (pipe2(ends, O_CLOEXEC) < 0)
            return error_errno(err, "create a pipe for the interpreter's output");
        fcntl(ends[0], F_SETFL, O_NONBLOCK);
        process->writer_fds[stream] = ends[1];
        ev_io_set(&process->readers[stream], ends[0], EV_READ);
    }
    update_readers(process);
    return 0;
}

void kernel_process_done(struct kernel_process *process)
{
    struct ev_loop *loop = process->init->loop;
    kernel_process_signal(process, SIGKILL);
    ev_child_stop(loop, &process->exit_watcher);
    ev_timer_stop(loop, &process->exit_deadline);
    ev_timer_stop(loop, &process->text_rest);
    channel_free(take_pointer(&process->channel));
    for (enum text_stream stream = 0; stream < TEXT_STREAM_COUNT; stream++) {
        ev_io_stop(loop, &process->readers[stream]);
        close_fd(&process->readers[stream].fd);
        close_fd(&process->writer_fds[stream]);
    }
}

void kernel_process_adopt(struct kernel_process *process, pid_t pid, struct channel *channel)
{
    process->pid = pid;
    process->channel = channel;
    process->broke_protocol = false;
    channel_set_owner(channel, &channel_ops, process);
    ev_child_set(&process->exit_watcher, pid, 0);
    ev_child_start(process->init->loop, &process->exit_watcher);
}

static int leave_init(const struct kernel_process *process, int socket, struct error *err)
{
    int null_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (null_fd < 0)
        return error_errno(err, "open /dev/null");
    const int fds[] = {
        [STDIN_FILENO] = null_fd,
        [STDOUT_FILENO] = process->writer_fds[TEXT_STDOUT],
        [STDERR_FILENO] = process->writer_fds[TEXT_STDERR],
        [KERNEL_CHANNEL_FD] = socket,
    };
    if (child_leave_init(process->init, NULL, fds, ARRAY_SIZE(fds), err) < 0)
        return error_result(err);
    /* An earlier kernel may have made the pipes non-blocking. */
    if (fcntl(STDOUT_FILENO, F_SETFL, 0) < 0 || fcntl(STDERR_FILENO, F_SETFL, 0) < 0 ||
        fcntl(KERNEL_CHANNEL_FD, F_SETFD, process->is_fork ? FD_CLOEXEC : 0) < 0)
        return error_errno(err, "set up the interpreter's descriptors");
    return 0;
}

_Noreturn static void become_kernel(const struct kernel_process *process,
                                    const struct kernel_kind *kind, int socket)
{
    struct error err;
    if (!process->is_fork)
        child_reset_signals();
    if (leave_init(process, socket, &err) == 0) {
        if (process->is_fork)
            _exit(kind->run_in_fork());
        own_program_exec(kind->program[0], (char *const *)kind->program, environ);
        error_format_errno(&err, "run %s", kind->program[0]);
    }
    write_all(STDERR_FILENO, err.message, strlen(err.message));
    _exit(EXIT_FAILURE);
}

int kernel_process_start(struct kernel_process *process, const struct kernel_kind *kind,
                         struct error *err)
{
    struct ev_loop *loop = process->init->loop;
    int pair[2];
    if (kernel_process_open_pipes(process, err) < 0)
        return error_result(err);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(err, "create a socket for the interpreter");
    AUTO_CLOSE int theirs = pair[1];
    struct channel *channel = channel_new(loop, pair[0], EVENT_MAX_BYTES, &channel_ops, process);

    process->is_fork = kernel_kind_forks(kind);
    pid_t pid = channel ? fork() : -1;
    if (pid < 0) {
        channel_free(channel);
        return error_errno(err, "start the interpreter");
    }
    if (pid == 0)
        become_kernel(process, kind, theirs);

    kernel_process_adopt(process, pid, channel);
    return 0;
}

void kernel_process_send(struct kernel_process *process, uint32_t type, const void *payload,
                         size_t size)
{
    if (process->channel)
        channel_send(process->channel, type, payload, size);
}

bool kernel_process_is_congested(const struct kernel_process *process)
{
    return process->channel && channel_is_congested(process->channel);
}

void kernel_process_signal(const struct kernel_process *process, int signal_number)
{
    /* The group does not exist until the new process has called setsid. */
    if (process->pid > 0 && kill(-process->pid, signal_number) < 0 &&
        ev_is_active(&process->exit_watcher))
        kill(process->pid, signal_number);
}

void kernel_process_set_paused(struct kernel_process *process, bool paused)
{
    process->is_paused = paused;
    update_readers(process);
    if (process->channel)
        channel_set_paused(process->channel, paused);
}

bool kernel_process_is_dying(const struct kernel_process *process)
{
    return process->pid != 0 && (!process->channel || !ev_is_active(&process->exit_watcher));
}
