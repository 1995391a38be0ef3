#include "server/config/option_table.h"

#include "common/text.h"
#include "sandbox/keeper/requests.h"
#include "server/config/image_sources.h"
#include "server/config/upstream_ca.h"

static int parse_text(const struct option_spec *spec, const char *text, void *field,
                      struct error *err)
{
    if (!*text)
        return error_set(err, EINVAL, "expected %s, but the value is empty", spec->value_name);
    free(*(char **)field);
    return (*(char **)field = strdup(text)) ? 0 : error_errno(err, "copy the value");
}

static int parse_upstream_ca(UNUSED const struct option_spec *spec, const char *text, void *field,
                             struct error *err)
{
    free(take_pointer((char **)field));
    return upstream_ca_load(text, field, err);
}

static int parse_number(const struct option_spec *spec, const char *text, void *field,
                        struct error *err)
{
    uint64_t value;
    if (!parse_unsigned(text, spec->max, &value) || value < spec->min)
        return error_set(err, EINVAL, "expected a whole number from %u to %u, not '%s'", spec->min,
                         spec->max, text);
    *(uint32_t *)field = (uint32_t)value;
    return 0;
}

static int parse_thousandths(const struct option_spec *spec, const char *text, void *field,
                             struct error *err)
{
    char *end;
    double value = strtod(text, &end) * 1000 + 0.5;
    if (*end || !(value >= spec->min && value < spec->max + 1.0))
        return error_set(err, EINVAL, "expected a number from %g to %g, not '%s'",
                         spec->min / 1000.0, spec->max / 1000.0, text);
    *(uint32_t *)field = (uint32_t)value;
    return 0;
}

static int parse_range(UNUSED const struct option_spec *spec, const char *text, void *field,
                       struct error *err)
{
    const char *colon = strchr(text, ':');
    AUTO_FREE char *start = colon ? strndup(text, (size_t)(colon - text)) : NULL;
    uint64_t first, count;
    if (!start || !parse_unsigned(start, UINT32_MAX - 1, &first) ||
        !parse_unsigned(colon + 1, UINT32_MAX - 1 - first, &count) || first == 0 || count == 0)
        return error_set(err, EINVAL, "expected FIRST:COUNT, both above 0, not '%s'", text);
    *(struct id_range *)field = (struct id_range){ (uint32_t)first, (uint32_t)count };
    return 0;
}

static int parse_flag(UNUSED const struct option_spec *spec, const char *text, void *field,
                      struct error *err)
{
    static const char *const words[] = { "false", "true", "no", "yes", "off", "on", "0", "1" };
    for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
        if (strcasecmp(text, words[i]) == 0) {
            *(bool *)field = i % 2 == 1;
            return 0;
        }
    }
    /* It is neither, and the hint should be one of the two plain words. */
    return spelling_choose(text, (const char *const[]){ "true", "false", NULL }, err);
}

static int parse_log_level(UNUSED const struct option_spec *spec, const char *text, void *field,
                           struct error *err)
{
    int index = spelling_choose(text, log_level_names, err);
    if (index >= 0)
        *(enum log_level *)field = (enum log_level)index;
    return MIN(index, 0);
}

static int parse_log_format(UNUSED const struct option_spec *spec, const char *text, void *field,
                            struct error *err)
{
    int index = spelling_choose(text, log_format_names, err);
    if (index >= 0)
        *(enum log_format *)field = (enum log_format)index;
    return MIN(index, 0);
}

static int parse_mode(UNUSED const struct option_spec *spec, const char *text, void *field,
                      struct error *err)
{
    int index =
        spelling_choose(text, (const char *const[]){ "auto", "full", "reduced", NULL }, err);
    if (index >= 0)
        *(enum mode *)field = (enum mode)index;
    return MIN(index, 0);
}

static int parse_public_ports(UNUSED const struct option_spec *spec, const char *text, void *field,
                              struct error *err)
{
    int index = spelling_choose(text, public_ports_names, err);
    if (index >= 0)
        *(enum public_ports *)field = (enum public_ports)index;
    return MIN(index, 0);
}

/* No dash, at which E2B's command line cuts a sandbox's id. */
static int parse_node(UNUSED const struct option_spec *spec, const char *text, void *field,
                      struct error *err)
{
    size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789");
    if (text[length] || length == 0 || length > NODE_NAME_MAX_LENGTH)
        return error_set(err, EINVAL, "expected 1 to %d lower-case letters and digits, not '%s'",
                         NODE_NAME_MAX_LENGTH, text);
    memcpy(field, text, length + 1);
    return 0;
}

