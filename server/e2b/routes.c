#include "server/e2b/routes.h"

#include "server/e2b/connect.h"

#define CONNECT_ROUTE .service = SERVICE_ENVD, .streams_body = true, .fail = connect_fail

static int server_health(const struct call *call, UNUSED struct error *err)
{
    request_reply_json(call->request, 200, json_pack("{ss}", "status", "ok"));
    return 0;
}

/* The router has already answered 502 if the sandbox is not running. */
static int sandbox_health(const struct call *call, UNUSED struct error *err)
{
    request_reply_empty(call->request, 204);
    return 0;
}

/* clang-format off */
const struct route e2b_routes[] = {
    { "GET",    "/health",                    server_health, .is_public = true },
    { "POST",   "/sandboxes",                 .handler = e2b_create },
    { "POST",   "/v2/sandboxes",              .handler = e2b_create },
    { "GET",    "/sandboxes",                 .handler = e2b_list },
    { "GET",    "/v2/sandboxes",              .handler = e2b_list },
    { "GET",    "/sandboxes/metrics",         .missing_feature = "metrics" },
    { "GET",    "/sandboxes/{id}",            .handler = e2b_get },
    { "DELETE", "/sandboxes/{id}",            .handler = e2b_kill },
    { "POST",   "/sandboxes/{id}/connect",    .handler = e2b_connect },
    { "POST",   "/v2/sandboxes/{id}/connect", .handler = e2b_connect },
    { "POST",   "/sandboxes/{id}/timeout",    .handler = e2b_set_timeout },
    { "PUT",    "/sandboxes/{id}/network",    .handler = e2b_update_network },
    { "GET",    "/sandboxes/{id}/logs",       .handler = e2b_logs },
    { "GET",    "/v2/sandboxes/{id}/logs",    .handler = e2b_logs },
    { "GET",    "/templates",                 .handler = e2b_list_templates },

    { "GET",    "/health",  sandbox_health, .service = SERVICE_ENVD },
    { "GET",    "/files",   e2b_download,   .service = SERVICE_ENVD },
    { "POST",   "/files",   e2b_upload,     .service = SERVICE_ENVD, .streams_body = true },

    { "POST",   "/process.Process/Start",      e2b_streaming_rpc, CONNECT_ROUTE },
    { "POST",   "/process.Process/Connect",    e2b_streaming_rpc, CONNECT_ROUTE },
    { "POST",   "/process.Process/List",       e2b_unary_rpc,     CONNECT_ROUTE },
    { "POST",   "/process.Process/SendInput",  e2b_unary_rpc,     CONNECT_ROUTE },
    { "POST",   "/process.Process/CloseStdin", e2b_unary_rpc,     CONNECT_ROUTE },
    { "POST",   "/process.Process/SendSignal", e2b_unary_rpc,     CONNECT_ROUTE },
    { "POST",   "/process.Process/Update",     e2b_unary_rpc,     CONNECT_ROUTE },

    { "POST",   "/filesystem.Filesystem/Stat",    e2b_unary_rpc, CONNECT_ROUTE },
    { "POST",   "/filesystem.Filesystem/MakeDir", e2b_unary_rpc, CONNECT_ROUTE },
    { "POST",   "/filesystem.Filesystem/Move",    e2b_unary_rpc, CONNECT_ROUTE },
    { "POST",   "/filesystem.Filesystem/Remove",  e2b_unary_rpc, CONNECT_ROUTE },
    { "POST",   "/filesystem.Filesystem/ListDir", e2b_unary_rpc, CONNECT_ROUTE },

    { "GET",    "/health",  sandbox_health, .service = SERVICE_INTERPRETER },
    { "POST",   "/execute", e2b_execute,    .service = SERVICE_INTERPRETER, .streams_body = true },
    { "POST",   "/contexts",              e2b_create_context, .service = SERVICE_INTERPRETER },
    { "GET",    "/contexts",              e2b_list_contexts,  .service = SERVICE_INTERPRETER },
    { "DELETE", "/contexts/{id}",         e2b_remove_context, .service = SERVICE_INTERPRETER },
    { "POST",   "/contexts/{id}/restart", e2b_act_on_context, .service = SERVICE_INTERPRETER },

    { NULL, "/sandboxes/{id}/pause",     .missing_feature = "pausing" },
    { NULL, "/sandboxes/{id}/resume",    .missing_feature = "pausing" },
    { NULL, "/sandboxes/{id}/fork",      .missing_feature = "forking" },
    { NULL, "/sandboxes/{id}/snapshots", .missing_feature = "snapshots" },
    { NULL, "/sandboxes/{id}/metrics",   .missing_feature = "metrics" },
    { NULL, "/snapshots",                .missing_feature = "snapshots" },
    { NULL, "/templates*",               .missing_feature = "managing templates over the API" },
    { NULL, "/v2/templates*",            .missing_feature = "managing templates over the API" },
    { NULL, "/v3/templates*",            .missing_feature = "managing templates over the API" },
    { NULL, "/volume*",                  .missing_feature = "volumes" },
    { NULL, "/secrets*",                 .missing_feature = "stored secrets" },
    { NULL, "/teams",                    .missing_feature = "teams" },
    { NULL, "/files",                    .missing_feature = "signed file URLs", .is_public = true },
    { NULL, "/process.Process/*",        .missing_feature = "command calls such as streamed input",
      CONNECT_ROUTE },
    { NULL, "/filesystem.Filesystem/*",  .missing_feature = "watching folders",
      CONNECT_ROUTE },
    { 0 },
};
/* clang-format on */
