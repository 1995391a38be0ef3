/* Commands, over the Connect protocol: a stream of events out, and a call for each input. */
#include "envelope.h"

#include "common/base64.h"
#include "common/clock.h"
#include "retry.h"

#include <signal.h>
#include <stdio.h>

#define SERVICE "/process.Process/"
#define INPUT_PIECE_BYTES MIB
/* A write waits for the command to read, or to end. */
#define INPUT_IDLE_SECONDS UINT32_MAX
#define KNOWN_FLAGS (HUTCH_COMMAND_STDIN | HUTCH_COMMAND_TERMINAL)
#define KILLED_AT_TIMEOUT "The command was killed at its timeout"

static const char *const stream_names[] = { "stdout", "stderr", "pty" };
#define STREAM_COUNT ARRAY_SIZE(stream_names)

struct hutch_command {
    hutch_sandbox *sandbox;
    hutch_command_options options;
    json_int_t pid;
    char tag[RETRY_NAME_BYTES]; /* empty unless we started it. A pid may go to another command */
    bool has_terminal;
    int exit_status; /* -1 until it has ended */

    struct envelope_reader events; /* without a response after a lost connection */
    struct retry retry;
    uint64_t offsets[STREAM_COUNT]; /* of the next byte that we expect */
    uint64_t written[STREAM_COUNT]; /* by the time that we last joined */
};

static json_t *describe_terminal(uint32_t columns, uint32_t rows)
{
    return json_pack("{s{sI sI}}", "size", "cols", (json_int_t)(columns ?: 80), "rows",
                     (json_int_t)(rows ?: 24));
}

static int describe_start(const hutch_command *command, const char *const *argv, json_t **out,
                          hutch_error *err)
{
    const hutch_command_options *options = &command->options;
    if (!argv[0])
        return fail(err, EINVAL, "argv is empty");
    AUTO_JSON json_t *arguments = json_array();
    for (size_t i = 1; argv[i]; i++)
        if (json_array_append_new(arguments, json_string(argv[i])) < 0)
            return fail(err, EINVAL, "argument %zu is not valid UTF-8", i);
    AUTO_JSON json_t *body = json_pack(
        "{s{sO} ss sb so*}", "process", "args", arguments, "tag", command->tag, "stdin",
        (options->flags & HUTCH_COMMAND_STDIN) != 0, "pty",
        command->has_terminal ? describe_terminal(options->columns, options->rows) : NULL);
    if (!body)
        return fail_no_memory(err);
    json_t *process = json_object_get(body, "process");
    int result = set_text(process, "cmd", argv[0], err)
                     ?: set_text(process, "cwd", options->cwd, err)
                     ?: set_pairs(process, "envs", options->envs, err);
    if (result == 0)
        *out = take_pointer(&body);
    return result;
}

static json_t *select_command(const hutch_command *command)
{
    return *command->tag ? json_pack("{s{ss}}", "process", "tag", command->tag)
                         : json_pack("{s{sI}}", "process", "pid", command->pid);
}

/* Not before the pid is known: the caller would be left with a command that it cannot kill. */
static bool is_cancelled(void *context)
{
    const hutch_command *command = context;
    const hutch_command_options *options = &command->options;
    return command->pid && options->is_cancelled && options->is_cancelled(options->user_data);
}

