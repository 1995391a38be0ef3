#include "sandbox/init/toolset/toolset_cell.h"

#include "common/json.h"
#include "sandbox/init/cells/cell_request.h"
#include "sandbox/init/toolset/cell_wait.h"

#include <math.h>

#define BASH_DEFAULT_SECONDS 295.0 /* Managed Agents give a tool five minutes */
/* Two pipes would lose the order of stdout and stderr. cells/bash.py knows this variable. */
#define ONE_PIPE "__hutch_one_pipe"

/* How a call wants its cell. */
struct plan {
    double wait_seconds;
    struct execution_key key;
    struct execution *earlier; /* that a repeat joins */
};

/* Set wait_seconds to its default first. */
static int read_plan(const struct toolset_call *call, const json_t *arguments, struct plan *plan,
                     struct error *err)
{
    if (cell_wait_read_seconds(arguments, &plan->wait_seconds, err) < 0 ||
        executions_make_key(call->key, strlen(call->key), arguments, &plan->key, err) < 0)
        return error_result(err);
    return executions_find_repeat(&call->contexts->history, &plan->key, &plan->earlier, err);
}

static int follow(struct toolset_call *call, const struct plan *plan, struct execution *execution,
                  struct error *err)
{
    return cell_wait_start(call, execution, FOLLOWER_CALLER, 0, plan->wait_seconds, err);
}

/* Takes over the reference to request. */
static int submit(struct toolset_call *call, const struct plan *plan, json_t *request,
                  struct error *err)
{
    AUTO_JSON json_t *owned = request;
    struct cell *cell;
    if (!owned)
        return error_set(err, ENOMEM, "no memory for the cell");
    if (cell_request_read(call->contexts, owned, &call->body, &cell, err) < 0)
        return error_result(err);
    if (follow(call, plan, cell->execution, err) < 0) {
        cell_abort(cell, ENDING_ABORTED, err->message);
        return error_result(err);
    }
    cell->execution->key = plan->key;
    context_submit(cell->context, cell);
    return 0;
}

int toolset_run_code(struct toolset_call *call, const json_t *arguments, struct error *err)
{
    struct plan plan = { .wait_seconds = CELL_WAIT_DEFAULT_SECONDS };
    if (read_plan(call, arguments, &plan, err) < 0)
        return error_result(err);
    if (plan.earlier)
        return follow(call, &plan, plan.earlier, err);
    return submit(call, &plan,
                  json_pack("{sO? sO*}", "code", json_get(arguments, "code"), "language",
                            json_get(arguments, "language")),
                  err);
}

int toolset_run_bash(struct toolset_call *call, const json_t *arguments, struct error *err)
{
    static const char restarted[] = "The shell was restarted.";
    struct contexts *contexts = call->contexts;
    const char *command = "", *language = call->tool;
    bool restart = false;
    uint32_t timeout_ms = 0;
    if (json_get_text(arguments, "command", &command, err) < 0 ||
        json_get_bool(arguments, "restart", &restart, err) < 0 ||
        json_get_unsigned(arguments, "timeout_ms", &timeout_ms, err) < 0)
        return error_result(err);
    if (!*command && !restart)
        return error_set(err, EINVAL, "command is required, unless restart is true");

    struct plan plan = { .wait_seconds = INFINITY };
    if (read_plan(call, arguments, &plan, err) < 0)
        return error_result(err);
    if (plan.earlier)
        return follow(call, &plan, plan.earlier, err);

    struct context *shell;
    if (restart && contexts_find(contexts, language, &shell, err) == 0 &&
        contexts_restart(contexts, shell, err) < 0)
        return error_result(err);
    if (!*command) {
        toolset_finish(call, TOOLSET_SUCCEEDED, restarted, strlen(restarted));
        return 0;
    }

    double usual =
        contexts->cell_timeout_seconds > 0 ? contexts->cell_timeout_seconds : BASH_DEFAULT_SECONDS;
    double seconds = MIN(timeout_ms ? timeout_ms / 1000.0 : usual,
                         call->stream->init->spec->limits.max_cell_seconds);
    json_t *request = json_pack("{ss ss s{ss} sf}", "code", command, "language", language,
                                "env_vars", ONE_PIPE, "", "timeout", seconds);
    return submit(call, &plan, request, err);
}
