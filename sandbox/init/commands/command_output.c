#include "sandbox/init/commands/command_output.h"

#include "common/base64.h"
#include "common/json.h"
#include "sandbox/init/core/rpc_feed.h"

#include <ctype.h>
#include <stdio.h>
#include <sys/wait.h>

/* An event must fit one frame, even in base64. */
#define READ_BYTES (DATA_FRAME_MAX_BYTES / 2)
#define NOTE_MAX_BYTES 512
/* With what the listener's server had in hand, this must stay within a tail. */
#define ABSENCE_MAX_BYTES (256 * KIB)
#define ABSENCE_SECONDS 10.0
#define SETTLING_SECONDS 30.0
#define SETTLED_TAIL_BYTES (256 * KIB)

struct listener {
    struct command_output *output;
    struct rpc_feed feed;
    uint64_t offsets[TEXT_STREAM_COUNT]; /* of what it is sent next */
    LIST_ENTRY(listener) link;
};

static const char *stream_name(const struct command_output *output, enum text_stream stream)
{
    if (output->is_terminal)
        return stream == TEXT_STDOUT ? "pty" : NULL;
    return stream == TEXT_STDOUT ? "stdout" : "stderr";
}

static enum text_stream stream_of_notes(const struct command_output *output)
{
    return output->is_terminal ? TEXT_STDOUT : TEXT_STDERR;
}

static void update_flow(struct command_output *output)
{
    bool paused = ev_is_active(&output->absence) && output->bytes_in_absence >= ABSENCE_MAX_BYTES;
    const struct listener *listener;
    LIST_FOREACH (listener, &output->listeners, link)
        paused = paused || rpc_feed_is_congested(&listener->feed);
    for (enum text_stream stream = 0; stream < TEXT_STREAM_COUNT; stream++) {
        struct output_tail *tail = &output->tails[stream];
        tail->needed_from = UINT64_MAX;
        LIST_FOREACH (listener, &output->listeners, link)
            tail->needed_from = MIN(tail->needed_from, listener->offsets[stream]);
        if (paused)
            ev_io_stop(output->loop, &output->readers[stream]);
        else if (output->readers[stream].fd >= 0)
            ev_io_start(output->loop, &output->readers[stream]);
    }
}

static void on_absence_over(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    ev_timer_stop(loop, timer);
    update_flow(timer->data);
}

static size_t settled_bytes(const struct command_output *output, enum text_stream stream)
{
    if (!output->is_forgetful)
        return SETTLED_TAIL_BYTES;
    return stream == stream_of_notes(output) ? output->note_bytes : 0;
}

static void on_settling_due(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct command_output *output = timer->data;
    ev_timer_stop(loop, timer);
    for (enum text_stream stream = 0; stream < TEXT_STREAM_COUNT; stream++)
        output_tail_cut(&output->tails[stream], settled_bytes(output, stream));
}

/* Not at once, since what was sent may be lost on its way. */
static void settle_later(struct command_output *output)
{
    for (enum text_stream stream = 0; stream < TEXT_STREAM_COUNT; stream++)
        if (tape_size(&output->tails[stream].kept) > settled_bytes(output, stream) &&
            !ev_is_active(&output->settling))
            ev_timer_again(output->loop, &output->settling);
}

static void listener_free(void *job)
{
    struct listener *listener = job;
    struct command_output *output = listener->output;
    if (listener->feed.stream->was_cut && !output->has_ended) {
        output->bytes_in_absence = 0;
        ev_timer_again(output->loop, &output->absence);
    }
    rpc_feed_done(&listener->feed);
    LIST_REMOVE(listener, link);
    update_flow(output);
    free(listener);
}

static void fail_listener(struct listener *listener)
{
    struct error err;
    job_stream_fail(listener->feed.stream,
                    error_format(&err, ENOMEM, "no memory for the command's output"));
    listener_free(listener);
}

static int send_data(struct listener *listener, enum text_stream stream)
{
    static const char closing[] = "\"}}}";
    const struct output_tail *tail = &listener->output->tails[stream];
    uint64_t offset = listener->offsets[stream];
    size_t size = MIN(output_tail_end(tail) - offset, READ_BYTES);
    char opening[48];
    snprintf(opening, sizeof opening, "{\"event\":{\"data\":{\"%s\":\"",
             stream_name(listener->output, stream) ?: "");
    AUTO_BUFFER struct buffer event = { 0 };
    if (buffer_append(&event, opening, strlen(opening)) < 0 ||
        base64_encode(&event, tape_data(&tail->kept) + (offset - tail->start), size) < 0 ||
        buffer_append(&event, closing, strlen(closing)) < 0)
        return -ENOMEM;
    rpc_feed_send(&listener->feed, buffer_data(&event), buffer_size(&event));
    listener->offsets[stream] += size;
    return 0;
}