/* Reads the first event, and leaves the stream open only if that went well. */
static int open_events(hutch_command *command, const char *route, const json_t *body,
                       uint64_t timeout_seconds, json_t **out_start, hutch_error *err)
{
    AUTO_BUFFER struct buffer envelope = { 0 };
    int result = body ? envelope_write(&envelope, body, err) : fail_no_memory(err);
    if (result < 0)
        return result;
    char timeout[64];
    snprintf(timeout, sizeof timeout, "Connect-Timeout-Ms: %ju000", (uintmax_t)timeout_seconds);
    const char *const headers[] = { "Content-Type: application/connect+json",
                                    "Keepalive-Ping-Interval: 50", timeout_seconds ? timeout : NULL,
                                    NULL };
    const struct http_request request = {
        .method = "POST",
        .path = route,
        .options = { .sandbox = command->sandbox,
                     .headers = headers,
                     .body = buffer_data(&envelope),
                     .body_size = buffer_size(&envelope),
                     .is_cancelled = is_cancelled,
                     .user_data = command },
        .is_repeatable = json_get(body, "from"),
    };
    AUTO_JSON json_t *message = NULL;
    result = http_open_stream(&request, &command->events.response, err)
                 ?: envelope_read(&command->events, &message, err);
    json_t *start = json_object_get(json_object_get(message, "event"), "start");
    if (result == 0 && get_count(start, "pid") == 0)
        result = fail(err, EPROTO, "the server's reply lacks the command's pid");
    if (result < 0) {
        envelope_reader_done(&command->events);
        return result;
    }
    if (!command->pid)
        command->pid = (json_int_t)get_count(start, "pid");
    *out_start = json_incref(start);
    return 0;
}

/* Takes over the reference to from. Returns 1 if some of the bytes that we expect are gone. */
static int connect_from(hutch_command *command, json_t *from, hutch_error *err)
{
    AUTO_JSON json_t *body = json_merge(select_command(command), json_pack("{so}", "from", from));
    AUTO_JSON json_t *start = NULL;
    int result = open_events(command, SERVICE "Connect", body, 0, &start, err);
    if (result < 0)
        return result;
    const json_t *offsets = json_object_get(start, "offsets");
    if (!offsets) {
        envelope_reader_done(&command->events);
        return fail(err, ENOTSUP, "the server does not keep a command's output");
    }
    if (!command->retry.is_patient)
        command->has_terminal = json_get(offsets, "pty");
    for (size_t i = 0; i < STREAM_COUNT; i++) {
        uint64_t offset = get_count(offsets, stream_names[i]);
        result |= offset != command->offsets[i];
        command->offsets[i] = offset;
        command->written[i] = get_count(json_object_get(start, "written"), stream_names[i]);
    }
    return result;
}

static int rejoin(hutch_command *command, hutch_error *err)
{
    const uint64_t *offsets = command->offsets;
    int result = connect_from(command,
                              json_pack("{sI sI sI}", "stdout", (json_int_t)offsets[0], "stderr",
                                        (json_int_t)offsets[1], "pty", (json_int_t)offsets[2]),
                              err);
    return result > 0 ? fail(err, ENODATA,
                             "the connection was lost, and some of what the command wrote "
                             "meanwhile is no longer kept")
                      : result;
}

static int await_server(hutch_command *command, hutch_error *cause)
{
    const hutch_request_options options = { .sandbox = command->sandbox,
                                            .is_cancelled = command->options.is_cancelled,
                                            .user_data = command->options.user_data };
    return retry_stream(&command->retry, &options, cause);
}

/* If the reply is lost, the tag shows whether the command was started. */
static int start(hutch_command *command, const char *const *argv, hutch_error *err)
{
    uint64_t seconds = command->options.timeout_seconds;
    AUTO_JSON json_t *body = NULL;
    AUTO_JSON json_t *first_event = NULL;
    retry_make_name(command->tag);
    command->has_terminal = command->options.flags & HUTCH_COMMAND_TERMINAL;
    int result = describe_start(command, argv, &body, err);
    if (result < 0)
        return result;
    for (bool may_exist = false;; may_exist = true) {
        result = may_exist ? rejoin(command, err) : -ENOENT;
        if (result == -ENOENT) {
            command->retry.deadline_ms =
                seconds ? monotonic_ms() + (int64_t)MIN(seconds, UINT32_MAX) * 1000 : 0;
            result = open_events(command, SERVICE "Start", body, seconds, &first_event, err);
        }
        if (result == 0 || (result = await_server(command, err)) < 0)
            return result;
    }
}

