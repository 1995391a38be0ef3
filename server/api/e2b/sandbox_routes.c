#include "server/api/e2b/sandbox_routes.h"

#include "server/api/e2b/cluster.h"
#include "server/api/e2b/connect.h"
#include "server/api/e2b/fields.h"
#include "server/api/e2b/signature.h"

#define AT_ONCE .need = NEED_INSTANCE
#define CONNECT_ROUTE .service = SERVICE_ENVD, .streams_body = true, .fail = connect_fail

/* For routes that only ask whether the router lets them through. */
static int acknowledge(const struct call *call, UNUSED struct error *err)
{
    request_reply_empty(call->request, 204);
    return 0;
}

bool e2b_begin_events(struct request *request, UNUSED struct instance_stream *stream,
                      const struct frame *accepted, UNUSED uint64_t *length)
{
    char id[EXECUTION_ID_LENGTH + 1] = "";
    if (accepted->size != EXECUTION_ID_LENGTH || !is_execution_id(accepted->payload))
        return false;
    memcpy(id, accepted->payload, EXECUTION_ID_LENGTH);
    request_begin_stream(request, "application/x-ndjson", REQUEST_UNKNOWN_LENGTH);
    request_add_reply_header(request, "Hutch-Execution-Id", id);
    return true;
}

/* Init parses the cell and writes its events. Cancelling interrupts it, unless it is detached. */
static int execute(const struct call *call, struct error *err)
{
    static const struct relay_kind kind = { .begin = e2b_begin_events,
                                            .is_cell = true,
                                            .max_body_bytes = CELL_REQUEST_MAX_BYTES };
    const char *key = NULL;
    if (fields_read_idempotency_key(call->request, &key, err) < 0)
        return error_result(err);
    return relay_start(call, &kind, MESSAGE_EXECUTE, key ?: "", err);
}

/* clang-format off */
const struct route e2b_sandbox_routes[] = {
    { "GET",    "/health",  acknowledge,    .service = SERVICE_ENVD, AT_ONCE },
    { "GET",    "/files",   e2b_download,   .service = SERVICE_ENVD, AT_ONCE, .act = ACT_READ_FILES },
    { "HEAD",   "/files",   e2b_download,   .service = SERVICE_ENVD, .act = ACT_READ_FILES },
    { "POST",   "/files",   e2b_upload,     .service = SERVICE_ENVD, .streams_body = true },

    { "GET",     "/files",  e2b_download,   .authorize = signature_authorize },
    { "HEAD",    "/files",  e2b_download,   .authorize = signature_authorize },
    { "POST",    "/files",  e2b_upload,     .authorize = signature_authorize, .streams_body = true },
    { "OPTIONS", "/files",  signature_preflight, .is_public = true },
    { "GET",     "/hutch/v1/signer", acknowledge, .authorize = cluster_find_signer, .need = NEED_NOTHING },
    { "POST",    "/hutch/v1/signer", acknowledge, .authorize = cluster_find_signer, .need = NEED_NOTHING },

    { "POST",   "/process.Process/Start",      e2b_streaming_rpc, CONNECT_ROUTE },
    { "POST",   "/process.Process/Connect",    e2b_streaming_rpc, CONNECT_ROUTE },
    { "POST",   "/process.Process/List",       e2b_unary_rpc,     CONNECT_ROUTE },
    { "POST",   "/process.Process/SendInput",  e2b_unary_rpc,     CONNECT_ROUTE },
    { "POST",   "/process.Process/StreamInput", e2b_client_streaming_rpc, CONNECT_ROUTE },
    { "POST",   "/process.Process/CloseStdin", e2b_unary_rpc,     CONNECT_ROUTE },
    { "POST",   "/process.Process/SendSignal", e2b_unary_rpc,     CONNECT_ROUTE },
    { "POST",   "/process.Process/Update",     e2b_unary_rpc,     CONNECT_ROUTE },

    { "POST",   "/filesystem.Filesystem/Stat",    e2b_unary_rpc, CONNECT_ROUTE, .act = ACT_READ_FILES },
    { "POST",   "/filesystem.Filesystem/MakeDir", e2b_unary_rpc, CONNECT_ROUTE },
    { "POST",   "/filesystem.Filesystem/Move",    e2b_unary_rpc, CONNECT_ROUTE },
    { "POST",   "/filesystem.Filesystem/Remove",  e2b_unary_rpc, CONNECT_ROUTE },
    { "POST",   "/filesystem.Filesystem/ListDir", e2b_unary_rpc, CONNECT_ROUTE, .act = ACT_READ_FILES },

    { "POST",   "/filesystem.Filesystem/WatchDir",         e2b_streaming_rpc, CONNECT_ROUTE },
    { "POST",   "/filesystem.Filesystem/CreateWatcher",    e2b_unary_rpc,     CONNECT_ROUTE },
    { "POST",   "/filesystem.Filesystem/GetWatcherEvents", e2b_unary_rpc,     CONNECT_ROUTE },
    { "POST",   "/filesystem.Filesystem/RemoveWatcher",    e2b_unary_rpc,     CONNECT_ROUTE },

    { "GET",    "/health",  acknowledge,    .service = SERVICE_INTERPRETER, AT_ONCE },
    { "POST",   "/execute", execute,        .service = SERVICE_INTERPRETER, .streams_body = true, AT_ONCE },
    { "POST",   "/contexts",              e2b_create_context, .service = SERVICE_INTERPRETER },
    { "GET",    "/contexts",              e2b_list_contexts,  .service = SERVICE_INTERPRETER, .act = ACT_READ_HISTORY },
    { "DELETE", "/contexts/{id}",         e2b_remove_context, .service = SERVICE_INTERPRETER },
    { "POST",   "/contexts/{id}/restart", e2b_act_on_context, .service = SERVICE_INTERPRETER },

    { NULL, "/process.Process/*",        .missing_feature = "this command call", CONNECT_ROUTE },
    { NULL, "/filesystem.Filesystem/*",  .missing_feature = "this file call", CONNECT_ROUTE },
    { 0 },
};
/* clang-format on */
