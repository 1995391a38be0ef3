#include "server/doctor/trial.h"

#include "common/json.h"
#include "server/sandboxes/creation.h"
#include "server/sandboxes/fleet.h"
#include "server/sandboxes/instance_stream.h"

#define PROBE_CELL                                                                                 \
    "import runpy\n"                                                                               \
    "_ = runpy.run_path('" SANDBOX_KERNEL_DIR "/doctor_probes.py', run_name='__main__')"
#define PROBE_TIMEOUT_SECONDS 300
#define EVENT_LINE_MAX_BYTES (4 * MIB)
#define PRINTED_MAX_BYTES (64 * KIB)

struct cell_run {
    struct outcome outcome;
    struct instance_stream *stream; /* NULL once the cell is over */
    bool accepted;
    struct buffer events, printed;
};

struct start {
    bool answered;
    struct error failure; /* its code is 0 if there was none */
};

void outcome_done(struct outcome *outcome)
{
    json_decref(take_pointer(&outcome->seen));
}

const char *seen_text(const json_t *seen, const char *key)
{
    const char *text = json_plain_text(json_object_get(seen, key));
    return text ? text : "nothing";
}

int64_t seen_number(const json_t *seen, const char *key)
{
    const json_t *number = json_object_get(seen, key);
    /* Small enough for any check to add a few. */
    bool is_sane =
        json_is_integer(number) && (uint64_t)json_integer_value(number) < INT64_MAX / 1024;
    return is_sane ? json_integer_value(number) : -1;
}

void outcome_explain(const struct outcome *outcome, struct row *row)
{
    if (row->verdict == VERDICT_DIFFERS && *outcome->error_name)
        row_write(row->note, "%s%s: %s", *row->note ? "; " : "", outcome->error_name,
                  outcome->error_text);
}

static void set_error(struct outcome *outcome, const char *name, const char *text)
{
    snprintf(outcome->error_name, sizeof outcome->error_name, "%s", name);
    *outcome->error_text = '\0';
    row_write(outcome->error_text, "%s", text);
}

/* Takes the first whole line off the buffer, if there is one. *out is NULL if it is not JSON. */
static bool take_json_line(struct buffer *lines, json_t **out)
{
    const char *start = buffer_data(lines), *end = memchr(start, '\n', buffer_size(lines));
    if (!end)
        return false;
    *out = json_loadb(start, (size_t)(end - start), JSON_ALLOW_NUL, NULL);
    buffer_consume(lines, (size_t)(end - start) + 1);
    return true;
}

static void on_event(struct cell_run *run, const json_t *event)
{
    const char *type = seen_text(event, "type");
    const json_t *text = json_object_get(event, "text");
    if (streq(type, "error")) {
        set_error(&run->outcome, seen_text(event, "name"), seen_text(event, "value"));
    } else if (streq(type, "stderr")) {
        row_write(run->outcome.stderr_text, "%s", seen_text(event, "text"));
    } else if (streq(type, "stdout") && json_is_string(text)) {
        run->outcome.stdout_bytes += json_string_length(text);
        if (run->outcome.stdout_bytes <= PRINTED_MAX_BYTES)
            buffer_append(&run->printed, json_string_value(text), json_string_length(text));
    }
}

static bool on_frame(void *owner, const struct frame *frame)
{
    struct cell_run *run = owner;
    if (!run->accepted)
        return run->accepted = frame->type == MESSAGE_ACCEPTED;
    if (frame->type == MESSAGE_END) {
        instance_stream_close(take_pointer(&run->stream));
        return true;
    }
    if (frame->type != MESSAGE_DATA || buffer_size(&run->events) > EVENT_LINE_MAX_BYTES ||
        buffer_append(&run->events, frame->payload, frame->size) < 0)
        return false;
    for (json_t *event; take_json_line(&run->events, &event); json_decref(event))
        on_event(run, event);
    return true;
}

static void on_failed(void *owner, const struct error *err)
{
    struct cell_run *run = owner;
    run->stream = NULL;
    set_error(&run->outcome, "no answer", err->message);
}

static int send_cell(struct trial *trial, struct cell_run *run, const json_t *call,
                     struct error *err)
{
    static const struct instance_stream_ops ops = { .on_frame = on_frame, .on_failed = on_failed };
    AUTO_FREE char *call_text = json_dumps(call, JSON_COMPACT | JSON_ENSURE_ASCII);
    AUTO_JSON json_t *cell =
        json_pack("{ss s{ss}}", "code", PROBE_CELL, "env_vars", "HUTCH_PROBE", call_text);
    AUTO_BUFFER struct buffer body = { 0 };
    if (json_append(&body, cell) < 0)
        return error_set(err, EINVAL, "cannot encode the probe's arguments; is a path not UTF-8?");
    struct sandbox *sandbox = trial_sandbox(trial);
    if (!sandbox)
        return sandbox_not_found(err);
    if (sandbox_open_stream(sandbox, &ops, run, &run->stream, err) < 0)
        return error_result(err);
    channel_send(run->stream->channel, MESSAGE_EXECUTE, "", 0);
    channel_send_data(run->stream->channel, buffer_data(&body), buffer_size(&body));
    channel_send(run->stream->channel, MESSAGE_END, NULL, 0);
    return 0;
}

static void on_alarm(UNUSED struct ev_loop *loop, UNUSED ev_timer *timer, UNUSED int events)
{
}

static void start_alarm(struct ev_loop *loop, ev_timer *alarm, double seconds)
{
    ev_now_update(loop);
    ev_timer_init(alarm, on_alarm, seconds, 0);
    ev_timer_start(loop, alarm);
}

