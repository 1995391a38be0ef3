#include "sandbox/init/cells/cell_request.h"

#include "common/envs.h"
#include "common/json.h"
#include "sandbox/init/cells/tools.h"

#include <stdio.h>

static int read_time_limit(struct cell *cell, const json_t *request, double usual_seconds,
                           struct error *err)
{
    const json_t *given = json_get(request, "timeout");
    uint32_t ceiling = cell->init->spec->limits.max_cell_seconds;
    double seconds = given ? json_number_value(given) : usual_seconds;
    if (given && (seconds <= 0 || seconds > ceiling))
        return error_set(
            err, EINVAL,
            "timeout must be a number of seconds above 0 and up to %u (--max-cell-seconds)",
            ceiling);
    cell->time_limit_seconds = seconds > 0 ? MIN(seconds, ceiling) : ceiling;
    return 0;
}

static int find_context(struct contexts *contexts, const json_t *request, struct context **out,
                        struct error *err)
{
    const char *id = NULL;
    const struct kernel_kind *kind = NULL;
    if (json_get_text(request, "context_id", &id, err) < 0)
        return error_result(err);
    if (id && json_get(request, "language"))
        return error_set(err, EINVAL, "give context_id or language, not both");
    if (id)
        return contexts_find(contexts, id, out, err);
    return contexts_read_kind(contexts, request, &kind, err) < 0
               ? error_result(err)
               : contexts_find_default(contexts, kind, out, err);
}

static int refuse_tools(const struct context *context, struct error *err)
{
    const struct kernel_kinds *kinds = context->kernel.kernels->kinds;
    for (size_t i = 0; i < kinds->count; i++)
        if (kinds->items[i].has_tools)
            return error_set(err, EINVAL, "a %s cell cannot have tools, but a %s cell can",
                             context->kind->name, kinds->items[i].name);
    return error_set(err, EINVAL, "no cell can have tools here");
}

static int read_tools(struct cell *cell, const json_t *request, const struct context *context,
                      struct error *err)
{
    json_t *tools = json_get(request, "tools");
    if (tools && tools_check(tools, err) < 0)
        return error_result(err);
    if (json_array_size(tools) == 0)
        return 0;
    if (!context->kind->has_tools)
        return refuse_tools(context, err);
    cell->tools = json_incref(tools);
    return 0;
}

static int read_fields(struct cell *cell, struct contexts *contexts, const json_t *request,
                       struct error *err)
{
    cell->code = json_incref(json_object_get(request, "code"));
    cell->envs = json_incref(json_get(request, "env_vars"));
    if (!json_is_string(cell->code))
        return error_set(err, EINVAL, "code must be a string");
    if (cell->envs && envs_check(cell->envs, "env_vars", err) < 0)
        return error_result(err);
    if (read_time_limit(cell, request, contexts->cell_timeout_seconds, err) < 0 ||
        find_context(contexts, request, &cell->context, err) < 0)
        return error_result(err);
    return read_tools(cell, request, cell->context, err);
}

static int add_execution(struct cell *cell, struct contexts *contexts, const json_t *request,
                         struct error *err)
{
    bool is_detached = contexts->detaches;
    if (json_get_bool(request, "detach", &is_detached, err) < 0 ||
        executions_add(&contexts->history, cell->code, &cell->execution, err) < 0)
        return error_result(err);
    struct execution *execution = cell->execution;
    execution->is_detached = is_detached;
    snprintf(execution->context_id, sizeof execution->context_id, "%s", cell->context->id);
    snprintf(execution->language, sizeof execution->language, "%s", cell->context->kind->name);
    events_init(&cell->events, cell->init->loop, execution, cell->init->spec->limits.max_output_mb);
    return 0;
}

int cell_request_read(struct contexts *contexts, const json_t *request, struct request_body *body,
                      struct cell **out, struct error *err)
{
    struct cell *cell = malloc(sizeof *cell);
    if (!cell)
        return error_set(err, ENOMEM, "no memory for the cell");
    buffer_done(&body->data);
    *cell = (struct cell){ .init = contexts->kernels.init, .request = *body };
    body->charged_bytes = 0;
    if (read_fields(cell, contexts, request, err) < 0 ||
        add_execution(cell, contexts, request, err) < 0) {
        cell_free(cell);
        return error_result(err);
    }
    *out = cell;
    return 0;
}
