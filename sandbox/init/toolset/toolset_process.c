#include "sandbox/init/toolset/toolset_process.h"

#include "sandbox/files/own_program.h"
#include "sandbox/init/core/child.h"
#include "sandbox/toolset/link.h"

#include <fcntl.h>
#include <sys/socket.h>

#define PROGRAM SANDBOX_KERNEL_DIR "/hutch-toolset"

struct tool_process {
    struct toolset_call *call;
    struct channel *channel;
    int lifeline_fd;
    ev_timer deadline;
};

static void process_free(void *work)
{
    struct tool_process *process = work;
    ev_timer_stop(process->call->stream->init->loop, &process->deadline);
    channel_free(process->channel);
    close_fd(&process->lifeline_fd);
    free(process);
}

static void on_frame(void *owner, const struct frame *frame)
{
    struct toolset_call *call = ((struct tool_process *)owner)->call;
    struct error err;
    if (frame->type == MESSAGE_FAILED) {
        error_from_wire(&err, frame->payload, frame->size);
        toolset_fail(call, &err);
    } else if (frame->type == MESSAGE_ACCEPTED) {
        toolset_finish(call, TOOLSET_SUCCEEDED, frame->payload, frame->size);
    } else if (frame->type != MESSAGE_IMAGE ||
               !toolset_add_image(call, frame->payload, frame->size)) {
        toolset_fail(call, error_format(&err, EIO, "%s sent a malformed result", call->tool));
    }
}

static void on_close(void *owner, UNUSED int code)
{
    struct toolset_call *call = ((struct tool_process *)owner)->call;
    struct error err;
    toolset_fail(call, error_format(&err, EIO,
                                    "%s was killed inside the sandbox, perhaps for want of memory",
                                    call->tool));
}

static void on_deadline(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct toolset_call *call = timer->data;
    struct error err;
    toolset_fail(call, error_format(&err, ETIMEDOUT, "%s was stopped after %d s", call->tool,
                                    TOOLSET_DEADLINE_SECONDS));
}

_Noreturn static void become_toolset(struct toolset_call *call, int socket, int lifeline)
{
    /* Init's own standard output is /dev/null. */
    const int fds[] = { [STDIN_FILENO] = STDOUT_FILENO,
                        [STDOUT_FILENO] = STDOUT_FILENO,
                        [STDERR_FILENO] = STDERR_FILENO,
                        [CONTROL_FD] = socket,
                        [TOOLSET_LIFELINE_FD] = lifeline };
    struct error err;
    if (child_leave_init(call->stream->init, NULL, fds, ARRAY_SIZE(fds), &err) == 0)
        own_program_exec(PROGRAM, (char *[]){ "hutch-toolset", call->tool, NULL },
                         (char *[]){ NULL });
    _exit(EXIT_FAILURE);
}

int toolset_run_process(struct toolset_call *call, struct error *err)
{
    static const struct channel_ops ops = { .on_frame = on_frame, .on_close = on_close };
    struct init *init = call->stream->init;
    struct tool_process *process = malloc(sizeof *process);
    if (!process)
        return error_errno(err, "start %s", call->tool);
    *process = (struct tool_process){ .call = call, .lifeline_fd = -1 };
    ev_timer_init(&process->deadline, on_deadline, TOOLSET_DEADLINE_SECONDS, 0);
    process->deadline.data = call;
    call->work = process;
    call->free_work = process_free;

    int pair[2];
    if (pipe2(pair, O_CLOEXEC) < 0)
        return error_errno(err, "start %s", call->tool);
    AUTO_CLOSE int lifeline = pair[0];
    process->lifeline_fd = pair[1];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(err, "start %s", call->tool);
    AUTO_CLOSE int theirs = pair[1];
    process->channel = channel_new(init->loop, pair[0], TOOLSET_IMAGE_MAX_BYTES, &ops, process);

    pid_t pid = process->channel ? _Fork() : -1;
    if (pid == 0)
        become_toolset(call, theirs, lifeline);
    if (pid < 0 && errno == EAGAIN)
        return error_set(
            err, EAGAIN,
            "the sandbox is at its limit of %u processes (--max-pids), and %s takes one more",
            init->spec->limits.max_pids, call->tool);
    if (pid < 0)
        return error_errno(err, "start %s", call->tool);
    channel_send(process->channel, MESSAGE_TOOLSET, buffer_data(&call->body.data),
                 buffer_size(&call->body.data));
    buffer_done(&call->body.data);
    ev_timer_start(init->loop, &process->deadline);
    return 0;
}