/* The status is worded as E2B's is, since callers compare it: "exit status 3", "signal: killed". */
static json_t *make_end_event(int wait_status, const char *cause)
{
    char status[80];
    bool exited = WIFEXITED(wait_status);
    int exit_code = exited ? WEXITSTATUS(wait_status) : -1;
    if (exited) {
        snprintf(status, sizeof status, "exit status %d", exit_code);
    } else {
        snprintf(status, sizeof status, "signal: %s", strsignal(WTERMSIG(wait_status)));
        char *initial = status + strlen("signal: ");
        *initial = (char)tolower((unsigned char)*initial);
    }
    const char *error = cause ? cause : status;
    return json_pack("{s{s{si sb ss ss*}}}", "event", "end", "exitCode", exit_code, "exited",
                     exited, "status", status, "error", exit_code == 0 ? NULL : error);
}

static void send_end(struct listener *listener)
{
    struct command_output *output = listener->output;
    AUTO_JSON json_t *json = make_end_event(output->wait_status, output->cause);
    AUTO_BUFFER struct buffer event = { 0 };
    if (json_append(&event, json) < 0) {
        fail_listener(listener);
        return;
    }
    rpc_feed_send(&listener->feed, buffer_data(&event), buffer_size(&event));
    job_stream_finish(listener->feed.stream);
    listener_free(listener);
    settle_later(output);
}

/* May free the listener. One that is left behind is congested. */
static void catch_up(struct listener *listener)
{
    const struct command_output *output = listener->output;
    for (enum text_stream stream = 0; stream < TEXT_STREAM_COUNT; stream++) {
        while (listener->offsets[stream] < output_tail_end(&output->tails[stream])) {
            if (rpc_feed_is_congested(&listener->feed))
                return;
            if (send_data(listener, stream) < 0) {
                fail_listener(listener);
                return;
            }
        }
    }
    if (output->has_ended)
        send_end(listener);
}

static void visit_listeners(struct command_output *output, void (*visit)(struct listener *listener))
{
    for (struct listener *listener = LIST_FIRST(&output->listeners), *next; listener;
         listener = next) {
        next = LIST_NEXT(listener, link);
        visit(listener);
    }
    update_flow(output);
}

static void add_data(struct command_output *output, enum text_stream stream, const char *data,
                     size_t size)
{
    output->bytes_in_absence += size;
    bool is_kept = output_tail_add(&output->tails[stream], data, size) == 0;
    visit_listeners(output, is_kept ? catch_up : fail_listener);
}

static ssize_t read_once(struct command_output *output, enum text_stream stream)
{
    char data[READ_BYTES];
    ssize_t count = read(output->readers[stream].fd, data, sizeof data);
    if (count > 0)
        add_data(output, stream, data, (size_t)count);
    return count;
}

static void close_reader(struct command_output *output, ev_io *reader)
{
    ev_io_stop(output->loop, reader);
    close_fd(&reader->fd);
}

static void on_readable(UNUSED struct ev_loop *loop, ev_io *reader, UNUSED int events)
{
    struct command_output *output = reader->data;
    ssize_t count = read_once(output, (enum text_stream)(reader - output->readers));
    if (count > 0 || (count < 0 && errno == EAGAIN)) /* a terminal ends with EIO */
        return;
    close_reader(output, reader);
    if (command_output_is_closed(output))
        output->on_closed(output->owner);
}

void command_output_init(struct command_output *output, struct ev_loop *loop,
                         struct command_fds *fds, struct output_tails *tails,
                         void (*on_closed)(void *owner), void *owner)
{
    *output = (struct command_output){ .loop = loop,
                                       .is_terminal = isatty(fds->ours[STDOUT_FILENO]),
                                       .on_closed = on_closed,
                                       .owner = owner };
    for (enum text_stream stream = 0; stream < TEXT_STREAM_COUNT; stream++) {
        int fd = take_fd(&fds->ours[stream == TEXT_STDOUT ? STDOUT_FILENO : STDERR_FILENO]);
        ev_io_init(&output->readers[stream], on_readable, fd, EV_READ);
        output->readers[stream].data = output;
        output_tail_init(&output->tails[stream], tails);
    }
    ev_timer_init(&output->absence, on_absence_over, 0, ABSENCE_SECONDS);
    ev_timer_init(&output->settling, on_settling_due, 0, SETTLING_SECONDS);
    output->absence.data = output->settling.data = output;
    update_flow(output);
}

void command_output_done(struct command_output *output)
{
    ev_timer_stop(output->loop, &output->settling);
    for (enum text_stream stream = 0; stream < TEXT_STREAM_COUNT; stream++)
        output_tail_done(&output->tails[stream]);
}

bool command_output_is_closed(const struct command_output *output)
{
    return output->readers[TEXT_STDOUT].fd < 0 && output->readers[TEXT_STDERR].fd < 0;
}

