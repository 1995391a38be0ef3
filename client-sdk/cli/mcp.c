/* hutch mcp: one JSON-RPC message or batch a line, in and out, and a thread for each request under
 * way. */
#include "mcp_bridge.h"
#include "signals.h"

#include "common/json.h"
#include "common/text_file.h"

#include <limits.h>
#include <poll.h>
#include <sys/queue.h>

#define LINE_MAX_BYTES (32 * MIB)
#define CALLS_MAX 256 /* as many as a batch over HTTP may have */
#define TICK_MS 50
/* For requests that were piped in. A client that is leaving sends a signal sooner. */
#define LINGER_MS 5000

/* Calls in one lane keep the order that they came in, which separate connections would lose. */
enum lane {
    LANE_NONE,
    LANE_PYTHON,
    LANE_SHELL,
    LANE_CHANGES
};

/* The answers to one line, which are sent together once nobody is left to add one. */
struct reply {
    struct stdio_server *server;
    bool is_batch;
    json_t *answers; /* under the server's lock */
    atomic_size_t holder_count;
};

struct call {
    struct stdio_server *server;
    struct reply *reply;
    json_t *request;
    enum lane lane;
    pthread_t thread;
    atomic_bool is_cancelled, is_over;
    TAILQ_ENTRY(call) link;
};

struct stdio_server {
    struct bridge bridge;
    pthread_mutex_t lock; /* of answers, and of calls, which only the main thread changes */
    pthread_cond_t changed;
    TAILQ_HEAD(, call) calls;
    size_t call_count;
    pthread_mutex_t output_lock;
    atomic_bool is_stopping;
};

static bool is_stopping(const struct stdio_server *server)
{
    return server->is_stopping || signals_pending();
}

static bool call_is_cancelled(void *context)
{
    const struct call *call = context;
    return call->is_cancelled || is_stopping(call->server);
}

/* In small writes, so that a client that does not read cannot keep us. */
static void send_message(struct stdio_server *server, const json_t *message)
{
    AUTO_BUFFER struct buffer line = { 0 };
    if (json_append(&line, message) < 0 || buffer_append(&line, "\n", 1) < 0)
        return;
    pthread_mutex_lock(&server->output_lock);
    while (buffer_size(&line) > 0 && !is_stopping(server)) {
        if (poll(&(struct pollfd){ .fd = STDOUT_FILENO, .events = POLLOUT }, 1, TICK_MS) <= 0)
            continue;
        ssize_t size = write(STDOUT_FILENO, buffer_data(&line), MIN(buffer_size(&line), PIPE_BUF));
        if (size > 0)
            buffer_consume(&line, (size_t)size);
        else if (errno != EAGAIN && errno != EINTR)
            server->is_stopping = true;
    }
    pthread_mutex_unlock(&server->output_lock);
}

/* Takes over the reference, which may be NULL. */
static void reply_add(struct reply *reply, json_t *answer)
{
    pthread_mutex_lock(&reply->server->lock);
    json_array_append_new(reply->answers, answer);
    pthread_mutex_unlock(&reply->server->lock);
}

static void reply_release(struct reply *reply)
{
    if (--reply->holder_count > 0)
        return;
    if (json_array_size(reply->answers) > 0)
        send_message(reply->server,
                     reply->is_batch ? reply->answers : json_array_get(reply->answers, 0));
    json_decref(reply->answers);
    free(reply);
}

static void refuse(struct reply *reply, json_t *id, enum rpc_code code, const char *message)
{
    reply_add(reply, json_rpc_error(id, code, message, NULL));
}

static enum lane choose_lane(const json_t *request)
{
    const json_t *params = json_get(request, "params");
    const char *tool = json_plain_text(json_get(params, "name")) ?: "";
    if (streq(tool, "run_code"))
        return LANE_PYTHON;
    if (streq(tool, "bash"))
        return LANE_SHELL;
    return streq(tool, "write") || streq(tool, "edit") ? LANE_CHANGES : LANE_NONE;
}

static bool must_wait(const struct call *call)
{
    /* A restart is how to get past a command that hangs. */
    if (json_is_true(json_get(json_get(json_get(call->request, "params"), "arguments"), "restart")))
        return false;
    const struct call *earlier = TAILQ_FIRST(&call->server->calls);
    for (; earlier != call; earlier = TAILQ_NEXT(earlier, link))
        if (call->lane != LANE_NONE && earlier->lane == call->lane && !earlier->is_over)
            return true;
    return false;
}

static void pass_on(void *context, const json_t *notification)
{
    const struct call *call = context;
    send_message(call->server, notification);
}

static void *run_call(void *context)
{
    struct call *call = context;
    struct stdio_server *server = call->server;
    pthread_mutex_lock(&server->lock);
    while (must_wait(call))
        pthread_cond_wait(&server->changed, &server->lock);
    pthread_mutex_unlock(&server->lock);

    if (!call_is_cancelled(call))
        reply_add(call->reply,
                  bridge_forward(&server->bridge, call->request, call_is_cancelled, pass_on, call));
    reply_release(call->reply);

    pthread_mutex_lock(&server->lock);
    call->is_over = true;
    pthread_cond_broadcast(&server->changed);
    pthread_mutex_unlock(&server->lock);
    return NULL;
}

static void call_free(struct call *call)
{
    struct stdio_server *server = call->server;
    pthread_mutex_lock(&server->lock);
    TAILQ_REMOVE(&server->calls, call, link);
    pthread_mutex_unlock(&server->lock);
    server->call_count--;
    json_decref(call->request);
    free(call);
}

