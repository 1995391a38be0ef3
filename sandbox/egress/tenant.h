/*
 * One sandbox as egress sees it: sockets that live in its network namespace, its policy, and a
 * link to hutchd that carries the policy in and decisions out.
 */
#pragma once

#include "common/channel.h"
#include "common/protocol.h"
#include "common/traffic.h"
#include "sandbox/egress/policy.h"
#include "sandbox/egress/resolver.h"
#include "sandbox/egress/tls_ends.h"
#include "sandbox/egress/turns.h"

#include <sys/queue.h>

struct egress {
    struct ev_loop *loop;
    struct resolver *resolver;
    struct tls_ends tls_ends;
    int relay_pipe[2]; /* shared by all connections, and empty between callbacks */
    size_t connection_count, max_connections;
    LIST_HEAD(, tenant) tenants;
};

struct tenant {
    struct egress *egress;
    LIST_ENTRY(tenant) sibling;
    struct channel *link;
    struct policy policy;
    struct authority authority; /* empty until the policy's is first needed */
    struct turns turns;

    ev_io dns;
    TAILQ_HEAD(name_list, name) names; /* the most recently used first */
    size_t name_count;
    LIST_HEAD(, name_lookup) lookups;
    size_t lookup_count, unanswered_count, question_count;

    ev_io listeners[POLICY_PORTS_MAX];
    size_t listener_count;
    ev_timer accept_pause;
    LIST_HEAD(, connection) connections;
    size_t connection_count;
    struct traffic unreported;
    ev_timer report; /* active while there is any */

    double log_credit, log_credited_at;
    uint64_t unlogged;
};

/* What a decision is about. The port of a lookup is 0. */
struct subject {
    enum decision_kind verdict;
    const char *host;
    uint16_t port;
};

#define SUBJECT(verdict, host, port) ((struct subject){ verdict, host, port })

/* To the sandbox's log. */
PRINTF_LIKE(3)
void tenant_log(struct tenant *tenant, struct subject subject, const char *format, ...);
/* Also to the running cell's stderr. Call it before the client can see the failure. */
PRINTF_LIKE(3)
void tenant_alert(struct tenant *tenant, struct subject subject, const char *format, ...);
void tenant_report_block(struct tenant *tenant, const char *host, uint16_t port,
                         const char *reason);

/* hutchd hears of it within a second, or as the link closes. */
void tenant_count_traffic(struct tenant *tenant, struct traffic traffic);

/* NULL if its policy has none, or it cannot be made. */
const struct authority *tenant_get_authority(struct tenant *tenant);

/* Keeps the addresses that may be dialled for name, which may be NULL. Returns why the sandbox
 * cannot go there at all, or NULL. */
const char *tenant_sift(const struct tenant *tenant, const char *name, uint16_t port,
                        struct resolved *addresses);
