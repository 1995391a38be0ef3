#include "sandbox/init/toolset/toolset.h"

#include "common/json.h"
#include "sandbox/init/cells/cell_request.h"
#include "sandbox/init/toolset/toolset_cell.h"
#include "sandbox/init/toolset/toolset_history.h"
#include "sandbox/init/toolset/toolset_process.h"

#include <stdio.h>

static const struct {
    const char *name;
    toolset_fn *run;
} own_tools[] = {
    { "run_code", toolset_run_code },
    { "bash", toolset_run_bash },
    { "get_execution", toolset_get_execution },
    { "list_executions", toolset_list_executions },
    { "interrupt_execution", toolset_interrupt_execution },
};

static int run_own(struct toolset_call *call, toolset_fn *tool, struct error *err)
{
    AUTO_JSON json_t *message = NULL;
    if (json_parse_object(buffer_data(&call->body.data), buffer_size(&call->body.data), &message,
                          err) < 0)
        return error_result(err);
    return tool(call, json_get(json_get(message, "params"), "arguments"), err);
}

static int run(struct toolset_call *call, struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(own_tools); i++)
        if (streq(call->tool, own_tools[i].name))
            return run_own(call, own_tools[i].run, err);
    return toolset_run_process(call, err);
}

static void read_head(struct toolset_call *call, const struct frame *head)
{
    size_t name_size = strnlen(head->payload, head->size), key_start = name_size + 2;
    snprintf(call->tool, sizeof call->tool, "%.*s", (int)name_size, head->payload);
    if (head->size < key_start)
        return;
    call->wants_progress = head->payload[name_size + 1] == TOOLSET_WITH_PROGRESS;
    snprintf(call->key, sizeof call->key, "%.*s", (int)(head->size - key_start),
             head->payload + key_start);
}

static void on_frame(void *job, const struct frame *frame)
{
    struct toolset_call *call = job;
    struct error err;
    int result = frame->type == MESSAGE_DATA
                     ? request_body_add(&call->body, frame, CELL_BACKLOG_MAX_BYTES, "call", &err)
                     : run(call, &err);
    if (result < 0)
        toolset_fail(call, &err);
}

int toolset_start(struct contexts *contexts, struct job_stream *stream, const struct frame *tool,
                  struct error *err)
{
    static const struct job_stream_ops ops = { .on_frame = on_frame,
                                               .on_close = toolset_call_free };
    struct toolset_call *call = calloc(1, sizeof *call);
    if (!call)
        return error_errno(err, "start a tool");
    call->contexts = contexts;
    call->stream = stream;
    call->body.backlog_bytes = &contexts->waiting_cell_bytes;
    read_head(call, tool);
    job_stream_attach(stream, &ops, call);
    return 0;
}
