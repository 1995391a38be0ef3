#include "server/api/e2b/describe.h"

#include "common/json.h"
#include "common/text.h"
#include "server/sandboxes/profile.h"
#include "server/sandboxes/volume_mounts.h"
#include "server/secrets/header_rules.h"

static json_t *describe_identity(const struct sandbox_record *record)
{
    bool is_of_build = streq(profile_text(record->profile, "id") ?: "", record->template_id);
    const char *name = is_of_build ? profile_text(record->profile, "name") : NULL;
    return json_pack("{ss ss ss ss ss}", "sandboxID", record->id, "templateID", record->template_id,
                     "alias", name ?: record->template_id, "clientID", "hutch", "envdVersion",
                     ENVD_VERSION);
}

uint32_t describe_cpu_count(const struct sandbox_limits *limits)
{
    return (limits->millicpus + 999) / 1000;
}

static const char *domain_of(const struct sandbox *sandbox)
{
    return domain_for_clients(&sandbox->registry->options->domain);
}

json_t *describe_access(const struct sandbox *sandbox)
{
    const struct sandbox_record *record = &sandbox->record;
    /* Without a domain the SDKs fall back to a public one. */
    return json_merge(describe_identity(record),
                      json_pack("{ss ss ss}", "envdAccessToken", record->envd_token,
                                "trafficAccessToken", record->traffic_token, "domain",
                                domain_of(sandbox)));
}

json_t *describe_listed(const struct sandbox *sandbox)
{
    const struct sandbox_record *record = &sandbox->record;
    const struct sandbox_limits *limits = sandbox_get_limits(sandbox);
    uint32_t retention = record->lifecycle.retention_seconds;
    double expires_at = sandbox_expires_at(sandbox);
    char started[TIMESTAMP_BYTES], ends[TIMESTAMP_BYTES], expires[TIMESTAMP_BYTES];
    /* clang-format off */
    return json_merge(describe_identity(record), json_pack(
        "{ss ss ss si si si so so so so}",
        "state", record->state == SANDBOX_PAUSED ? "paused" : "running",
        "startedAt", format_timestamp(record->started_at, started),
        "endAt", format_timestamp(record->ends_at, ends),
        "cpuCount", (int)describe_cpu_count(limits),
        "memoryMB", (int)limits->memory_mb,
        "diskSizeMB", (int)limits->disk_mb,
        "metadata", record->metadata ? json_incref(record->metadata) : json_object(),
        "volumeMounts", volume_mounts_describe(record->volume_mounts),
        "pausedRetentionSeconds", retention ? json_integer(retention) : json_null(),
        "expiresAt", expires_at ? json_string(format_timestamp(expires_at, expires)) : json_null()));
    /* clang-format on */
}

static json_t *describe_network(const struct sandbox *sandbox, bool with_header_rules)
{
    const json_t *rules = sandbox->record.network_rules;
    json_t *inward =
        port_settings_describe(sandbox->record.ports, sandbox->registry->options->public_ports);
    json_t *outward = json_pack("{sO* sO* sO*}", "allowOut", json_object_get(rules, "allowOut"),
                                "denyOut", json_object_get(rules, "denyOut"), "rules",
                                with_header_rules ? header_rules_shown(rules) : NULL);
    return json_pack("{sO* so}", "allowInternetAccess",
                     json_object_get(rules, "allowInternetAccess"), "network",
                     json_merge(inward, outward));
}

static json_t *describe_settings(const struct sandbox *sandbox, bool with_header_rules)
{
    const struct sandbox_record *record = &sandbox->record;
    return json_merge(
        json_merge(describe_listed(sandbox), describe_network(sandbox, with_header_rules)),
        json_pack("{so ss s{ss sb}}", "notCarried",
                  json_incref(record->not_carried) ?: json_array(), "domain", domain_of(sandbox),
                  "lifecycle", "onTimeout", record->lifecycle.pauses_on_timeout ? "pause" : "kill",
                  "autoResume", record->lifecycle.resumes_on_use));
}

json_t *describe_detail(const struct sandbox *sandbox)
{
    return json_merge(describe_settings(sandbox, true),
                      json_pack("{ss}", "envdAccessToken", sandbox->record.envd_token));
}

json_t *describe_for_admin(const struct sandbox *sandbox, const struct key *owner)
{
    return json_merge(describe_settings(sandbox, false), json_pack("{ss}", "key", owner->name));
}
