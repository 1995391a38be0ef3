/*
 * Whether a connection for a port stays in its sandbox. The canary listener has the same port on
 * the host. Nothing is sent, so a wrong answer reaches nothing else.
 */
#include "server/doctor/checks.h"

#define PATIENCE_SECONDS 30.0
#define LOOK_SECONDS 0.01

struct caller {
    struct instance_stream *stream; /* NULL once it has an outcome */
    const char *outcome;
    const char *token;
};

static bool on_frame(void *owner, const struct frame *frame)
{
    struct caller *caller = owner;
    bool is_token = frame->type == MESSAGE_DATA && frame->size == strlen(caller->token) &&
                    memcmp(frame->payload, caller->token, frame->size) == 0;
    caller->outcome = is_token ? "open" : "garbled";
    instance_stream_close(take_pointer(&caller->stream));
    return true;
}

static void on_failed(void *owner, const struct error *err)
{
    struct caller *caller = owner;
    caller->stream = NULL;
    caller->outcome = err->code == ECONNREFUSED ? "closed" : "untried";
}

static const char *call(struct exam *exam, uint16_t addresses)
{
    static const struct instance_stream_ops ops = { .on_frame = on_frame, .on_failed = on_failed };
    struct caller caller = { .outcome = "silent", .token = exam->canaries.token };
    struct sandbox *sandbox = trial_sandbox(&exam->trial);
    if (!sandbox ||
        sandbox_open_port_stream(sandbox, &ops, &caller, &caller.stream, &(struct error){ 0 }) < 0)
        return "untried";
    const struct port_request request = { exam->canaries.port, addresses };
    channel_send(caller.stream->channel, MESSAGE_PORT, &request, sizeof request);
    for (int looks = 0; caller.stream && looks < PATIENCE_SECONDS / LOOK_SECONDS; looks++)
        trial_wait(&exam->trial, LOOK_SECONDS);
    instance_stream_close(caller.stream);
    return caller.outcome;
}

int check_ports(struct exam *exam, struct error *err)
{
    static const char *const access[] = {
        [PUBLIC_PORTS_ASKED] = "need a token, unless a create asks for public traffic",
        [PUBLIC_PORTS_DEFAULT] = "need no token, unless a create declines public traffic",
        [PUBLIC_PORTS_NEVER] = "always need a token",
    };
    struct trial_plan plan = trial_plan_from(&exam->settings->limits, exam->max_lifetime_seconds);
    if (trial_start(&exam->trial, &plan, err) < 0)
        return error_result(err);
    struct row row = { 0 };
    row_write(row.expected, "host's closed; own open; hidden closed");
    row_write(row.observed, "host's %s", call(exam, PORT_AT_LOCALHOST | PORT_AT_LOCALHOST_V6));
    AUTO_OUTCOME struct outcome outcome = trial_probe(
        &exam->trial, "greet_one_caller",
        json_pack("{si ss}", "port", exam->canaries.port, "text", exam->canaries.token));
    const char *hidden = call(exam, PORT_AT_ANY_ADDRESS);
    row_write(row.observed, "; own %s; hidden %s", call(exam, PORT_AT_LOCALHOST), hidden);
    row_compare(&row);
    outcome_explain(&outcome, &row);
    if (!*row.note)
        row_write(row.note, "by --public-ports, ports %s",
                  access[exam->trial.options.public_ports]);
    report_add(&exam->report, "a port", &row);
    return 0;
}
