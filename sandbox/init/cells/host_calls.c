#include "sandbox/init/cells/host_calls.h"

#include "common/json.h"
#include "common/json_scan.h"
#include "sandbox/init/cells/tools.h"

#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#define CALLS_AT_ONCE_MAX 16
#define CALL_MAX_BYTES (4 * MIB)
#define FAILURE_GRACE_SECONDS 2.0
#define ID_BYTES 17

/* Numbered as in tool_calls.py. */
enum call_frame {
    FRAME_CALL = 1, /* from the caller: JSON "name", "args" and "kwargs" */
    FRAME_PIECE,    /* of the client's answer */
    FRAME_END,      /* its last piece */
    FRAME_FAILURE,  /* a whole answer of ours, in place of any pieces */
    FRAME_END_KEPT, /* as END, and the connection may bring another call */
    FRAME_AFRESH,   /* forget the pieces so far: their answer was cut off, and may come again */
};

enum call_state {
    CALL_ARRIVING,
    CALL_WAITING, /* the client has been told */
    CALL_CLOSING, /* its last frame is queued */
    CALL_KEPT,    /* only the connection is left, and it does not count */
};

struct host_call {
    struct host_calls *calls;
    enum call_state state;
    char id[ID_BYTES], name[TOOL_NAME_MAX_BYTES + 1];
    struct channel *caller; /* NULL if it gave up. The client is still busy, so the call counts */
    struct job_stream *answer; /* while one is passing through */
    ev_timer deadline;
    LIST_ENTRY(host_call) link;
};

struct host_calls {
    struct ev_loop *loop;
    const struct host_calls_ops *ops;
    void *owner;
    char address[sizeof "hutch-tools-" + ID_BYTES];
    ev_io listener;
    LIST_HEAD(, host_call) all;
    size_t count;
    struct host_call *kept; /* from its last frame until its connection's next call */
};

/* As they are written in the caller's frame. */
struct call_members {
    struct member {
        const char *text;
        int size;
    } name, args, kwargs;
};

static void set_deadline(struct host_call *call, double seconds)
{
    call->deadline.repeat = seconds;
    ev_timer_again(call->calls->loop, &call->deadline);
}

int host_calls_nobody_waits(struct error *err)
{
    return error_set(err, ENOENT,
                     "no such tool call is waiting: it was answered, timed out or was given up");
}

static void refuse_answer(struct host_call *call)
{
    struct job_stream *answer = take_pointer(&call->answer);
    if (!answer)
        return;
    struct error err;
    host_calls_nobody_waits(&err);
    channel_set_paused(answer->channel, false);
    job_stream_fail(answer, &err);
}

static void call_free(struct host_call *call)
{
    struct host_calls *calls = call->calls;
    refuse_answer(call);
    ev_timer_stop(calls->loop, &call->deadline);
    channel_free(call->caller);
    LIST_REMOVE(call, link);
    if (call->state != CALL_KEPT)
        calls->count--;
    if (calls->kept == call)
        calls->kept = NULL;
    free(call);
    host_calls_update_flow(calls);
}

/* The caller raises the built-in exception of this name. May free the call. */
static void call_fail(struct host_call *call, const char *exception, const char *reason)
{
    AUTO_JSON json_t *failure = json_pack("{s{ss so}}", "error", "name", exception, "message",
                                          json_sprintf("%s(): %s", call->name, reason));
    AUTO_BUFFER struct buffer text = { 0 };
    if (!call->caller || json_append(&text, failure) < 0) {
        call_free(call);
        return;
    }
    refuse_answer(call);
    channel_send(call->caller, FRAME_FAILURE, buffer_data(&text), buffer_size(&text));
    call->state = CALL_CLOSING;
    set_deadline(call, FAILURE_GRACE_SECONDS);
}

static void on_deadline(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct host_call *call = timer->data;
    char reason[80];
    snprintf(reason, sizeof reason, "the client did not answer in %g s", timer->repeat);
    if (call->state == CALL_WAITING)
        call_fail(call, "TimeoutError", reason);
    else
        call_free(call);
}

static bool take_member(void *context, const char *name, size_t name_size, const char *value,
                        size_t value_size)
{
    struct call_members *members = context;
    const struct {
        const char *name;
        char opener;
        struct member *member;
    } known[] = {
        { "\"name\"", '"', &members->name },
        { "\"args\"", '[', &members->args },
        { "\"kwargs\"", '{', &members->kwargs },
    };
    for (size_t i = 0; i < ARRAY_SIZE(known); i++) {
        if (name_size == strlen(known[i].name) && memcmp(name, known[i].name, name_size) == 0) {
            *known[i].member = (struct member){ value, (int)value_size };
            return *value == known[i].opener;
        }
    }
    return false;
}