#define DEFINE_PARSER(name, function)                                                              \
    static int name(UNUSED const struct option_spec *spec, const char *text, void *field,          \
                    struct error *err)                                                             \
    {                                                                                              \
        return function(field, text, err);                                                         \
    }

DEFINE_PARSER(parse_share, share_list_add)
DEFINE_PARSER(parse_host, allowed_hosts_add)
DEFINE_PARSER(parse_own_domain, domain_set)
DEFINE_PARSER(parse_network_mode, network_settings_set_mode)
DEFINE_PARSER(parse_domain, network_settings_add_domain)
DEFINE_PARSER(parse_service, network_settings_add_service)
DEFINE_PARSER(parse_proxy, network_settings_set_proxy)
DEFINE_PARSER(parse_pip_index, network_settings_set_pip_index)
DEFINE_PARSER(parse_image_source, image_sources_add)
DEFINE_PARSER(parse_apt_mirror, network_settings_add_apt_mirror)
DEFINE_PARSER(parse_requirement, template_settings_add_requirement)
DEFINE_PARSER(parse_apt_packages, template_settings_add_apt_packages)
DEFINE_PARSER(parse_build_step, template_settings_add_build_step)
DEFINE_PARSER(parse_preload, template_settings_add_preload)
DEFINE_PARSER(parse_languages, template_settings_add_languages)
DEFINE_PARSER(parse_env, template_settings_add_env)

#define YEAR_SECONDS (366 * 24 * 3600)

/* clang-format off */
#define FIELD(member) { offsetof(struct options, member), 0 }
#define TEMPLATE_FIELD(member) { 0, offsetof(struct template_settings, member) }
#define INHERITED(member) { offsetof(struct options, templates.inherited.member), offsetof(struct template_settings, member) }

