#include "server/api/native/boundary.h"

#include "common/format.h"
#include "common/json.h"

#define DETAIL_BYTES (ERROR_MESSAGE_MAX_BYTES + 200)

PRINTF_LIKE(3) static json_t *layer(const char *name, const char *state, const char *format, ...)
{
    char detail[DETAIL_BYTES];
    format_arguments(detail, sizeof detail, format);
    return json_pack("{ss ss so}", "name", name, "state", state, "detail", json_from_text(detail));
}

static json_t *describe_identity(const struct identity *identity)
{
    if (identity->range_count == 0)
        return layer("Identity", "weak", "Sandboxes share the server's uid on the host.");
    return layer("Identity", "on", "Each sandbox has %s of its own on the host.",
                 identity->ids_per_slot > 1 ? "65,536 uids" : "a uid");
}

static json_t *describe_disks(const struct host *host, bool with_causes)
{
    if (host->has_disks)
        return layer("Disks", "on", "Each sandbox has a disk of its own over a read-only image.");
    return layer("Disks", "off", "Files are in memory, and sandboxes have no root%s%s.",
                 with_causes ? ": " : "", with_causes ? host->reduced_reason : "");
}

static json_t *describe_limits(const struct sandbox_limits *limits, enum cgroup_version cgroup)
{
    if (cgroup == CGROUP_NONE)
        return layer("Limits", "weak",
                     "With no cgroup, memory is only watched and CPU time has no limit "
                     "(--allow-weak-limits).");
    return layer("Limits", "on",
                 "The default template has %u MB of memory, %g CPU, %u MB of disk and %u "
                 "processes, under cgroup v%d.",
                 limits->memory_mb, limits->millicpus / 1000.0, limits->disk_mb, limits->max_pids,
                 cgroup == CGROUP_V1 ? 1 : 2);
}

static json_t *describe_network(const struct network_settings *network)
{
    const char *reach = network->is_off ? "no internet"
                        : network->allow_domains || network->template_domains
                            ? "only the allowed domains"
                            : "the public internet, on ports 80 and 443";
    return layer("Network", "on", "The default template reaches %s%s.", reach,
                 json_array_size(network->services) > 0 ? ", and the operator's services" : "");
}

static json_t *describe_ports(enum public_ports policy)
{
    if (policy == PUBLIC_PORTS_DEFAULT)
        return layer("Ports", "weak", "A sandbox's ports are public unless it declines.");
    return layer("Ports", "on", "A sandbox's ports need its token%s.",
                 policy == PUBLIC_PORTS_ASKED ? ", unless it asks to be public" : "");
}

json_t *boundary_describe(const struct registry *registry, bool with_causes)
{
    const struct host *host = registry->supply.host;
    const struct template_settings *usual = &registry->templates->items[0];
    return json_pack(
        "{ss s[ooooooo]}", "mode", host->has_disks ? "full" : "reduced", "layers",
        layer("Namespaces", "on",
              "Each sandbox has its own user, pid, mount, net, ipc, uts and cgroup namespaces."),
        layer("System calls", "on", "Seccomp allows only a list. The host's kernel is shared."),
        describe_identity(&host->identity), describe_disks(host, with_causes),
        describe_limits(&usual->limits, host->cgroups.version), describe_network(&usual->network),
        describe_ports(registry->options->public_ports));
}