static int attach(hutch_command *command, int pid, hutch_error *err)
{
    uint64_t bytes = MIN(command->options.tail_bytes, INT32_MAX);
    command->pid = pid;
    if (pid <= 0)
        return fail(err, EINVAL, "a pid must be above 0");
    while (connect_from(command,
                        bytes ? json_pack("{sI}", "last", (json_int_t)bytes) : json_object(),
                        err) < 0)
        if (await_server(command, err) < 0)
            return negative(-err->code);
    return 0;
}

/* Starts argv, or without that joins the pid. */
static int command_new(hutch_sandbox *sandbox, const char *const *argv, int pid,
                       const hutch_command_options *options, hutch_command **out, hutch_error *err)
{
    hutch_command *command = malloc(sizeof *command);
    if (!command)
        return fail_no_memory(err);
    *command = (hutch_command){ .sandbox = sandbox, .exit_status = -1 };
    hutch_error cause;
    int result = options_import(&command->options, options, &cause);
    if (result == 0 && command->options.flags & ~(uint64_t)KNOWN_FLAGS)
        result = fail(&cause, E2BIG, "a flag needs a later libhutch than %s", HUTCH_VERSION);
    if (result == 0)
        result = argv ? start(command, argv, &cause) : attach(command, pid, &cause);
    if (result < 0) {
        hutch_command_free(command);
        return fail_as(err, &cause);
    }
    command->retry.is_patient = true;
    *out = command;
    return 0;
}

int hutch_command_start(hutch_sandbox *sandbox, const char *const *argv,
                        const hutch_command_options *options, hutch_command **out, hutch_error *err)
{
    return command_new(sandbox, argv, 0, options, out, err);
}

int hutch_command_connect(hutch_sandbox *sandbox, int pid, const hutch_command_options *options,
                          hutch_command **out, hutch_error *err)
{
    return command_new(sandbox, NULL, pid, options, out, err);
}

int hutch_command_pid(const hutch_command *command)
{
    return (int)command->pid;
}

static int read_message(hutch_command *command, json_t **out, hutch_error *err)
{
    hutch_error cause;
    do {
        int result = command->events.response ? 0 : rejoin(command, &cause);
        if (result == -ENOENT)
            return fail(err, ECONNRESET,
                        "the connection was lost, and the sandbox no longer knows the command: %s",
                        cause.message);
        if (result == 0 && envelope_read(&command->events, out, &cause) == 0)
            return 0;
        if (cause.code == ECONNRESET)
            envelope_reader_done(&command->events);
    } while (await_server(command, &cause) == 0);
    return fail_as(err, &cause);
}

static int report_output(hutch_command *command, const json_t *streams, hutch_error *err)
{
    const hutch_command_options *options = &command->options;
    for (size_t i = 0; i < STREAM_COUNT; i++) {
        const json_t *text = json_object_get(streams, stream_names[i]);
        AUTO_BUFFER struct buffer data = { 0 };
        if (!text)
            continue;
        if (base64_decode(&data, json_string_value(text), json_string_length(text)) < 0)
            return fail(err, EPROTO, "the command's output is not base64");
        command->offsets[i] += buffer_size(&data);
        if (options->on_output &&
            options->on_output(options->user_data,
                               streq(stream_names[i], "stderr") ? STDERR_FILENO : STDOUT_FILENO,
                               buffer_data(&data), buffer_size(&data)))
            return fail_cancelled(err);
    }
    return 0;
}

/* The wire names a signal only by its description, as in "signal: killed". */
static int read_exit_status(const json_t *end)
{
    json_int_t code = json_integer_value(json_object_get(end, "exitCode"));
    if (code >= 0)
        return (int)MIN(code, 255);
    const char *description = skip_prefix(get_text(end, "status"), "signal: ") ?: "";
    for (int number = 1; number < NSIG; number++)
        if (sigdescr_np(number) && strcasecmp(description, sigdescr_np(number)) == 0)
            return 128 + number;
    return 128 + SIGKILL;
}

