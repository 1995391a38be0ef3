#include "runner.h"

#include "signals.h"

#include <signal.h>

#define FLUSH_SECONDS 10
#define INTERRUPT_SECONDS 3

static int prepare(struct runner *runner, const struct invocation *invocation, hutch_error *err)
{
    runner->out.fd = STDOUT_FILENO;
    runner->errors.fd = STDERR_FILENO;
    return harvest_init(&runner->harvest, invocation, err);
}

int runner_open(struct runner *runner, const struct invocation *invocation, const char *language,
                hutch_error *err)
{
    runner->language = language;
    return prepare(runner, invocation, err)
               ?: session_open(&runner->session, invocation, err)
               ?: copy_inputs(&runner->inputs, runner->session.sandbox, invocation, err);
}

int runner_attach(struct runner *runner, const struct invocation *invocation,
                  const char *sandbox_id, hutch_error *err)
{
    return prepare(runner, invocation, err)
               ?: session_attach(&runner->session, invocation, sandbox_id, err);
}

static bool is_clean_exit(const char *name, const char *value)
{
    return streq(name, "SystemExit") &&
           (!*value || streq(value, "0") || streq(value, "None") || streq(value, "False"));
}

bool runner_has_failed(const hutch_execution_info *info)
{
    return !streq(info->status, "ok") && !is_clean_exit(info->error_name, info->error_value);
}

static void settle(struct runner *runner)
{
    passage_settle(&runner->out);
    passage_settle(&runner->errors);
}

static int show_line(struct runner *runner, struct passage *passage, const char *text, size_t size)
{
    settle(runner);
    if (size == 0)
        return 0;
    return passage_write(passage, text, size)
               ?: passage_write(passage, "\n", text[size - 1] != '\n');
}

static int show_event(struct runner *runner, const hutch_event *event)
{
    const char *value = event->error_value;
    switch (event->type) {
    case HUTCH_EVENT_STDOUT:
        return passage_write(&runner->out, event->text, event->text_size);
    case HUTCH_EVENT_STDERR:
        return passage_write(&runner->errors, event->text, event->text_size);
    case HUTCH_EVENT_RESULT:
        settle(runner);
        return harvest_figure(&runner->harvest, event)
                   ? 0
                   : show_line(runner, &runner->out, event->text, event->text_size);
    case HUTCH_EVENT_ERROR:
        if (streq(event->error_name, "ExitStatusError"))
            return show_line(runner, &runner->errors, value, strlen(value));
        if (!runner->has_exited)
            return show_line(runner, &runner->errors, event->text, event->text_size);
        /* As in Python, a message is shown and a number is not. */
        return runner->has_exited_well || !value[strspn(value, "-0123456789")]
                   ? 0
                   : show_line(runner, &runner->errors, value, strlen(value));
    default:
        return 0;
    }
}

static int show_as_json(struct runner *runner, const hutch_event *event)
{
    int result = show_line(runner, &runner->out, event->json, strlen(event->json));
    if (event->type == HUTCH_EVENT_RESULT)
        harvest_figure(&runner->harvest, event);
    return result;
}

static int on_event(void *context, const hutch_event *event)
{
    struct runner *runner = context;
    snprintf(runner->execution_id, sizeof runner->execution_id, "%s", event->execution_id);
    if (event->type == HUTCH_EVENT_END)
        harvest_note_files(&runner->harvest, event);
    if (event->type == HUTCH_EVENT_ERROR && streq(event->error_name, "SystemExit")) {
        runner->has_exited = true;
        runner->has_exited_well = is_clean_exit(event->error_name, event->error_value);
    }
    return option_value(runner->session.invocation, OPTION_JSON) ? show_as_json(runner, event)
                                                                 : show_event(runner, event);
}

/* Not hutch_execution_interrupt, which would keep the user waiting for a server that is away. */
static bool interrupt_cell(const struct runner *runner)
{
    const hutch_request_options options = { .size = sizeof options,
                                            .sandbox = runner->session.sandbox,
                                            .idle_seconds = INTERRUPT_SECONDS };
    char path[128];
    snprintf(path, sizeof path, "/hutch/v1/executions/%s/interrupt", runner->execution_id);
    hutch_response *response = NULL;
    int result =
        hutch_request(runner->session.invocation->client, "POST", path, &options, &response, NULL)
            ?: hutch_response_check(response, NULL);
    hutch_response_free(response);
    return result == 0;
}

