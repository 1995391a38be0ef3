/*
 * What one sandbox may reach. Deciding is pure: nothing here looks up or dials.
 *
 * A target must pass each of the operator's ceilings, then the sandbox's own rules, in which allow
 * beats deny. hutchd sends it to egress as JSON:
 *
 *   { "ceilings": [[rule...]...], "allowOut": [rule...], "denyOut": [rule...],
 *     "services": [{"name", "port", "address", "addressPort", "usesProxy"}...],
 *     "proxy": {"address", "addressPort", "authorization"}, "transforms": as in transform.h }
 */
#pragma once

#include "sandbox/egress/transform.h"

#define POLICY_CEILINGS_MAX 2 /* the server's and the template's */
#define POLICY_PORTS_MAX 24
#define POLICY_MAX_BYTES MIB
#define PORT_ANY 0

struct service {
    char name[HOST_NAME_BYTES];
    uint16_t port;
    struct endpoint endpoint;
    bool uses_proxy; /* in place of the endpoint. Only a template's build has such services */
};

struct policy {
    struct rule_list ceilings[POLICY_CEILINGS_MAX];
    size_t ceiling_count;
    struct rule_list allow, deny;
    struct service *services;
    size_t service_count;
    bool has_proxy;
    struct endpoint proxy;
    char *proxy_authorization; /* a header's value, or NULL */
    struct transforms transforms;
};

/* A name, the address that it resolved to, or both; with no name, an address that code dialled. */
struct target {
    const char *name;
    const struct address *address;
    uint16_t port; /* PORT_ANY asks whether there is any port on which it is allowed */
};

#define AUTO_POLICY AUTO(policy_done)

/* Call policy_done after a failure too. */
int policy_parse(const json_t *json, struct policy *out, struct error *err);
void policy_done(struct policy *policy);

/* NULL if the rules allow it, else why not. An address must pass address_class besides. */
const char *policy_refusal(const struct policy *policy, const struct target *target);
const struct service *policy_find_service(const struct policy *policy, const char *name,
                                          uint16_t port);
/* Whether some names are refused, so that a connection must not be used to ask for another. */
bool policy_restricts_names(const struct policy *policy);
/* The ports on which something may be allowed. Returns their count, or -E2BIG. */
int policy_list_ports(const struct policy *policy, uint16_t ports[POLICY_PORTS_MAX]);
bool port_is_web(uint16_t port);