static void reap_calls(struct stdio_server *server, bool waits)
{
    for (struct call *call = TAILQ_FIRST(&server->calls), *next; call; call = next) {
        next = TAILQ_NEXT(call, link);
        if (waits || call->is_over) {
            pthread_join(call->thread, NULL);
            call_free(call);
        }
    }
}

static bool start_call(struct reply *reply, json_t *request)
{
    struct stdio_server *server = reply->server;
    reap_calls(server, false);
    struct call *call = server->call_count < CALLS_MAX ? malloc(sizeof *call) : NULL;
    if (!call)
        return false;
    *call = (struct call){ .server = server,
                           .reply = reply,
                           .request = json_incref(request),
                           .lane = choose_lane(request) };
    pthread_mutex_lock(&server->lock);
    TAILQ_INSERT_TAIL(&server->calls, call, link);
    pthread_mutex_unlock(&server->lock);
    server->call_count++;
    reply->holder_count++;
    if (signals_start_thread(&call->thread, run_call, call) == 0)
        return true;
    reply->holder_count--;
    call_free(call);
    return false;
}

static void cancel_call(struct stdio_server *server, const json_t *id)
{
    struct call *call;
    TAILQ_FOREACH (call, &server->calls, link)
        if (json_equal(json_object_get(call->request, "id"), id))
            call->is_cancelled = true;
}

static void take_message(struct reply *reply, json_t *message)
{
    json_t *id = json_object_get(message, "id");
    const char *method = json_plain_text(json_get(message, "method"));
    if (json_rpc_is_response(message))
        return;
    if (!method)
        refuse(reply, id, RPC_INVALID_REQUEST, "a message must be a request or a notification");
    else if (reply->is_batch && streq(method, "initialize"))
        refuse(reply, id, RPC_INVALID_REQUEST, "initialize cannot be part of a batch");
    else if (!id && streq(method, "notifications/cancelled"))
        cancel_call(reply->server, json_get(json_get(message, "params"), "requestId"));
    else if (id && !start_call(reply, message))
        refuse(reply, id, RPC_INTERNAL_ERROR, "too many requests are under way");
}

static int take_line(struct stdio_server *server, const char *line, size_t size, hutch_error *err)
{
    size_t mark = text_file_mark_length(line, size); /* .NET's streams begin with one */
    line += mark;
    size -= mark;
    if (size == 0 || (size == 1 && *line == '\r'))
        return 0;
    AUTO_JSON json_t *json = json_parse(line, size, JSON_ALLOW_NUL | JSON_DECODE_ANY, NULL);
    AUTO_JSON json_t *answers = json_array();
    struct reply *reply = answers ? malloc(sizeof *reply) : NULL;
    if (!reply)
        return fail_no_memory(err);
    *reply = (struct reply){ .server = server,
                             .is_batch = json_array_size(json) > 0,
                             .answers = take_pointer(&answers),
                             .holder_count = 1 };
    if (!json)
        refuse(reply, NULL, RPC_PARSE_ERROR, "the line is not valid JSON in UTF-8");
    else if (!reply->is_batch)
        take_message(reply, json);
    for (size_t i = 0; i < json_array_size(json); i++)
        take_message(reply, json_array_get(json, i));
    reply_release(reply);
    return 0;
}

static int take_input(struct stdio_server *server, struct buffer *line, const char *data,
                      size_t size, hutch_error *err)
{
    for (const char *end = data + size; data < end;) {
        const char *newline = memchr(data, '\n', (size_t)(end - data));
        if (buffer_append(line, data, (size_t)((newline ?: end) - data)) < 0)
            return fail_no_memory(err);
        if (buffer_size(line) > LINE_MAX_BYTES)
            return fail(err, EFBIG, "a line of input is over %zu MiB", LINE_MAX_BYTES / MIB);
        if (!newline)
            break;
        if (take_line(server, buffer_data(line), buffer_size(line), err) < 0)
            return -err->code;
        buffer_done(line);
        data = newline + 1;
    }
    return 0;
}

static int read_input(struct stdio_server *server, hutch_error *err)
{
    AUTO_BUFFER struct buffer line = { 0 };
    char chunk[64 * KIB];
    while (!is_stopping(server)) {
        if (poll(&(struct pollfd){ .fd = STDIN_FILENO, .events = POLLIN }, 1, 4 * TICK_MS) <= 0)
            continue;
        ssize_t size = read(STDIN_FILENO, chunk, sizeof chunk);
        if (size == 0)
            return take_input(server, &line, "\n", 1, err);
        if (size < 0 && errno != EINTR && errno != EAGAIN)
            return fail(err, errno, "read standard input: %s", strerror(errno));
        if (size > 0 && take_input(server, &line, chunk, (size_t)size, err) < 0)
            return -err->code;
    }
    return 0;
}

int command_mcp(const struct invocation *invocation, hutch_error *err)
{
    struct stdio_server server = {
        .bridge = { .invocation = invocation,
                    .lock = PTHREAD_MUTEX_INITIALIZER,
                    .revision_lock = PTHREAD_MUTEX_INITIALIZER },
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .calls = TAILQ_HEAD_INITIALIZER(server.calls),
        .output_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    if (option_value(invocation, OPTION_SANDBOX) && option_value(invocation, OPTION_ENV))
        return fail(err, EUSAGE, "--env is for a new sandbox, and cannot go with --sandbox");
    signals_catch();
    int result = read_input(&server, err);
    for (int waited_ms = 0; waited_ms < LINGER_MS && server.call_count > 0 && !is_stopping(&server);
         waited_ms += TICK_MS) {
        poll(NULL, 0, TICK_MS);
        reap_calls(&server, false);
    }
    server.is_stopping = true;
    reap_calls(&server, true);
    session_close(&server.bridge.session);
    return result;
}