static bool parse_call(const struct frame *frame, struct call_members *members)
{
    return frame->type == FRAME_CALL &&
           json_scan_object(frame->payload, frame->size, take_member, members) &&
           members->name.text && members->args.text && members->kwargs.text &&
           members->name.size - 2 <= TOOL_NAME_MAX_BYTES;
}

/* The name is a declared one, so it needs no escaping. */
static void tell_client(struct host_call *call, const struct call_members *members,
                        double timeout_seconds)
{
    AUTO_FREE char *event = NULL;
    if (asprintf(&event,
                 "{\"type\":\"tool_call\",\"id\":\"%s\",\"name\":\"%s\",\"args\":%.*s,"
                 "\"kwargs\":%.*s}",
                 call->id, call->name, members->args.size, members->args.text, members->kwargs.size,
                 members->kwargs.text) < 0) {
        event = NULL;
        call_fail(call, "MemoryError", "no memory for the call");
        return;
    }
    call->state = CALL_WAITING;
    set_deadline(call, timeout_seconds);
    call->calls->ops->send_event(call->calls->owner, event);
}

static void call_begin(struct host_call *call)
{
    struct host_calls *calls = call->calls;
    call->state = CALL_ARRIVING;
    snprintf(call->id, sizeof call->id, "%08x%08x", arc4random(), arc4random());
    set_deadline(call, TOOL_DEFAULT_TIMEOUT_SECONDS);
    if (calls->kept == call)
        calls->kept = NULL;
    calls->count++;
    host_calls_update_flow(calls);
}

static void call_end(struct host_call *call)
{
    if (call->calls->kept != call) {
        call_free(call);
        return;
    }
    call->state = CALL_KEPT;
    ev_timer_stop(call->calls->loop, &call->deadline);
    call->calls->count--;
    host_calls_update_flow(call->calls);
}

static void on_caller_frame(void *owner, const struct frame *frame)
{
    struct host_call *call = owner;
    struct call_members members = { 0 };
    if (call->state == CALL_KEPT)
        call_begin(call);
    if (call->state != CALL_ARRIVING)
        return;
    if (!parse_call(frame, &members)) {
        call_fail(call, "ValueError", "the call is malformed");
        return;
    }
    snprintf(call->name, sizeof call->name, "%.*s", members.name.size - 2, members.name.text + 1);

    const char *why_not = NULL;
    const struct cell *cell = call->calls->ops->find_cell(call->calls->owner, &why_not);
    const json_t *tool = cell ? tools_find_on_host(cell->tools, call->name) : NULL;
    if (!cell)
        call_fail(call, "ConnectionError", why_not);
    else if (!tool)
        call_fail(call, "PermissionError", "the running cell did not declare this tool");
    else
        tell_client(call, &members, tool_timeout_seconds(tool));
}

static void on_caller_close(void *owner, UNUSED int code)
{
    struct host_call *call = owner;
    if (call->state == CALL_WAITING && !call->answer)
        channel_free(take_pointer(&call->caller));
    else
        call_free(call);
}

static void on_caller_drain(void *owner)
{
    struct host_call *call = owner;
    if (call->state == CALL_CLOSING)
        call_end(call);
    else if (call->answer)
        channel_set_paused(call->answer->channel, false);
}

static void on_connection(struct ev_loop *loop, ev_io *listener, UNUSED int events)
{
    static const struct channel_ops ops = { on_caller_frame, on_caller_close, on_caller_drain };
    struct host_calls *calls = listener->data;
    AUTO_CLOSE int fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0) {
        /* Out of descriptors, it would spin. The next call to end starts it again. */
        if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED)
            ev_io_stop(loop, listener);
        return;
    }
    AUTO_FREE struct host_call *call = calloc(1, sizeof *call);
    if (!call || !(call->caller = channel_new(loop, take_fd(&fd), CALL_MAX_BYTES, &ops, call)))
        return;
    call->calls = calls;
    ev_init(&call->deadline, on_deadline);
    call->deadline.data = call;
    LIST_INSERT_HEAD(&calls->all, call, link);
    call_begin(take_pointer(&call));
}

void host_calls_update_flow(struct host_calls *calls)
{
    if (!calls)
        return;
    const struct cell *cell = calls->ops->find_cell(calls->owner, &(const char *){ NULL });
    bool client_is_behind = cell && execution_is_behind(cell->execution);
    bool has_room = calls->count < CALLS_AT_ONCE_MAX && !client_is_behind;
    if (calls->kept && calls->kept->state == CALL_KEPT)
        channel_set_paused(calls->kept->caller, !has_room);
    if (has_room)
        ev_io_start(calls->loop, &calls->listener);
    else
        ev_io_stop(calls->loop, &calls->listener);
}

