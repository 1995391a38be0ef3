#include "server/api/native/routes.h"

#include "server/api/e2b/relay.h"
#include "server/api/e2b/routes.h"
#include "server/api/e2b/sandbox_routes.h"

#define ANSWER_MAX_BYTES (16 * MIB)

/* A host tool's answer goes to its caller unparsed. */
static int answer_tool_call(const struct call *call, struct error *err)
{
    static const struct relay_kind kind = { .content_type = "application/json",
                                            .max_body_bytes = ANSWER_MAX_BYTES,
                                            .is_answer = true };
    const char *id = strrchr(request_path(call->request), '/') + 1;
    return relay_start(call, &kind, MESSAGE_TOOL_ANSWER, id, err);
}

static int answer_tool_calls(const struct call *call, struct error *err)
{
    static const struct relay_kind kind = { .content_type = "application/json",
                                            .max_body_bytes = ANSWER_MAX_BYTES,
                                            .is_answer = true,
                                            .has_live_body = true };
    return relay_start(call, &kind, MESSAGE_TOOL_ANSWER, "", err);
}

const struct route native_routes[] = {
    { "GET", "/hutch/v1/ready", native_ready, .is_public = true },
    { "GET", "/hutch/v1/metrics", native_metrics, .takes_bearer = true, .is_for_metrics_key = true,
      .is_urgent = true },
    { "GET", "/hutch/v1/overview", .handler = native_overview },
    { "GET", "/hutch/v1/key", native_get_key, .act = ACT_INSPECT },
    { "GET", "/hutch/v1/admin/keys", native_list_keys, .act = ACT_LIST },
    { "GET", "/hutch/v1/admin/sandboxes", e2b_list_across_keys, .act = ACT_LIST },
    { "GET", "/hutch/v1/admin/sandboxes/{id}", e2b_get, .need = NEED_NOTHING, .act = ACT_INSPECT },
    { "DELETE", "/hutch/v1/admin/sandboxes/{id}", e2b_kill, .need = NEED_NOTHING, .act = ACT_KILL },
    { "POST", "/hutch/v1/admin/sandboxes/{id}/pause", e2b_pause, .need = NEED_RUNNING_OR_PAUSED,
      .act = ACT_PAUSE },
    { "GET", "/hutch/v1/admin/ended-sandboxes", native_list_all_ended, .act = ACT_LIST },
    { "GET", "/hutch/v1/ended-sandboxes", native_list_ended, .act = ACT_LIST },
    { "GET", "/hutch/v1/sandboxes/{id}/policy", .handler = native_get_policy, .act = ACT_INSPECT },
    { "POST", "/hutch/v1/contexts/{id}/fork", e2b_act_on_context, .service = SERVICE_INTERPRETER },
    { "POST", "/hutch/v1/contexts/{id}/interrupt", e2b_act_on_context,
      .service = SERVICE_INTERPRETER },
    { "GET", "/hutch/v1/contexts/{id}/notebook", e2b_act_on_context, .service = SERVICE_INTERPRETER,
      .act = ACT_READ_HISTORY },
    { "GET", "/hutch/v1/executions", native_list_executions, .service = SERVICE_INTERPRETER,
      .act = ACT_READ_HISTORY },
    { "GET", "/hutch/v1/executions/{id}", native_get_execution, .service = SERVICE_INTERPRETER,
      .act = ACT_READ_HISTORY },
    { "GET", "/hutch/v1/executions/{id}/events", native_follow_execution,
      .service = SERVICE_INTERPRETER, .act = ACT_READ_HISTORY },
    { "POST", "/hutch/v1/executions/{id}/interrupt", native_interrupt_execution,
      .service = SERVICE_INTERPRETER },
    { "POST", "/hutch/v1/executions/abandon", native_abandon_execution,
      .service = SERVICE_INTERPRETER, .need = NEED_RUNNING_OR_PAUSED },
    { "POST", "/hutch/v1/tool-calls/{id}", answer_tool_call, .service = SERVICE_INTERPRETER,
      .is_urgent = true, .streams_body = true, .need = NEED_INSTANCE },
    { "POST", "/hutch/v1/tool-calls", answer_tool_calls, .service = SERVICE_INTERPRETER,
      .is_urgent = true, .streams_body = true, .need = NEED_INSTANCE },
    { "GET", "/hutch/v1/files/archive", native_download_folder, .service = SERVICE_ENVD,
      .need = NEED_INSTANCE, .act = ACT_READ_FILES },
    { 0 },
};