void command_output_close(struct command_output *output)
{
    for (enum text_stream stream = 0; stream < TEXT_STREAM_COUNT; stream++) {
        ev_io *reader = &output->readers[stream];
        int waiting = 0;
        if (reader->fd >= 0)
            ioctl(reader->fd, FIONREAD, &waiting);
        for (ssize_t done = 0, count = 1; done < waiting && count > 0;)
            done += count = read_once(output, stream);
        close_reader(output, reader);
    }
}

static void on_drain(void *job)
{
    struct listener *listener = job;
    struct command_output *output = listener->output;
    catch_up(listener);
    update_flow(output);
}

/* Leaves *out alone if the stream is not named. */
static int read_offset(const struct output_tail *tail, const json_t *from, const char *name,
                       uint64_t *out, struct error *err)
{
    const json_t *given = name ? json_get(from, name) : NULL;
    json_int_t offset = json_integer_value(given);
    if (given &&
        (!json_is_integer(given) || offset < 0 || (uint64_t)offset > output_tail_end(tail)))
        return error_set(err, EINVAL,
                         "from.%s must be a whole number up to %ju, the bytes written so far", name,
                         (uintmax_t)output_tail_end(tail));
    if (given)
        *out = MAX((uint64_t)offset, tail->start);
    return 0;
}

static int choose_offsets(struct listener *listener, const json_t *from, struct error *err)
{
    const struct command_output *output = listener->output;
    uint32_t last_bytes = from ? UINT32_MAX : 0;
    if (json_get_unsigned(from, "last", &last_bytes, err) < 0)
        return error_result(err);
    for (enum text_stream stream = 0; stream < TEXT_STREAM_COUNT; stream++) {
        const struct output_tail *tail = &output->tails[stream];
        /* Every listener gets the cause of a kill: the SDKs' exceptions quote stderr. */
        size_t note_bytes = stream == stream_of_notes(output) ? output->note_bytes : 0;
        listener->offsets[stream] =
            output_tail_end(tail) - MIN(MAX(note_bytes, last_bytes), tape_size(&tail->kept));
        if (read_offset(tail, from, stream_name(output, stream), &listener->offsets[stream], err) <
            0)
            return error_result(err);
    }
    return 0;
}

static json_t *describe_offsets(const struct command_output *output, uint64_t first,
                                uint64_t second)
{
    return output->is_terminal
               ? json_pack("{sI}", "pty", (json_int_t)first)
               : json_pack("{sI sI}", "stdout", (json_int_t)first, "stderr", (json_int_t)second);
}

static json_t *make_start_event(const struct listener *listener, pid_t pid, bool with_offsets)
{
    const struct command_output *output = listener->output;
    if (!with_offsets)
        return json_pack("{s{s{si}}}", "event", "start", "pid", pid);
    return json_pack(
        "{s{s{si so so}}}", "event", "start", "pid", pid, "offsets",
        describe_offsets(output, listener->offsets[TEXT_STDOUT], listener->offsets[TEXT_STDERR]),
        "written",
        describe_offsets(output, output_tail_end(&output->tails[TEXT_STDOUT]),
                         output_tail_end(&output->tails[TEXT_STDERR])));
}

int command_output_listen(struct command_output *output, const struct rpc *rpc, pid_t pid,
                          struct error *err)
{
    static const struct rpc_feed_ops ops = { "{\"event\":{\"keepalive\":{}}}", on_drain,
                                             listener_free };
    const json_t *from = json_get(rpc->request, "from");
    AUTO_FREE struct listener *owned = malloc(sizeof *owned);
    if (!owned)
        return error_errno(err, "listen to the command");
    owned->output = output;
    if (choose_offsets(owned, from, err) < 0)
        return error_result(err);
    AUTO_JSON json_t *json = make_start_event(owned, pid, from != NULL);
    AUTO_BUFFER struct buffer event = { 0 };
    if (json_append(&event, json) < 0)
        return error_set(err, ENOMEM, "no memory to listen to the command");

    struct listener *listener = take_pointer(&owned);
    rpc_feed_init(&listener->feed, rpc, &ops, listener);
    LIST_INSERT_HEAD(&output->listeners, listener, link);
    rpc_feed_send(&listener->feed, buffer_data(&event), buffer_size(&event));
    ev_timer_stop(output->loop, &output->absence);
    on_drain(listener);
    return 0;
}

void command_output_end(struct command_output *output, int wait_status, const char *cause,
                        bool is_forgetful)
{
    if (cause) {
        char line[NOTE_MAX_BYTES];
        snprintf(line, sizeof line, "[hutch] %s\n", cause);
        output->note_bytes = strlen(line);
        add_data(output, stream_of_notes(output), line, strlen(line));
    }
    output->has_ended = true;
    output->wait_status = wait_status;
    output->cause = cause;
    output->is_forgetful = is_forgetful;
    ev_timer_stop(output->loop, &output->absence);
    for (enum text_stream stream = 0; stream < TEXT_STREAM_COUNT; stream++) {
        output->tails[stream].has_ended = true;
        output_tail_cut(&output->tails[stream], SIZE_MAX);
    }
    visit_listeners(output, catch_up);
}
