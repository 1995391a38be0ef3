#include "server/banner.h"

#include "common/escape.h"

static void print_identity(const struct identity *identity)
{
    printf("  Identity    the server is uid %u; ", identity->server_uid);
    if (identity->range_count > 0)
        printf("each sandbox has %s own, from %u to %u\n",
               identity->ids_per_slot > 1 ? "65,536 of its" : "its", identity->first_uid,
               identity->first_uid + identity->range_count * identity->ids_per_slot - 1);
    else
        printf("sandboxes share it on the host\n");
}

static void print_limits(const struct sandbox_limits *limits, enum cgroup_version cgroup)
{
    printf("  Limits      %u MB memory, %u MB disk, %u processes, %u s a cell, ", limits->memory_mb,
           limits->disk_mb, limits->max_pids, limits->max_cell_seconds);
    if (cgroup != CGROUP_NONE)
        printf("%g CPU (cgroup v%d)\n", limits->millicpus / 1000.0, cgroup == CGROUP_V1 ? 1 : 2);
    else
        printf("no CPU limit\n"
               "              WEAK LIMITS (--allow-weak-limits): with no cgroup, memory is only "
               "watched\n");
}

static void print_network(const struct network_settings *network)
{
    printf("  Network     %s", network->is_off ? "none"
                               : network->allow_domains
                                   ? "only"
                                   : "the public internet, on ports 80 and 443");
    size_t index;
    json_t *item;
    json_array_foreach (network->is_off ? NULL : network->allow_domains, index, item)
        printf(" %s", json_string_value(item));
    printf("%s\n", network->proxy && !network->is_off ? ", through the upstream proxy" : "");
    if (network->template_domains && !network->is_off) {
        printf("              and of that only");
        json_array_foreach (network->template_domains, index, item)
            printf(" %s", json_string_value(item));
        printf("\n");
    }
    json_array_foreach (network->services, index, item)
        printf("              the service %s:%lld\n",
               json_string_value(json_object_get(item, "name")),
               json_integer_value(json_object_get(item, "port")));
}

static void print_share(const struct share *share)
{
    printf("              ");
    escape_text(stdout, share->guest_path);
    printf(" is the host's ");
    escape_text(stdout, share->host_path);
    printf(", %s\n", share->writable ? "WRITABLE" : "read-only");
}

static void print_template(const struct template_settings *settings, const struct host *host)
{
    printf("  Files       %s; the runtime is read-only\n",
           host->has_disks ? "a disk over the image" : "memory beside the read-only image");
    const struct share_list *shares = &settings->shares;
    for (const struct share *share = shares->items; share < shares->items + shares->count; share++)
        print_share(share);
    print_network(&settings->network);
    print_limits(&settings->limits, host->cgroups.version);
}

static void print_boundary(const struct template_list *templates, const struct host *host)
{
    if (host->has_disks)
        printf("  Mode        full: each sandbox has a disk and a system that it can change\n");
    else
        printf("  Mode        REDUCED, with no disks and no root: %s\n", host->reduced_reason);
    printf("  Isolation   user, pid, mount, net, ipc, uts and cgroup namespaces;\n"
           "              seccomp allow-list; the host's kernel is shared\n");
    print_identity(&host->identity);
    if (templates->default_name)
        printf("  Template    %s, the default\n", templates->items[0].name);
    print_template(&templates->items[0], host);
    for (size_t i = 1; i < templates->count; i++) {
        if (templates->items[i].role == TEMPLATE_DISPLACED)
            continue;
        printf("\n  Template    %s\n", templates->items[i].name);
        if (host->views[i].fault.code)
            printf("              NOT OFFERED: see the log\n");
        else
            print_template(&templates->items[i], host);
    }
}

static void print_ports(const struct registry_options *options)
{
    static const char *const access[] = {
        [PUBLIC_PORTS_ASKED] = "with a token, unless a sandbox asks to be public",
        [PUBLIC_PORTS_DEFAULT] = "PUBLIC, unless a sandbox declines",
        [PUBLIC_PORTS_NEVER] = "always with a token",
    };
    if (*options->domain.name)
        printf("  Ports       at PORT-ID.%s; ", options->domain.authority);
    else
        printf("  Ports       by headers, as there is no --domain; ");
    printf("%s\n", access[options->public_ports]);
}

void banner_print(const struct options *options, const struct host *host,
                  const struct listener *listener, const struct console *console, const char *url)
{
    printf("Hutch is ready at %s\n\n", url);
    if (console->file_count > 0)
        printf("  Console     %s" CONSOLE_PATH "\n", url);
    if (!listener->is_loopback)
        printf("  Listening   on %s, beyond this machine, %s\n", listener->bound,
               skip_prefix(url, "https:") ? "with TLS" : "WITHOUT TLS: keys travel in the clear");
    print_ports(&options->registry);
    print_boundary(&options->templates, host);

    bool needs_sudo = host->identity.started_as_root && getenv("SUDO_USER");
    printf("\nTry it from another shell:\n\n  source %s", needs_sudo ? "<(sudo cat " : "");
    char env_path[PATH_MAX + sizeof "/" STATE_ENV_FILE];
    snprintf(env_path, sizeof env_path, "%s/" STATE_ENV_FILE, host->state.path);
    escape_shell_word(stdout, env_path);
    printf("%s\n"
           "  python3 -m venv demo && demo/bin/pip install e2b-code-interpreter 'e2b<3'\n"
           "  demo/bin/python -c 'from e2b_code_interpreter import Sandbox; "
           "print(Sandbox.create().run_code(\"6 * 7\").text)'\n\n",
           needs_sudo ? ")" : "");
    fflush(stdout);
}
