#include "server/api/e2b/routes.h"

static int server_health(const struct call *call, UNUSED struct error *err)
{
    request_reply_json(call->request, 200, json_pack("{ss}", "status", "ok"));
    return 0;
}

#define ANY_STATE .need = NEED_NOTHING
#define OR_PAUSED .need = NEED_RUNNING_OR_PAUSED

/* clang-format off */
const struct route e2b_routes[] = {
    { "GET",    "/health",                          server_health, .is_public = true },
    { "POST",   "/sandboxes",                       .handler = e2b_create },
    { "POST",   "/v2/sandboxes",                    .handler = e2b_create },
    { "GET",    "/sandboxes",                       .handler = e2b_list, .act = ACT_LIST },
    { "GET",    "/v2/sandboxes",                    .handler = e2b_list, .act = ACT_LIST },
    { "GET",    "/sandboxes/metrics",               .handler = e2b_list_metrics, .act = ACT_READ_METRICS },
    { "GET",    "/sandboxes/{id}",                  e2b_get, ANY_STATE, .act = ACT_INSPECT },
    { "DELETE", "/sandboxes/{id}",                  e2b_kill, ANY_STATE },
    { "POST",   "/sandboxes/{id}/timeout",          e2b_set_timeout, OR_PAUSED },
    { "POST",   "/sandboxes/{id}/refreshes",        e2b_refresh, OR_PAUSED },
    { "PUT",    "/sandboxes/{id}/network",          .handler = e2b_update_network },
    { "GET",    "/sandboxes/{id}/logs",             e2b_logs, ANY_STATE, .act = ACT_READ_LOG, .may_have_ended = true },
    { "GET",    "/v2/sandboxes/{id}/logs",          e2b_logs, ANY_STATE, .act = ACT_READ_LOG, .may_have_ended = true },
    { "GET",    "/sandboxes/{id}/metrics",          e2b_metrics, ANY_STATE, .act = ACT_READ_METRICS },
    { "GET",    "/templates",                       .handler = e2b_list_templates, .act = ACT_LIST },
    { "GET",    "/v2/templates",                    .handler = e2b_list_templates, .act = ACT_LIST },
    { "GET",    "/templates/aliases/*",             .handler = e2b_find_template },
    { "GET",    "/default-templates",               .handler = e2b_list_default_templates, .act = ACT_LIST },
    { "POST",   "/v3/templates",                    .handler = e2b_request_build },
    { "GET",    "/templates/{name}/files/{hash}",   .handler = e2b_offer_upload },
    { "PUT",    "/template-uploads",                e2b_take_upload, .authorize = e2b_authorize_upload, .streams_body = true },
    { "POST",   "/v2/templates/{name}/builds/{build}",     .handler = e2b_start_build },
    { "GET",    "/templates/{name}/builds/{build}/status", .handler = e2b_build_status, .act = ACT_READ_LOG, .may_have_ended = true },
    { "GET",    "/templates/{name}/builds/{build}/logs",   .handler = e2b_build_logs, .act = ACT_READ_LOG, .may_have_ended = true },
    { "GET",    "/templates/{name}/builds",         .handler = e2b_list_builds, .act = ACT_LIST },
    { "GET",    "/templates/{name}/tags",           .handler = e2b_list_tags, .act = ACT_LIST },
    { "POST",   "/templates/tags",                  .handler = e2b_assign_tags },
    { "DELETE", "/templates/tags",                  .handler = e2b_remove_tags },
    { "GET",    "/templates/{name}",                .handler = e2b_get_template_builds, .act = ACT_INSPECT },
    { "GET",    "/v2/templates/{name}",             .handler = e2b_get_template, .act = ACT_INSPECT },
    { "PATCH",  "/templates/{name}",                .handler = e2b_publish_template },
    { "PATCH",  "/v2/templates/{name}",             .handler = e2b_publish_template },
    { "DELETE", "/templates/*",                     .handler = e2b_delete_template },

    { "POST",   "/sandboxes/{id}/pause",            e2b_pause, OR_PAUSED },
    { "POST",   "/sandboxes/{id}/resume",           e2b_resume, OR_PAUSED },
    { "POST",   "/sandboxes/{id}/connect",          e2b_connect, OR_PAUSED },
    { "POST",   "/v2/sandboxes/{id}/connect",       e2b_connect, OR_PAUSED },
    { "PUT",    "/sandboxes/{id}/paused-retention", e2b_set_retention, OR_PAUSED },

    { "POST",   "/secrets",                         .handler = e2b_create_secret },
    { "GET",    "/secrets",                         .handler = e2b_list_secrets, .act = ACT_LIST },
    { "GET",    "/secrets/*",                       .handler = e2b_get_secret },
    { "POST",   "/secrets/*",                       .handler = e2b_update_secret },
    { "DELETE", "/secrets/*",                       .handler = e2b_delete_secret },

    { "POST",   "/sandboxes/{id}/fork",             .handler = e2b_fork },
    { "POST",   "/sandboxes/{id}/snapshots",        .handler = e2b_create_snapshot },
    { "GET",    "/snapshots",                       .handler = e2b_list_snapshots, .act = ACT_LIST },

    { NULL, "/teams",                  .missing_feature = "teams" },
    { NULL, "/unstable/*",             .missing_feature = "E2B's unstable routes" },
    { 0 },
};
/* clang-format on */