/*
 * The first Ctrl-C interrupts the cell and listens on, for its traceback. Any other signal hangs
 * up, as does a Ctrl-C while the cell is queued.
 */
static bool is_cancelled(void *context)
{
    struct runner *runner = context;
    if (!signals_pending())
        return false;
    if (signals_pending() != SIGINT || signals_count() > 1 || !*runner->execution_id)
        return true;
    if (runner->was_interrupted)
        return false;
    runner->was_interrupted = true;
    runner->errors.is_mid_line = isatty(STDERR_FILENO); /* after the terminal's "^C" */
    return !interrupt_cell(runner);
}

static hutch_run_options choose_options(struct runner *runner)
{
    const struct invocation *invocation = runner->session.invocation;
    return (hutch_run_options){
        .size = sizeof(hutch_run_options),
        .on_event = on_event,
        .is_cancelled = is_cancelled,
        .user_data = runner,
        .language = runner->language,
        /* A new sandbox has them already. */
        .envs = option_value(invocation, OPTION_SANDBOX) ? (const char *const *)runner->session.envs
                                                         : NULL,
        .timeout_seconds = invocation->numbers[OPTION_TIMEOUT],
        .tools = runner->tools,
    };
}

static int conclude(struct runner *runner, int result, hutch_error *err)
{
    settle(runner);
    if (result == -ECANCELED && !signals_pending())
        return fail(err, EIO, "the output could not be written");
    return result == HUTCH_CELL_FAILED && runner->has_exited_well ? 0 : result;
}

int runner_run(struct runner *runner, const char *code, hutch_error *err)
{
    const hutch_run_options options = choose_options(runner);
    *runner->execution_id = '\0';
    runner->was_interrupted = false;
    runner->has_exited = runner->has_exited_well = false;
    return conclude(runner, hutch_run(runner->session.sandbox, code, &options, err), err);
}

/* Not to be cancelled: that would leave a cell whose id nobody knows. */
int runner_detach(struct runner *runner, const char *code, hutch_error *err)
{
    hutch_run_options options = choose_options(runner);
    options.is_cancelled = NULL;
    AUTO_FREE char *id = NULL;
    if (signals_pending())
        return fail(err, ECANCELED, "interrupted");
    return hutch_execution_start(runner->session.sandbox, code, &options, &id, err)
               ?: session_announce(&runner->session, "executionID", json_string(id), err);
}

static int note_failure(void *has_failed, const hutch_execution_info *info)
{
    *(bool *)has_failed = runner_has_failed(info);
    return 0;
}

int runner_follow(struct runner *runner, const char *execution_id, hutch_error *err)
{
    const hutch_follow_options options = {
        .size = sizeof options,
        .on_event = on_event,
        .is_cancelled = signals_is_pending,
        .user_data = runner,
        .from_event = runner->session.invocation->numbers[OPTION_FROM],
        .tools = runner->tools,
    };
    hutch_sandbox *sandbox = runner->session.sandbox;
    int result = hutch_execution_follow(sandbox, execution_id, &options, err);
    bool has_failed = false;
    /* Its error may be among the events that were left out. */
    if (result == 0 && options.from_event > 0)
        result = hutch_execution_get(sandbox, execution_id, note_failure, &has_failed, err);
    return conclude(runner, has_failed ? HUTCH_CELL_FAILED : result, err);
}

/* If this fails, the files are still saved as they are. */
static void flush_files(const struct runner *runner)
{
    const hutch_run_options options = {
        .size = sizeof options,
        .is_cancelled = signals_is_pending,
        .timeout_seconds = FLUSH_SECONDS,
    };
    hutch_run(runner->session.sandbox, SCRIPT_MODULE ".flush_files()", &options, NULL);
}

int runner_finish(struct runner *runner, hutch_error *err)
{
    if (json_object_size(runner->harvest.paths) > 0 && streq(runner->language ?: "", "python"))
        flush_files(runner);
    return signals_pending() ? 0 : harvest_finish(&runner->harvest, runner->session.sandbox, err);
}

void runner_close(struct runner *runner)
{
    session_close(&runner->session);
    copy_done(&runner->inputs);
    harvest_done(&runner->harvest);
}
