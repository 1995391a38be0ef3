#include "server/e2b/describe.h"

#include "common/text.h"
#include "server/env_file.h"

/* Takes over both references. */
static json_t *merge(json_t *object, json_t *more)
{
    if (json_object_update_new(object, more) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static json_t *describe_identity(const struct sandbox *sandbox)
{
    return json_pack("{ss ss ss ss ss}", "sandboxID", sandbox->id, "templateID",
                     sandbox->template_id, "alias", sandbox->template_id, "clientID", "hutch",
                     "envdVersion", ENVD_VERSION);
}

uint32_t describe_cpu_count(const struct sandbox_limits *limits)
{
    return (limits->millicpus + 999) / 1000;
}

json_t *describe_access(const struct sandbox *sandbox)
{
    /* Without a domain the SDKs fall back to a public one. */
    return merge(describe_identity(sandbox),
                 json_pack("{ss ss ss}", "envdAccessToken", sandbox->envd_token,
                           "trafficAccessToken", sandbox->traffic_token, "domain",
                           ENV_FILE_DOMAIN));
}

json_t *describe_listed(const struct sandbox *sandbox)
{
    const struct sandbox_limits *limits = &sandbox->settings->limits;
    char started[TIMESTAMP_BYTES], ends[TIMESTAMP_BYTES];
    /* clang-format off */
    return merge(describe_identity(sandbox), json_pack(
        "{ss ss ss si si si so sn sn}",
        "state", "running",
        "startedAt", format_timestamp(sandbox->started_at, started),
        "endAt", format_timestamp(sandbox->ends_at, ends),
        "cpuCount", (int)describe_cpu_count(limits),
        "memoryMB", (int)limits->memory_mb,
        "diskSizeMB", (int)limits->disk_mb,
        "metadata", sandbox->metadata ? json_incref(sandbox->metadata) : json_object(),
        "pausedRetentionSeconds", /* newer Python SDKs fail unless these two are there */
        "expiresAt"));
    /* clang-format on */
}

static json_t *describe_network(const json_t *rules)
{
    return json_pack("{sO* s{sb sO* sO*}}", "allowInternetAccess",
                     json_object_get(rules, "allowInternetAccess"), "network", "allowPublicTraffic",
                     false, "allowOut", json_object_get(rules, "allowOut"), "denyOut",
                     json_object_get(rules, "denyOut"));
}

json_t *describe_detail(const struct sandbox *sandbox)
{
    return merge(merge(describe_listed(sandbox), describe_network(sandbox->network_rules)),
                 json_pack("{ss ss s{ss sb}}", "envdAccessToken", sandbox->envd_token, "domain",
                           ENV_FILE_DOMAIN, "lifecycle", "onTimeout", "kill", "autoResume", false));
}
