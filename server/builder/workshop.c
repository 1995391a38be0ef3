#include "server/builder/workshop.h"

#include "common/escape.h"
#include "common/file_transfer.h"
#include "common/io.h"
#include "common/json.h"
#include "server/sandboxes/creation.h"
#include "server/sandboxes/errand.h"
#include "server/sandboxes/fleet.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define WORK_DIR "/tmp/hutch-build"
#define OUTPUT_MAX_BYTES (256 * MIB)
/* The sandbox's own lifetime must not end before our time limit, which says more. */
#define SPARE_SECONDS 600

struct work {
    const struct workshop_order *order;
    struct registry registry;
    char sandbox_id[SANDBOX_ID_BYTES];
    ev_timer time_limit;
    struct error failure; /* its code is 0 while there is none */

    bool is_waiting, is_accepted; /* of the request under way */
    struct instance_stream *stream;
    struct errand errand;
    int result_fd;
    uint64_t result_bytes_left, output_bytes;
    char last_line[ERROR_MESSAGE_MAX_BYTES / 2]; /* of the driver's stderr */
    bool last_line_is_whole;
};

static void end_request(struct work *work)
{
    if (work->stream)
        instance_stream_close(take_pointer(&work->stream));
    errand_leave(&work->errand);
    work->is_waiting = false;
}

static void on_failed(void *owner, const struct error *err)
{
    struct work *work = owner;
    work->stream = NULL;
    work->failure = *err;
}

static void on_time_limit(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct work *work = timer->data;
    error_format(&work->failure, ETIMEDOUT, "it took over %u s (max-build-seconds)",
                 work->order->max_seconds);
}

static int await(struct work *work, struct error *err)
{
    for (work->is_waiting = true; work->is_waiting && !work->failure.code;)
        ev_run(work->registry.supply.loop, EVRUN_ONCE);
    end_request(work);
    *err = work->failure;
    return -err->code;
}

static struct sandbox *find_sandbox(const struct work *work, struct error *err)
{
    struct sandbox *sandbox = sandbox_find(&work->registry, work->sandbox_id);
    if (sandbox && sandbox->instance)
        return sandbox;
    error_format(err, ENOENT, "the build's sandbox has ended");
    return NULL;
}

static const char *user_of(const struct work *work)
{
    return work->order->as_root ? "root" : "";
}

static void on_started(void *owner, UNUSED struct sandbox *sandbox, const struct error *err)
{
    struct work *work = owner;
    work->is_waiting = false;
    if (err)
        work->failure = *err;
}

static int start_sandbox(struct work *work, struct error *err)
{
    static const struct key key = { .name = "builder" };
    struct sandbox_request request = { .key = &key,
                                       .settings = work->order->templates->items,
                                       .template_id = "builder",
                                       .timeout_seconds =
                                           work->order->max_seconds + SPARE_SECONDS };
    struct sandbox *sandbox;
    if (sandbox_create(&work->registry, &request, on_started, work, &sandbox, err) < 0)
        return error_result(err);
    memcpy(work->sandbox_id, sandbox->record.id, sizeof work->sandbox_id);
    return await(work, err);
}

static void remember_line(struct work *work, char byte)
{
    size_t length = work->last_line_is_whole ? 0 : strlen(work->last_line);
    work->last_line_is_whole = byte == '\n';
    if (byte != '\n' && length + 1 < sizeof work->last_line)
        memcpy(work->last_line + length, (char[]){ byte, '\0' }, 2);
}

/* Without control characters, by which a package could drive the operator's terminal. */
static void show_output(void *owner, bool is_stderr, const char *data, size_t size)
{
    struct work *work = owner;
    FILE *out = is_stderr ? stderr : stdout;
    if ((work->output_bytes += size) > OUTPUT_MAX_BYTES)
        error_format(&work->failure, EFBIG, "it printed over %zu MB", OUTPUT_MAX_BYTES / MIB);
    for (const char *at = data, *end = at + size; at < end;) {
        size_t skipped =
            *at == '\n' || *at == '\t' ? 0 : escape_control_length(at, (size_t)(end - at));
        if (!skipped && out == stderr)
            remember_line(work, *at);
        if (!skipped)
            fputc(*at, out);
        at += skipped ?: 1;
    }
    fflush(out);
}

static void on_errand_end(void *owner, const struct error *err)
{
    struct work *work = owner;
    if (err && err->code != ECHILD)
        work->failure = *err;
    else if (err && skip_prefix(err->message, "exit status") && *work->last_line)
        error_format(&work->failure, EIO, "%s", work->last_line);
    else if (err)
        error_format(&work->failure, EIO, "the build did not finish: %.300s", err->message);
    end_request(work);
}

static int upload_inputs(struct work *work, struct error *err)
{
    static const struct errand_ops ops = { show_output, on_errand_end };
    const struct sandbox *sandbox = find_sandbox(work, err);
    work->errand = (struct errand){ .ops = &ops, .owner = work };
    if (!sandbox || errand_upload(&work->errand, sandbox->instance, user_of(work),
                                  work->order->inputs_fd, WORK_DIR "/inputs", err) < 0)
        return error_result(err);
    return await(work, err);
}