const struct option_spec option_specs[] = {
    { "config", "FILE", parse_text, FIELD(host.config_file),
      .help = "read options from this file; the command line wins" },
    { "listen", "HOST:PORT", parse_text, FIELD(listen.address), "127.0.0.1:7480",
      .help = "address to serve on; port 0 picks a free one" },
    { "tls-cert", "FILE", parse_text, FIELD(listen.tls_certificate),
      .help = "serve HTTPS with this PEM certificate, followed by its chain",
      .starts_with_path = true },
    { "tls-key", "FILE", parse_text, FIELD(listen.tls_key),
      .help = "the certificate's PEM private key", .starts_with_path = true },
    { "allow-host", "NAME", parse_host, FIELD(listen.allowed_hosts),
      .help = "a Host besides loopback names, as a reverse proxy sends; may be repeated",
      .repeats = true },
    { "domain", "NAME[:PORT]", parse_own_domain, FIELD(registry.domain),
      .help = "serve sandboxes' ports at PORT-ID.NAME, and the API at api.NAME too" },
    { "public-ports", "asked|default|never", parse_public_ports, FIELD(registry.public_ports), "asked",
      .help = "when a sandbox's ports need no token: if its create asks, by default, or never" },
    { "node", "NAME", parse_node, FIELD(registry.node),
      .help = "this server's name in a cluster, with which its sandboxes' ids begin" },
    { "state-dir", "DIR", parse_text, FIELD(host.state_dir),
      .help = "keys, the env file and the store (/var/lib/hutch for root, else ~/.local/state/hutch)",
      .starts_with_path = true },
    { "runtime", "DIR", parse_text, FIELD(host.runtime_dir),
      .help = "the Python packages (lib/hutch/runtime beside this program's directory)",
      .starts_with_path = true },
    { "user", "NAME", parse_text, FIELD(host.user),
      .help = "account to switch to when started as root (hutch if it exists, else an unused uid)" },
    { "uid-range", "FIRST:COUNT", parse_range, FIELD(host.uid_range),
      .help = "host uids that root may give to sandboxes (an unused range)" },
    { "mode", "auto|full|reduced", parse_mode, FIELD(host.mode), "auto",
      .help = "full gives sandboxes disks and root; auto chooses it where the host allows" },

    { "log-format", "text|json", parse_log_format, FIELD(log_format), "text",
      .help = "the form of the log's lines, on stderr" },
    { "log-level", "debug|info|warning|error", parse_log_level, FIELD(log_level), "info",
      .help = "the lowest level that is logged; debug adds a line for each request" },
    { "metrics-key", "NAME", parse_text, FIELD(registry.metrics_key),
      .help = "the name of the API key that may read /hutch/v1/metrics, and then nothing else" },

    { "default-template", "NAME", parse_text, FIELD(templates.default_name),
      .help = "the template for requests that name none, base or code-interpreter-v1" },
    { "pool-size", "N", parse_number, INHERITED(pool_size), "4",
      "sandboxes kept ready", .min = 0, .max = 256 },
    { "no-usual-preload", NULL, parse_flag, FIELD(templates.inherited.no_usual_preload),
      .help = "start sooner, and leave pandas and the other usual packages for each sandbox to import" },
    { "max-sandboxes", "N", parse_number, FIELD(registry.max_sandboxes), "1024",
      "sandboxes running at once", .min = 1, .max = 7500 },
    { "max-lifetime-seconds", "N", parse_number, FIELD(registry.max_lifetime_seconds), "86400",
      "longest life of a sandbox, however often it is extended", .min = 1, .max = YEAR_SECONDS },
    { "kernel-idle-seconds", "N", parse_number, FIELD(registry.kernel_idle_seconds), "3600",
      "how long a Jupyter kernel lasts with no client and no running cell", .min = 1, .max = YEAR_SECONDS },
    { "min-free-mb", "N", parse_number, FIELD(registry.min_free_mb), "256",
      "refuse new sandboxes when the host has less memory available", .min = 0, .max = 1 << 30 },

    { "store-mb", "N", parse_number, FIELD(registry.store_mb), NULL,
      "disk for snapshots, volumes, and paused and stopped sandboxes (102400; reduced mode: 10240)",
      .min = 1, .max = 1 << 30 },
    { "key-store-mb", "N", parse_number, FIELD(registry.key_store_mb), "0",
      "the most of that which one API key may use; 0 for its share", .min = 0, .max = 1 << 30 },
    { "volume-mb", "N", parse_number, FIELD(registry.volume_mb), "10240",
      "size of each new volume", .min = 1, .max = DISK_MAX_MB },
    { "key-builds", "N", parse_number, FIELD(registry.key_builds), "4",
      "template builds that one API key may have under way; 0 to refuse them", .min = 0, .max = 64 },
    { "key-build-seconds", "N", parse_number, FIELD(registry.key_build_seconds), "3600",
      "time for one of those builds", .min = 1, .max = 86400 },
    { "max-ready-seconds", "N", parse_number, FIELD(registry.max_ready_seconds), "45",
      "how long a create waits for a template's ready command", .min = 1, .max = 600 },
    { "frozen-seconds", "N", parse_number, FIELD(registry.frozen_seconds), "3600",
      "how long a paused sandbox keeps its memory and processes", .min = 0, .max = YEAR_SECONDS },
    { "usage-seconds", "N", parse_number, FIELD(registry.usage_seconds), "60",
      "how often the keys' usage is stored, and so the most that a crash loses of it", .min = 1,
      .max = 3600 },
    { "log-retention-seconds", "N", parse_number, FIELD(registry.log_retention_seconds), "86400",
      "how long a sandbox's log stays readable after the sandbox ends", .min = 0, .max = YEAR_SECONDS },
    { "stop-seconds", "N", parse_number, FIELD(stop_seconds), NULL,
      "time for saving the sandboxes when the server stops (as long as it makes progress)",
      .min = 0, .max = YEAR_SECONDS },
    { "drain-seconds", "N", parse_number, FIELD(drain_seconds), "3600",
      "how long a drain waits for sandboxes, and a replaced server for its streams", .min = 0, .max = YEAR_SECONDS },

    { "memory-mb", "N", parse_number, INHERITED(limits.memory_mb), "2048",
      "memory of a sandbox's processes", .min = 32, .max = 1 << 24 },
    { "disk-mb", "N", parse_number, INHERITED(limits.disk_mb), NULL,
      "size of a sandbox's disk, or of its files in memory (10240; reduced mode: 2048)",
      .min = 1, .max = DISK_MAX_MB },
    { "cpus", "N", parse_thousandths, INHERITED(limits.millicpus), "1",
      "CPU time of a sandbox, in cores; may be a fraction", .min = 50, .max = 1024000 },
    { "max-pids", "N", parse_number, INHERITED(limits.max_pids), "256",
      "processes and threads in a sandbox", .min = 8, .max = 1 << 20 },
    { "max-inodes", "N", parse_number, INHERITED(limits.max_inodes), NULL,
      "files and folders in a sandbox; follows --disk-mb (1024000; reduced mode: 100000)",
      .min = DISK_MIN_INODES, .max = DISK_MAX_INODES },
    { "max-open-files", "N", parse_number, INHERITED(limits.max_open_files), "1024",
      "open files of each process in a sandbox", .min = 32, .max = 1 << 20 },
    { "max-output-mb", "N", parse_number, INHERITED(limits.max_output_mb), "32",
      "printed output of one cell, and again its results", .min = 1, .max = 1024 },
    { "max-cell-seconds", "N", parse_number, INHERITED(limits.max_cell_seconds), "3600",
      "running time of one cell", .min = 1, .max = YEAR_SECONDS },
    { "root", "on|off", parse_flag, INHERITED(allows_root), "on",
      .help = "whether a sandbox has root, sudo and other accounts, in the full mode" },
    { "allow-weak-limits", NULL, parse_flag, FIELD(host.allow_weak_limits),
      .help = "start even with no writable cgroup: no CPU limit, and memory is only watched" },

    { "mount", "HOST:GUEST[:rw]", parse_share, INHERITED(shares),
      .help = "share a host directory with every sandbox, read-only unless :rw; may be repeated",
      .starts_with_path = true, .repeats = true },

    { "network", "public|none", parse_network_mode, INHERITED(network), "public",
      .help = "whether sandboxes may reach the public internet" },
    { "allow-domain", "PATTERN", parse_domain, INHERITED(network),
      .help = "allow only these: NAME, *.NAME or a range, with an optional :PORT; may be repeated",
      .repeats = true },
    { "service", "NAME:PORT=ADDRESS:PORT", parse_service, FIELD(templates.inherited.network),
      .help = "offer an internal server under a name; may be repeated", .repeats = true },
    { "upstream-proxy", "URL", parse_proxy, FIELD(templates.inherited.network),
      .help = "reach the internet through this HTTP proxy, with CONNECT" },
    { "upstream-ca", "FILE", parse_upstream_ca, FIELD(registry.upstream_authorities),
      .help = "more certificate authorities, in PEM, for verifying hosts that receive secrets",
      .starts_with_path = true },
    { "dns-server", "ADDRESS[:PORT],...", parse_text, FIELD(registry.dns_servers),
      .help = "where to look up allowed names (the servers of /etc/resolv.conf)" },
    { "allow-registry", "HOST[:PORT][/FOLDER]", parse_image_source, FIELD(registry.image_sources),
      .help = "where builds may pull images (docker.io, ghcr.io and quay.io); may be repeated",
      .repeats = true },
    { "pip-index", "URL", parse_pip_index, FIELD(templates.inherited.network),
      .help = "the package index for pip in sandboxes (pip's own)" },
    { "apt-mirror", "'URL SUITE COMPONENT...'", parse_apt_mirror, FIELD(templates.inherited.network),
      .help = "a source for apt in sandboxes, in place of the image's; may be repeated",
      .repeats = true },
};