void host_calls_abort(struct host_calls *calls, const char *reason)
{
    for (struct host_call *call = calls ? LIST_FIRST(&calls->all) : NULL, *next; call;
         call = next) {
        next = LIST_NEXT(call, link);
        if (call->state == CALL_WAITING)
            call_fail(call, "ConnectionError", reason);
    }
}

int host_calls_new(struct ev_loop *loop, const struct host_calls_ops *ops, void *owner,
                   struct host_calls **out, struct error *err)
{
    AUTO_FREE struct host_calls *calls = calloc(1, sizeof *calls);
    if (!calls)
        return error_errno(err, "prepare for tool calls");
    size_t length = (size_t)snprintf(calls->address, sizeof calls->address, "hutch-tools-%08x%08x",
                                     arc4random(), arc4random());
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    memcpy(address.sun_path + 1, calls->address, length);
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (const struct sockaddr *)&address, size) < 0 ||
        listen(fd, SOMAXCONN) < 0)
        return error_errno(err, "listen for tool calls");

    calls->loop = loop;
    calls->ops = ops;
    calls->owner = owner;
    ev_io_init(&calls->listener, on_connection, take_fd(&fd), EV_READ);
    calls->listener.data = calls;
    ev_set_priority(&calls->listener, -1); /* or new connections could starve the kept one */
    host_calls_update_flow(calls);
    *out = take_pointer(&calls);
    return 0;
}

const char *host_calls_address(const struct host_calls *calls)
{
    return calls->address;
}

void host_calls_free(struct host_calls *calls)
{
    if (!calls)
        return;
    for (struct host_call *call = LIST_FIRST(&calls->all), *next; call; call = next) {
        next = LIST_NEXT(call, link);
        call_free(call);
    }
    ev_io_stop(calls->loop, &calls->listener);
    close_fd(&calls->listener.fd);
    free(calls);
}

/* An answer is passed on as it comes, at the caller's pace, so its size costs init nothing. */
static void on_answer_frame(void *job, const struct frame *frame)
{
    struct host_call *call = job;
    if (frame->type == MESSAGE_DATA) {
        channel_send(call->caller, FRAME_PIECE, frame->payload, frame->size);
        channel_set_paused(call->answer->channel, channel_is_congested(call->caller));
        return;
    }
    host_call_answer(call, NULL, 0);
    struct job_stream *answer = take_pointer(&call->answer);
    channel_set_paused(answer->channel, false);
    channel_send(answer->channel, MESSAGE_ACCEPTED, NULL, 0);
    channel_send_data(answer->channel, "{}", 2);
    job_stream_finish_for_reuse(answer);
}

static void on_answer_close(void *job)
{
    struct host_call *call = job;
    const struct job_stream *answer = take_pointer(&call->answer);
    const struct cell *cell =
        call->calls->ops->find_cell(call->calls->owner, &(const char *){ NULL });
    if (answer->was_cut || (cell && cell->execution->is_detached))
        channel_send(call->caller, FRAME_AFRESH, NULL, 0);
    else
        call_fail(call, "ConnectionError", "the client's answer was cut off");
}

static bool has_id(const struct host_call *call, const char *id, size_t size)
{
    return size == strlen(call->id) && memcmp(id, call->id, size) == 0;
}

bool host_calls_awaits(const struct host_calls *calls, const char *id, size_t size)
{
    for (const struct host_call *call = calls ? LIST_FIRST(&calls->all) : NULL; call;
         call = LIST_NEXT(call, link))
        if (call->state == CALL_WAITING && has_id(call, id, size))
            return true;
    return false;
}

static struct host_call *find_waiting(const struct host_calls *calls, const char *id, size_t size)
{
    struct host_call *call;
    LIST_FOREACH (call, &calls->all, link)
        if (call->state == CALL_WAITING && !call->answer && has_id(call, id, size))
            return call;
    return NULL;
}

struct host_call *host_calls_claim(struct host_calls *calls, const char *id, size_t size)
{
    struct host_call *call = calls ? find_waiting(calls, id, size) : NULL;
    if (call && !call->caller)
        call_free(take_pointer(&call));
    return call;
}

void host_call_answer(struct host_call *call, const char *json, size_t size)
{
    bool is_kept = !call->calls->kept;
    if (is_kept)
        call->calls->kept = call;
    channel_send(call->caller, is_kept ? FRAME_END_KEPT : FRAME_END, json, size);
    call->state = CALL_CLOSING;
}

void host_call_answer_from(struct host_call *call, struct job_stream *stream)
{
    static const struct job_stream_ops ops = { .on_frame = on_answer_frame,
                                               .on_close = on_answer_close };
    call->answer = stream;
    job_stream_attach(stream, &ops, call);
}