void trial_wait(struct trial *trial, double seconds)
{
    ev_timer alarm;
    start_alarm(trial->loop, &alarm, seconds);
    while (ev_is_active(&alarm))
        ev_run(trial->loop, EVRUN_ONCE);
}

struct outcome trial_probe(struct trial *trial, const char *probe, json_t *arguments)
{
    AUTO_JSON json_t *call = json_pack("[so]", probe, arguments);
    struct cell_run run = { .outcome.seen = json_object() };
    struct error err;
    if (send_cell(trial, &run, call, &err) < 0)
        on_failed(&run, &err);

    /* Our own deadline: the sandbox's limits on time are among the things in doubt. */
    ev_timer patience;
    start_alarm(trial->loop, &patience, PROBE_TIMEOUT_SECONDS);
    while (run.stream && ev_is_active(&patience))
        ev_run(trial->loop, EVRUN_ONCE);
    ev_timer_stop(trial->loop, &patience);
    if (run.stream)
        instance_stream_fail(run.stream, error_format(&err, ETIMEDOUT, "the probe took over %d s",
                                                      PROBE_TIMEOUT_SECONDS));

    for (json_t *line; take_json_line(&run.printed, &line); json_decref(line))
        json_object_update(run.outcome.seen, line);
    buffer_done(&run.events);
    buffer_done(&run.printed);
    return run.outcome;
}

struct outcome trial_probe_as_root(struct trial *trial, const char *probe, json_t *arguments)
{
    return trial_probe(
        trial, "in_child",
        json_pack("{ss so sb}", "probe", probe, "arguments", arguments, "as_root", true));
}

struct trial_plan trial_plan_from(const struct sandbox_limits *limits, uint32_t lifetime_seconds)
{
    struct trial_plan plan = { .limits = *limits,
                               .lifetime_seconds =
                                   MAX(lifetime_seconds, 2 * PROBE_TIMEOUT_SECONDS) };
    plan.limits.max_cell_seconds = MAX(plan.limits.max_cell_seconds, PROBE_TIMEOUT_SECONDS);
    return plan;
}

struct sandbox *trial_sandbox(const struct trial *trial)
{
    return sandbox_find(&trial->registry, trial->sandbox_id);
}

static void on_started(void *owner, UNUSED struct sandbox *sandbox, const struct error *err)
{
    struct start *start = owner;
    start->answered = true;
    if (err)
        start->failure = *err;
}

void trial_swap(struct trial *trial)
{
    char id[SANDBOX_ID_BYTES];
    memcpy(id, trial->sandbox_id, sizeof id);
    memcpy(trial->sandbox_id, trial->other_id, sizeof id);
    memcpy(trial->other_id, id, sizeof id);
}

void trial_stop(struct trial *trial)
{
    const char *const ids[] = { trial->sandbox_id, trial->other_id };
    for (size_t i = 0; i < ARRAY_SIZE(ids); i++) {
        struct sandbox *sandbox = sandbox_find(&trial->registry, ids[i]);
        if (sandbox)
            sandbox_kill(sandbox, "its checks are done");
    }
    ev_timer patience;
    start_alarm(trial->loop, &patience, PROBE_TIMEOUT_SECONDS);
    while (trial->registry.supply.count > 0 && ev_is_active(&patience))
        ev_run(trial->loop, EVRUN_ONCE);
    ev_timer_stop(trial->loop, &patience);
}

int trial_start(struct trial *trial, const struct trial_plan *plan, struct error *err)
{
    trial_stop(trial);
    return trial_start_second(trial, plan, err);
}

int trial_start_second(struct trial *trial, const struct trial_plan *plan, struct error *err)
{
    static const struct key key = { .name = "doctor" };
    trial_swap(trial);
    /* With none kept ready, the pool reads these when it is next asked. */
    trial->templates.items[0].limits = plan->limits;
    trial->options.max_lifetime_seconds = plan->lifetime_seconds;

    struct sandbox_request request = { .key = &key,
                                       .settings = trial->templates.items,
                                       .template_id = "doctor",
                                       .network_rules = plan->network_rules,
                                       .volume_mounts = plan->volume_mounts,
                                       .layer = plan->layer,
                                       .timeout_seconds = plan->lifetime_seconds };
    struct start start = { 0 };
    struct sandbox *sandbox;
    if (sandbox_create(&trial->registry, &request, on_started, &start, &sandbox, err) < 0)
        return error_result(err);
    memcpy(trial->sandbox_id, sandbox->record.id, sizeof trial->sandbox_id);
    while (!start.answered) /* the launch has a deadline of its own */
        ev_run(trial->loop, EVRUN_ONCE);
    *err = start.failure;
    return -err->code;
}

int trial_init(struct trial *trial, const struct host *host, const struct registry_options *options,
               const struct template_list *templates, struct error *err)
{
    trial->options = *options;
    trial->options.max_sandboxes = MAX(options->max_sandboxes, 2);
    trial->templates = *templates;
    trial->templates.items[0].pool_size = 0;
    trial->loop = ev_default_loop(EVBACKEND_EPOLL | EVFLAG_SIGNALFD | EVFLAG_NOENV);
    if (!trial->loop)
        return error_set(err, EIO, "cannot create the event loop");
    if (fleet_start(&trial->registry, trial->loop, host, &trial->options, &trial->templates, err) <
        0)
        return error_result(err);
    return fleet_try_default(&trial->registry, &(unsigned){ 0 }, err);
}

void trial_done(struct trial *trial)
{
    fleet_end(&trial->registry);
    if (trial->loop)
        ev_loop_destroy(take_pointer(&trial->loop));
}