static const struct option_spec template_specs[] = {
    { "requirement", "PACKAGE", parse_requirement, TEMPLATE_FIELD(requirements), .repeats = true },
    { "requirements-file", "FILE", parse_text, TEMPLATE_FIELD(requirements_file),
      .starts_with_path = true },
    { "apt-package", "PACKAGE,...", parse_apt_packages, TEMPLATE_FIELD(apt_packages), .repeats = true },
    { "build-step", "COMMAND", parse_build_step, TEMPLATE_FIELD(build_steps), .repeats = true },
    { "max-build-seconds", "N", parse_number, TEMPLATE_FIELD(max_build_seconds),
      .min = 1, .max = YEAR_SECONDS },
    { "preload", "MODULE,...", parse_preload, TEMPLATE_FIELD(preload), .repeats = true },
    { "startup-script", "FILE", parse_text, TEMPLATE_FIELD(startup_script),
      .starts_with_path = true },
    { "max-startup-seconds", "N", parse_number, TEMPLATE_FIELD(max_startup_seconds),
      .min = 1, .max = YEAR_SECONDS },
    { "jupyter-language", "LANGUAGE,...", parse_languages, TEMPLATE_FIELD(jupyter_languages), .repeats = true },
    { "env", "NAME=VALUE", parse_env, TEMPLATE_FIELD(envs), .repeats = true },
};
/* clang-format on */

