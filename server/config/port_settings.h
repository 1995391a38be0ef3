/*
 * Who may reach a sandbox's ports, and how. The settings are fixed at its creation, and are a JSON
 * object with E2B's field names. NULL stands for one with no fields.
 */
#pragma once

#include "common/error.h"

/* The server itself answers on these two. */
#define ENVD_PORT 49983
#define INTERPRETER_PORT 49999

/* --public-ports: which sandboxes' ports need no token. */
enum public_ports {
    PUBLIC_PORTS_ASKED,
    PUBLIC_PORTS_DEFAULT,
    PUBLIC_PORTS_NEVER,
};

extern const char *const public_ports_names[];

/* From a create's `network`, which may be NULL. */
int port_settings_read(const json_t *network, enum public_ports policy, json_t **out,
                       struct error *err);
/* For a later `network`: fails if it gives any of the settings another value. */
int port_settings_check_unchanged(const json_t *settings, const json_t *network, struct error *err);
/* Whether a field of `network` is one of the settings. */
bool port_settings_has_field(const char *name);
/* The settings in force, as E2B reports them. NULL if out of memory. */
json_t *port_settings_describe(const json_t *settings, enum public_ports policy);

bool port_settings_are_public(const json_t *settings, enum public_ports policy);
bool port_settings_expose_localhost(const json_t *settings);
bool port_settings_use_tls(const json_t *settings, uint16_t port);
/* The Host that the port's server is to see, or NULL for the client's own. */
#define MASKED_HOST_BYTES 256
const char *port_settings_mask_host(const json_t *settings, uint16_t port,
                                    char out[MASKED_HOST_BYTES]);