static int run_driver(struct work *work, struct error *err)
{
    const struct sandbox *sandbox = find_sandbox(work, err);
    if (!sandbox)
        return error_result(err);
    const struct errand_command command = {
        .user = user_of(work),
        .program = SANDBOX_VENV_DIR "/bin/python",
        .args = json_pack("[sss]", "-I", "-u", SANDBOX_KERNEL_DIR "/template_driver.py"),
        .cwd = "/",
    };
    return errand_run(&work->errand, sandbox->instance, &command, err) < 0 ? error_result(err)
                                                                           : await(work, err);
}

/* A file with holes could be far larger than the disk that it is on. */
static bool ask_for_result(struct work *work, const struct frame *frame)
{
    struct file_facts facts;
    if (frame->type != MESSAGE_ACCEPTED || frame->size != sizeof facts)
        return false;
    memcpy(&facts, frame->payload, sizeof facts);
    if (facts.size / MIB >= work->order->templates->items[0].limits.disk_mb)
        error_format(&work->failure, EFBIG, "its result is larger than its disk");
    else
        channel_send_data(work->stream->channel, &(struct file_span){ 0, facts.size },
                          sizeof(struct file_span));
    work->result_bytes_left = facts.size;
    return true;
}

static bool on_result_frame(void *owner, const struct frame *frame)
{
    struct work *work = owner;
    if (!work->is_accepted)
        return work->is_accepted = ask_for_result(work, frame);
    if (frame->type == MESSAGE_DATA ? frame->size > work->result_bytes_left
                                    : frame->type != MESSAGE_END)
        return false;
    work->result_bytes_left -= MIN(frame->size, work->result_bytes_left);
    /* This blocks, as there is nothing else to do. If the builder stops reading, it knows why. */
    if (frame->type == MESSAGE_END || write_all(work->result_fd, frame->payload, frame->size) < 0)
        end_request(work);
    return true;
}

static int download_result(struct work *work, struct error *err)
{
    static const struct instance_stream_ops ops = { on_result_frame, .on_failed = on_failed };
    struct sandbox *sandbox = find_sandbox(work, err);
    if (!sandbox || sandbox_open_stream(sandbox, &ops, work, &work->stream, err) < 0)
        return error_result(err);
    instance_stream_name_user(work->stream, user_of(work));
    channel_send(work->stream->channel, MESSAGE_DOWNLOAD, WORK_DIR "/result",
                 strlen(WORK_DIR "/result"));
    return await(work, err);
}

static int do_work(struct work *work, pid_t builder, struct error *err)
{
    const struct workshop_order *order = work->order;
    if (host_drop_privilege(order->host, err) < 0)
        return error_result(err);
    /* Only now, as a change of user clears it. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != builder)
        return error_set(err, ESRCH, "the builder has gone");
    struct ev_loop *loop = ev_default_loop(EVBACKEND_EPOLL | EVFLAG_SIGNALFD | EVFLAG_NOENV);
    if (!loop)
        return error_set(err, EIO, "cannot create the event loop");
    struct registry_options options = *order->options;
    options.max_lifetime_seconds = order->max_seconds + SPARE_SECONDS;
    ev_timer_init(&work->time_limit, on_time_limit, order->max_seconds, 0);
    work->time_limit.data = work;

    int result = fleet_start(&work->registry, loop, order->host, &options, order->templates, err);
    if (result < 0 || start_sandbox(work, err) < 0) {
        result = error_wrap(err, "start its sandbox");
    } else {
        ev_timer_start(loop, &work->time_limit);
        if (upload_inputs(work, err) < 0 || run_driver(work, err) < 0 ||
            download_result(work, err) < 0)
            result = error_result(err);
        ev_timer_stop(loop, &work->time_limit);
    }
    close_fd(&work->result_fd);
    fleet_end(&work->registry);
    return result;
}

int workshop_start(struct workshop *workshop, const struct workshop_order *order, struct error *err)
{
    int result[2] = { -1, -1 }, failure[2] = { -1, -1 };
    pid_t builder = getpid();
    fflush(stdout);
    pid_t pid = pipe2(result, O_CLOEXEC) < 0 || pipe2(failure, O_CLOEXEC) < 0 ? -1 : fork();
    if (pid <= 0) {
        close_fd(&result[0]);
        close_fd(&failure[0]);
    }
    if (pid == 0) {
        struct work work = { .order = order, .result_fd = result[1] };
        setvbuf(stderr, NULL, _IOLBF, 0);
        if (do_work(&work, builder, err) == 0)
            _exit(EXIT_SUCCESS);
        write_all(failure[1], err, error_wire_size(err));
        _exit(EXIT_FAILURE);
    }
    close_fd(&result[1]);
    close_fd(&failure[1]);
    *workshop = (struct workshop){ pid, result[0], failure[0] };
    return pid < 0 ? error_errno(err, "start the build's process") : 0;
}

int workshop_finish(struct workshop *workshop, struct error *err)
{
    close_fd(&workshop->result_fd);
    AUTO_CLOSE int failure_fd = take_fd(&workshop->failure_fd);
    struct error told;
    ssize_t size = read(failure_fd, &told, sizeof told);
    int status;
    if (waitpid(workshop->pid, &status, 0) < 0)
        return error_errno(err, "wait for the build's process");
    if (size > 0)
        return error_from_wire(err, &told, (size_t)size);
    char how[WAIT_STATUS_TEXT_BYTES];
    return status ? error_set(err, EIO, "the build's process ended with %s",
                              describe_wait_status(status, how))
                  : 0;
}