static int take_event(hutch_command *command, hutch_error *err)
{
    AUTO_JSON json_t *message = NULL;
    int result = read_message(command, &message, err);
    if (result < 0)
        return result;
    const json_t *event = json_object_get(message, "event"), *end = json_get(event, "end");
    if (!end)
        return report_output(command, json_object_get(event, "data"), err);
    command->exit_status = read_exit_status(end);
    /* Only the first connection has the timeout. Others see the kill. */
    if (*command->tag && skip_prefix(get_text(end, "error"), KILLED_AT_TIMEOUT))
        return fail(err, ETIMEDOUT, "%s", get_text(end, "error"));
    return 0;
}

int hutch_command_wait(hutch_command *command, hutch_error *err)
{
    int result = 0;
    while (result == 0 && command->exit_status < 0)
        result = take_event(command, err);
    return result ?: command->exit_status;
}

static bool has_caught_up(const hutch_command *command, const uint64_t ends[STREAM_COUNT])
{
    for (size_t i = 0; i < STREAM_COUNT; i++)
        if (command->offsets[i] < ends[i])
            return command->exit_status >= 0;
    return true;
}

int hutch_command_tail(hutch_sandbox *sandbox, int pid, const hutch_command_options *options,
                       hutch_error *err)
{
    hutch_command *command = NULL;
    int result = hutch_command_connect(sandbox, pid, options, &command, err);
    if (result < 0)
        return result;
    uint64_t ends[STREAM_COUNT];
    memcpy(ends, command->written, sizeof ends);
    while (result == 0 && !has_caught_up(command, ends))
        result = take_event(command, err);
    hutch_command_free(command);
    return result;
}

/* Takes over the reference to fields. Input that was cut off may have arrived, so it is sent once.
 */
static int call(const hutch_command *command, const char *route, json_t *fields, hutch_error *err)
{
    AUTO_JSON json_t *body = json_merge(fields, select_command(command));
    if (!body)
        return fail_no_memory(err);
    bool is_input = json_get(body, "input");
    const struct http_request request = {
        .method = "POST",
        .path = route,
        .json = body,
        .options = { .sandbox = command->sandbox,
                     .idle_seconds = is_input ? INPUT_IDLE_SECONDS : 0 },
    };
    hutch_client *client = command->sandbox->client;
    return is_input ? http_call(client, &request, NULL, err)
                    : http_call_to_end(client, &request, false, err);
}

int hutch_command_write(hutch_command *command, const void *data, size_t size, hutch_error *err)
{
    const char *target = command->has_terminal ? "pty" : "stdin";
    int result = 0;
    for (size_t at = 0; result == 0 && at < size; at += INPUT_PIECE_BYTES) {
        AUTO_BUFFER struct buffer text = { 0 };
        if (base64_encode(&text, (const char *)data + at, MIN(size - at, INPUT_PIECE_BYTES)) < 0)
            return fail_no_memory(err);
        result = call(
            command, SERVICE "SendInput",
            json_pack("{s{ss%}}", "input", target, buffer_data(&text), buffer_size(&text)), err);
    }
    return result;
}

int hutch_command_close_stdin(hutch_command *command, hutch_error *err)
{
    return call(command, SERVICE "CloseStdin", json_object(), err);
}

int hutch_command_resize(hutch_command *command, uint32_t columns, uint32_t rows, hutch_error *err)
{
    return call(command, SERVICE "Update",
                json_pack("{so}", "pty", describe_terminal(columns, rows)), err);
}

int hutch_command_kill(hutch_command *command, hutch_error *err)
{
    return call(command, SERVICE "SendSignal", json_pack("{ss}", "signal", "SIGNAL_SIGKILL"), err);
}

void hutch_command_free(hutch_command *command)
{
    if (command)
        envelope_reader_done(&command->events);
    free(command);
}