const size_t option_spec_count = ARRAY_SIZE(option_specs);
_Static_assert(ARRAY_SIZE(option_specs) <= OPTION_SPECS_MAX, "raise OPTION_SPECS_MAX");

const struct option_spec *option_find(const char *name, struct spelling *spelling)
{
    for (size_t i = 0; i < option_spec_count; i++) {
        if (streq(option_specs[i].name, name))
            return &option_specs[i];
        spelling_offer(spelling, option_specs[i].name);
    }
    return NULL;
}

int option_find_for_server(const char *name, const struct option_spec **out, struct error *err)
{
    struct spelling spelling = { .typed = name + strspn(name, "-") };
    if ((*out = option_find(name, &spelling)))
        return 0;
    for (size_t i = 0; i < ARRAY_SIZE(template_specs); i++)
        if (streq(template_specs[i].name, name))
            return error_set(err, EINVAL, "%s belongs in a [template NAME] section", name);
    return error_set(err, EINVAL, "unknown option '%.100s'; the nearest is '%s'", name,
                     spelling.nearest);
}

int option_set(struct options *options, const struct option_spec *spec, const char *value,
               struct error *err)
{
    return spec->parse(spec, value, (char *)options + spec->offset.in_options, err);
}

int option_find_for_template(const char *name, const struct option_spec **out, struct error *err)
{
    struct spelling spelling = { .typed = name };
    for (size_t i = 0; i < option_spec_count + ARRAY_SIZE(template_specs); i++) {
        const struct option_spec *spec =
            i < option_spec_count ? &option_specs[i] : &template_specs[i - option_spec_count];
        if (streq(spec->name, name)) {
            *out = spec;
            return spec->offset.in_template
                       ? 0
                       : error_set(err, EINVAL, "%s belongs in [server], not in a template", name);
        }
        if (spec->offset.in_template)
            spelling_offer(&spelling, spec->name);
    }
    return error_set(err, EINVAL, "unknown setting '%.100s' of a template; the nearest is '%s'",
                     name, spelling.nearest);
}

int option_set_for_template(struct template_settings *settings, const struct option_spec *spec,
                            const char *value, struct error *err)
{
    if (spec->offset.in_options)
        settings->given |= UINT64_C(1) << (spec - option_specs);
    int result = spec->parse(spec, value, (char *)settings + spec->offset.in_template, err);
    /* A folder that is missing today is no mistake in the file, and no reason to stop the rest. */
    if (result < 0 && result != -EINVAL && spec->parse == parse_share) {
        settings->fault = *error_prefix(err, "%s", spec->name);
        return 0;
    }
    return result;
}

int options_inherit(struct template_settings *settings, const struct template_settings *server,
                    struct error *err)
{
    for (size_t i = 0; i < option_spec_count; i++) {
        const struct option_spec *spec = &option_specs[i];
        bool is_number = spec->parse == parse_number || spec->parse == parse_thousandths;
        size_t size = is_number ? sizeof(uint32_t) : spec->parse == parse_flag ? sizeof(bool) : 0;
        if (spec->offset.in_template && !(settings->given >> i & 1))
            memcpy((char *)settings + spec->offset.in_template,
                   (const char *)server + spec->offset.in_template, size);
    }
    settings->no_usual_preload = server->no_usual_preload;
    if (share_list_extend(&settings->shares, &server->shares, err) < 0)
        return error_wrap(err, "mount");
    if (network_settings_inherit(&settings->network, &server->network, err) < 0)
        return error_result(err);
    return network_settings_count_sockets(&settings->network, &settings->limits.max_ports, err);
}

void options_done(struct options *options)
{
    for (size_t i = 0; i < option_spec_count; i++)
        if (option_specs[i].parse == parse_text)
            free_pointer((char *)options + option_specs[i].offset.in_options);
    json_decref(options->registry.image_sources);
    free(options->registry.upstream_authorities);
    template_list_done(&options->templates);
    *options = (struct options){ 0 };
}

void options_print_help(FILE *out)
{
    for (size_t i = 0; i < option_spec_count; i++) {
        fprintf(out, "  --%s %s\n        %s", option_specs[i].name,
                option_specs[i].value_name ? option_specs[i].value_name : "", option_specs[i].help);
        if (option_specs[i].default_value)
            fprintf(out, " (%s)", option_specs[i].default_value);
        fputc('\n', out);
    }
}
