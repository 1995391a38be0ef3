#include "sandbox/init/cells/standby.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

static void answer(struct standby *standby, const struct error *err)
{
    standby_answer_fn *on_answer = take_pointer(&standby->on_answer);
    if (err)
        channel_free(take_pointer(&standby->channel));
    if (on_answer)
        on_answer(standby->owner, err);
}

static void on_close(void *owner, UNUSED int code)
{
    struct error err;
    answer(owner, error_format(&err, EIO, "the interpreter gave no copy of itself"));
}

static void on_frame(void *owner, const struct frame *frame)
{
    struct standby *standby = owner;
    struct error err;
    pid_t pid = 0;
    if (frame->type == MESSAGE_READY && frame->size == sizeof pid && standby->pid == 0)
        memcpy(&pid, frame->payload, sizeof pid);

    if (frame->type == MESSAGE_FAILED) {
        error_from_wire(&err, frame->payload, frame->size);
        answer(standby, &err);
    } else if (frame->type == MESSAGE_ACCEPTED) {
        answer(standby, error_format(&err, EALREADY, "the interpreter has not changed"));
    } else if (pid <= 1) {
        on_close(standby, EPROTO);
    } else {
        standby->pid = pid;
        ev_child_set(&standby->exit_watcher, pid, 0);
        ev_child_start(standby->kernels->init->loop, &standby->exit_watcher);
        answer(standby, NULL);
    }
}

static void on_process_exit(struct ev_loop *loop, ev_child *watcher, UNUSED int events)
{
    ev_child_stop(loop, watcher);
}

static int request(struct kernels *kernels, struct channel *source, bool is_fork,
                   uint32_t last_cell, struct checkpoint_request wanted,
                   standby_answer_fn *on_answer, void *owner, struct standby **out,
                   struct error *err)
{
    static const struct channel_ops ops = { .on_frame = on_frame, .on_close = on_close };
    int pair[2];
    AUTO_FREE struct standby *standby = malloc(sizeof *standby);
    if (!source)
        return error_set(err, EAGAIN, "the interpreter is being replaced");
    if (!standby || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(err, "ask for a copy of the interpreter");
    AUTO_CLOSE int theirs = pair[1];

    *standby = (struct standby){ .kernels = kernels,
                                 .last_cell = last_cell,
                                 .is_fork = is_fork,
                                 .on_answer = on_answer,
                                 .owner = owner };
    if (!(standby->channel =
              channel_new(kernels->init->loop, pair[0], EVENT_MAX_BYTES, &ops, standby)))
        return error_errno(err, "ask for a copy of the interpreter");
    if (channel_send_with_fds(source, MESSAGE_CHECKPOINT, &wanted, sizeof wanted, &theirs, 1) < 0) {
        channel_free(standby->channel);
        return error_errno(err, "ask for a copy of the interpreter");
    }
    ev_init(&standby->exit_watcher, on_process_exit);
    LIST_INSERT_HEAD(&kernels->standbys, standby, link);
    *out = take_pointer(&standby);
    return 0;
}

int standby_request(struct kernel_process *kernel, uint32_t last_cell,
                    struct checkpoint_request wanted, standby_answer_fn *on_answer, void *owner,
                    struct standby **out, struct error *err)
{
    return request(kernel->kernels, kernel->channel, kernel->is_fork, last_cell, wanted, on_answer,
                   owner, out, err);
}

int standby_request_and_hold(struct kernel_process *kernel, uint32_t last_cell, int hold_fd,
                             standby_answer_fn *on_answer, void *owner, struct standby **out,
                             struct error *err)
{
    const struct checkpoint_request wanted = { .purpose = CHECKPOINT_TO_SAVE };
    if (standby_request(kernel, last_cell, wanted, on_answer, owner, out, err) < 0)
        return error_result(err);
    if (channel_send_with_fds(kernel->channel, MESSAGE_HOLD, NULL, 0, &hold_fd, 1) == 0)
        return 0;
    error_format_errno(err, "ask the interpreter to wait");
    channel_send(kernel->channel, MESSAGE_HOLD, NULL, 0);
    standby_free(take_pointer(out));
    return error_result(err);
}

int standby_request_copy(const struct standby *original, standby_answer_fn *on_answer, void *owner,
                         struct standby **out, struct error *err)
{
    return request(original->kernels, original->channel, original->is_fork, original->last_cell,
                   (struct checkpoint_request){ .purpose = CHECKPOINT_TO_SAVE }, on_answer, owner,
                   out, err);
}

void standby_poll(struct standby *standby)
{
    if (standby && standby->channel)
        channel_read_remaining(standby->channel);
}

void standby_free(struct standby *standby)
{
    if (!standby)
        return;
    /* One that has yet to answer exits when it finds its socket closed. */
    if (standby_is_alive(standby))
        kill(standby->pid, SIGKILL);
    ev_child_stop(standby->kernels->init->loop, &standby->exit_watcher);
    channel_free(standby->channel);
    LIST_REMOVE(standby, link);
    free(standby);
}

bool standby_is_alive(const struct standby *standby)
{
    if (!standby || !standby->channel || !ev_is_active(&standby->exit_watcher))
        return false;
    /* It may answer a moment before the process that forked it exits and leaves it to us. */
    siginfo_t exited = { 0 };
    if (waitid(P_PID, (id_t)standby->pid, &exited, WEXITED | WNOHANG | WNOWAIT) < 0)
        return kill(standby->pid, 0) == 0;
    return exited.si_pid == 0;
}

void standby_resume(struct standby *standby, struct kernel_process *kernel, enum resume_kind kind)
{
    uint32_t payload = kind;
    kernel->is_fork = standby->is_fork;
    kernel_process_adopt(kernel, standby->pid, take_pointer(&standby->channel));
    int result = kernel_process_open_pipes(kernel, &(struct error){ 0 });
    if (result < 0)
        channel_fail(kernel->channel, -result);
    else if (channel_send_with_fds(kernel->channel, MESSAGE_RESUME, &payload, sizeof payload,
                                   kernel->writer_fds, TEXT_STREAM_COUNT) < 0)
        channel_fail(kernel->channel, errno);
    standby_free(standby);
}

const struct standby *standbys_find(const struct kernels *kernels, pid_t pid)
{
    const struct standby *standby;
    LIST_FOREACH (standby, &kernels->standbys, link)
        if (standby->pid == pid && ev_is_active(&standby->exit_watcher))
            return standby;
    return NULL;
}

bool standbys_are_awaited(const struct kernels *kernels)
{
    const struct standby *standby;
    LIST_FOREACH (standby, &kernels->standbys, link)
        if (standby->on_answer)
            return true;
    return false;
}
