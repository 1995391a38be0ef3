#include "sandbox/init/jupyter/execute.h"

#include "common/json.h"
#include "sandbox/init/cells/cell_request.h"
#include "sandbox/init/jupyter/outputs.h"

static void publish_output(const struct execute *execute, const struct event_members *event)
{
    AUTO_BUFFER struct buffer content = { 0 };
    const char *type;
    int result = outputs_translate(event, execute->execution_count, &content, &type);
    if (type)
        asker_publish_text(execute->asker, type, result < 0 ? NULL : &content);
}

static void keep_error(struct execute *execute, const struct execution_piece *line)
{
    AUTO_JSON json_t *event = json_loadb(line->data, line->size, JSON_ALLOW_NUL, NULL);
    json_decref(execute->error);
    execute->error = outputs_make_error(event);
}

static void keep_additions(struct execute *execute, struct event_member extra)
{
    if (extra.data && extra.size <= INQUIRY_ANSWER_MAX_BYTES && !execute->additions)
        execute->additions = json_parse(extra.data, extra.size, JSON_ALLOW_NUL, NULL);
}

static void take_line(struct execute *execute, const struct execution_piece *line)
{
    struct event_members event;
    if (line->dropped_lines > 0 && !execute->is_silent)
        asker_publish(execute->asker, "stream",
                      json_pack("{ss ss}", "name", "stderr", "text",
                                "[hutch] Some output was lost here, for lack of memory.\n"));
    if (line->dropped_lines > 0 || !event_lines_parse(line->data, line->size, &event))
        return;
    if (event_member_is(event.type, "error"))
        keep_error(execute, line);
    else if (event_member_is(event.type, "execute_reply"))
        keep_additions(execute, event.extra);
    else if (!execute->is_silent)
        publish_output(execute, &event);
}

static void show_input(struct execute *execute)
{
    int64_t count = execute->follower.execution->execution_count;
    if (execute->has_shown_input || count == EXECUTION_UNKNOWN)
        return;
    execute->has_shown_input = true;
    execute->execution_count = count;
    if (!execute->is_silent)
        asker_publish(
            execute->asker, "execute_input",
            json_pack("{sO sI}", "code", execute->code, "execution_count", (json_int_t)count));
}

static void on_news(void *owner)
{
    struct execute *execute = owner;
    const struct execution *execution = execute->follower.execution;
    show_input(execute);
    for (struct execution_piece line; !outbox_is_congested(execute->asker->outbox) &&
                                      follower_read(&execute->follower, SIZE_MAX, &line);)
        take_line(execute, &line);
    if (!follower_has_read_all(&execute->follower))
        return;
    execute->status = execution->status;
    if (!execute->error)
        execute->error = outputs_make_error(execution->error); /* if its event was lost */
    follower_leave(&execute->follower, false);
    execute->on_end(execute->owner);
}

/* The gap is reported when it is read. */
static void on_loss(UNUSED void *owner)
{
}

void execute_catch_up(struct execute *execute)
{
    if (execute->follower.execution)
        on_news(execute);
    const struct execution *execution = execute->follower.execution;
    if (execution && execution->ops)
        execution->ops->on_catch_up(execution->cell);
}

static int read_options(struct execute *execute, const json_t *content, json_t **notebook,
                        struct error *err)
{
    bool stores_history = true;
    execute->stops_on_error = true;
    json_t *expressions = json_get(content, "user_expressions");
    if (json_get_bool(content, "silent", &execute->is_silent, err) < 0 ||
        json_get_bool(content, "store_history", &stores_history, err) < 0 ||
        json_get_bool(content, "stop_on_error", &execute->stops_on_error, err) < 0)
        return error_result(err);
    if (expressions && (!json_is_object(expressions) ||
                        json_dumpb(expressions, NULL, 0, 0) > INQUIRY_CODE_MAX_BYTES))
        return error_set(err, EINVAL, "user_expressions must be an object of at most %zu bytes",
                         INQUIRY_CODE_MAX_BYTES);
    execute->stops_on_error &= !execute->is_silent;
    *notebook = json_pack("{sb sb sO*}", "silent", execute->is_silent, "store_history",
                          stores_history && !execute->is_silent, "user_expressions", expressions);
    return *notebook ? 0 : error_set(err, ENOMEM, "no memory for the cell");
}

int execute_start(struct execute *execute, struct contexts *contexts, const struct context *context,
                  const struct asker *asker, const json_t *content, struct request_body *body,
                  struct error *err)
{
    static const struct follower_ops ops = { on_news, on_loss };
    AUTO_JSON json_t *notebook = NULL;
    if (read_options(execute, content, &notebook, err) < 0)
        return error_result(err);
    AUTO_JSON json_t *request = json_pack("{sO? ss sb}", "code", json_get(content, "code"),
                                          "context_id", context->id, "detach", false);
    if (!request)
        return error_set(err, ENOMEM, "no memory for the cell");
    struct cell *cell;
    if (cell_request_read(contexts, request, body, &cell, err) < 0)
        return error_result(err);
    if ((cell->events.is_for_notebook = context->kind->has_notebook_cells))
        cell->notebook = take_pointer(&notebook);
    cell->is_silent = execute->is_silent;
    execute->asker = asker;
    execute->code = json_incref(cell->code);
    execute->execution_count = context->last_cell;
    execute->follower = (struct follower){ .role = FOLLOWER_CALLER, .ops = &ops, .owner = execute };
    follower_join(&execute->follower, cell->execution, 0);
    context_submit(cell->context, cell);
    return 0;
}

bool execute_aborts_queue(const struct execute *execute)
{
    return execute->status == EXECUTION_ABORTED ||
           (execute->status != EXECUTION_OK && execute->stops_on_error);
}

static json_t *make_reply(const struct execute *execute)
{
    const json_t *additions = json_get(execute->additions, NOTEBOOK_DETAILS);
    json_t *payload = json_get(additions, "payload");
    json_t *values = json_get(additions, "user_expressions");
    json_t *reply =
        json_pack("{ss sI so so}", "status", execute->status == EXECUTION_OK ? "ok" : "error",
                  "execution_count", (json_int_t)execute->execution_count, "payload",
                  json_is_array(payload) ? json_incref(payload) : json_array(), "user_expressions",
                  json_is_object(values) ? json_incref(values) : json_object());
    return execute->status == EXECUTION_OK ? reply : json_merge(reply, json_incref(execute->error));
}

void execute_conclude(struct execute *execute)
{
    if (execute->error && !execute->is_silent)
        asker_publish(execute->asker, "error", json_incref(execute->error));
    asker_reply(execute->asker, "execute_reply", make_reply(execute));
    json_decref(take_pointer(&execute->code));
    json_decref(take_pointer(&execute->error));
    json_decref(take_pointer(&execute->additions));
}
