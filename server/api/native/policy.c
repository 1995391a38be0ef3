/* The policy in force for one sandbox. It names no path of the host: a key is not the operator. */
#include "server/api/native/routes.h"

#include "common/json.h"
#include "common/text.h"
#include "server/config/network_rules.h"
#include "server/sandboxes/outdated.h"
#include "server/sandboxes/volume_mounts.h"
#include "server/secrets/header_rules.h"

static json_t *describe_limits(const struct sandbox_limits *limits,
                               const struct registry_options *options, enum cgroup_version cgroup)
{
    static const char *const enforcers[] = {
        [CGROUP_NONE] = "weak", [CGROUP_V1] = "cgroup-v1", [CGROUP_V2] = "cgroup-v2"
    };
    /* clang-format off */
    return json_pack(
        "{ss sI sI so sI sI sI sI sI sI}",
        "enforcedBy", enforcers[cgroup],
        "memoryMB", (json_int_t)limits->memory_mb,
        "diskMB", (json_int_t)limits->disk_mb,
        "cpus", cgroup == CGROUP_NONE ? json_null() : json_real(limits->millicpus / 1000.0),
        "maxPids", (json_int_t)limits->max_pids,
        "maxInodes", (json_int_t)limits->max_inodes,
        "maxOpenFiles", (json_int_t)limits->max_open_files,
        "maxOutputMB", (json_int_t)limits->max_output_mb,
        "maxCellSeconds", (json_int_t)limits->max_cell_seconds,
        "maxLifetimeSeconds", (json_int_t)options->max_lifetime_seconds);
    /* clang-format on */
}

static json_t *describe_mounts(const struct share_list *shares)
{
    AUTO_JSON json_t *mounts = json_array();
    for (const struct share *share = shares->items; share < shares->items + shares->count; share++)
        if (json_array_append_new(mounts,
                                  json_pack("{so sb}", "path", json_from_text(share->guest_path),
                                            "writable", share->writable)) < 0)
            return NULL;
    return take_pointer(&mounts);
}

static json_t *describe_network(const struct network_settings *settings, const json_t *rules,
                                bool with_header_rules)
{
    AUTO_JSON json_t *services = json_array();
    size_t index;
    json_t *service;
    json_array_foreach (settings->services, index, service)
        if (json_array_append_new(services,
                                  json_pack("{sO sO}", "name", json_object_get(service, "name"),
                                            "port", json_object_get(service, "port"))) < 0)
            return NULL;
    return json_pack("{ss sO? sO* sO so sO*}", "mode", settings->is_off ? "none" : "public",
                     "allowDomains", settings->allow_domains, "templateAllowDomains",
                     settings->template_domains, "services", services, "rules",
                     network_rules_in_effect(rules), "headerRules",
                     with_header_rules ? header_rules_shown(rules) : NULL);
}

static json_t *describe_ports(const json_t *settings, const struct registry_options *options)
{
    const struct domain *domain = &options->domain;
    return json_merge(port_settings_describe(settings, options->public_ports),
                      json_pack("{ss?}", "domain", *domain->name ? domain->authority : NULL));
}

int native_get_policy(const struct call *call, UNUSED struct error *err)
{
    const struct instance *instance = call->sandbox->instance;
    const struct host *host = instance->supply->host;
    const struct registry_options *options = call->registry->options;
    const struct template_settings *settings = call->sandbox->record.settings;
    uid_t host_uid = instance->slot ? host->identity.first_uid +
                                          identity_user_offset(&host->identity, instance->slot)
                                    : host->identity.server_uid;
    char ends[TIMESTAMP_BYTES];
    /* clang-format off */
    request_reply_json(call->request, 200, json_pack(
        "{ss ss sb ss sb s[sssssss] s[] ss sI sb so so so so so}",
        "sandboxID", call->sandbox->record.id,
        "endAt", format_timestamp(call->sandbox->record.ends_at, ends),
        "outdated", sandbox_is_outdated(call->sandbox),
        "mode", host->has_disks ? "full" : "reduced",
        "root", template_settings_has_root(settings),
        "namespaces", "user", "pid", "mnt", "net", "ipc", "uts", "cgroup",
        "capabilities",
        "seccomp", "allow-list",
        "hostUid", (json_int_t)host_uid,
        "hostUidIsShared", instance->slot == 0,
        "mounts", describe_mounts(&settings->shares),
        "volumes", volume_mounts_describe(call->sandbox->record.volume_mounts),
        "network", describe_network(&settings->network, call->sandbox->record.network_rules,
                                    !call->admin),
        "ports", describe_ports(call->sandbox->record.ports, options),
        "limits", describe_limits(&instance->limits, options, host->cgroups.version)));
    /* clang-format on */
    return 0;
}
