/*
 * The server's settings, grouped by the module that takes them. option_table.c gives each its name,
 * range, default and help. Strings are owned, and NULL where there is neither a value nor a
 * default.
 */
#pragma once

#include "sandbox/confine/identity.h"
#include "server/base/log.h"
#include "server/config/domain.h"
#include "server/config/port_settings.h"
#include "server/config/template_list.h"

#define STOP_SECONDS_UNLIMITED UINT32_MAX
#define NODE_NAME_MAX_LENGTH 16

enum mode {
    MODE_AUTO,
    MODE_FULL,
    MODE_REDUCED,
};

/* Where the server's files are, and what it claims from the machine. */
struct host_options {
    char *config_file, *state_dir, *runtime_dir;
    char *user;
    struct id_range uid_range;
    enum mode mode;
    bool allow_weak_limits;
};

struct listen_options {
    char *address;
    char *tls_certificate, *tls_key; /* paths; both or neither */
    struct allowed_hosts allowed_hosts;
};

/* What holds for the sandboxes of all templates together. */
struct registry_options {
    char node[NODE_NAME_MAX_LENGTH + 1]; /* empty outside a cluster */
    char *metrics_key;                   /* the name of the one key that runs no sandboxes */
    char *dns_servers;
    char *upstream_authorities; /* PEM */
    json_t *image_sources;      /* see image_sources.h */
    struct domain domain;
    enum public_ports public_ports;
    uint32_t max_sandboxes;
    uint32_t max_lifetime_seconds;
    uint32_t kernel_idle_seconds;
    uint32_t min_free_mb;
    uint32_t store_mb, key_store_mb;
    uint32_t volume_mb;
    uint32_t frozen_seconds, usage_seconds;
    uint32_t log_retention_seconds;
    uint32_t key_builds, key_build_seconds, max_ready_seconds;
};

/* Only hutchd's commands hold the whole. */
struct options {
    struct host_options host;
    struct listen_options listen;
    struct registry_options registry;
    struct template_list templates;
    enum log_level log_level;
    enum log_format log_format;
    uint32_t stop_seconds, drain_seconds;
    bool config_holds_password;
    bool wants_help;
};

/* What the operator should run to build a template. The caller frees it; NULL if out of memory. */
char *options_build_command(const struct host_options *options, const char *name);
