/* The server's settings. option_table.c gives each its name, range, default and help. */
#pragma once

#include "common/error.h"
#include "sandbox/identity.h"
#include "sandbox/share.h"
#include "sandbox/spec.h"
#include "server/http/origin.h"
#include "server/network/settings.h"

#include <stdio.h>

#define EXIT_USAGE 2

/* Strings are owned, and NULL where there is neither a value nor a default. */
struct options {
    char *config_file;
    char *listen;
    char *tls_certificate, *tls_key; /* paths; both or neither */
    struct allowed_hosts allowed_hosts;
    char *state_dir;
    char *runtime_dir;
    char *user;
    struct id_range uid_range;

    uint32_t pool_size;
    uint32_t max_sandboxes;
    uint32_t max_lifetime_seconds;
    uint32_t min_free_mb;
    struct sandbox_limits limits;
    bool allow_weak_limits;
    struct share_list shares;
    struct network_settings network;

    bool wants_help;
};

/* arguments ends with NULL. Call options_done after a failure too. */
int options_parse(struct options *options, char **arguments, struct error *err);
void options_done(struct options *options);
void options_print_help(FILE *out);
