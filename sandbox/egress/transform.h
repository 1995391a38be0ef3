/*
 * The headers that egress sets on a sandbox's requests, by host. They are part of its policy:
 *
 *   { "authority": the seed of authority.h,
 *     "hosts": [{"host": rule, "headers": [{"name", "value" or "fault", "ifSent"}...],
 *                "fault": why the rule cannot be applied at all}...] }
 */
#pragma once

#include "sandbox/egress/rule.h"

#define TRANSFORM_HOSTS_MAX 32
#define TRANSFORM_HEADERS_MAX 20
#define TRANSFORM_NAME_MAX_LENGTH 64

struct transform_header {
    const char *name;
    const char *value, *fault; /* one is NULL. A fault says why there is no value */
    const char *if_sent;       /* unless it is NULL, only a request that sent this gets the value */
};

struct transform {
    struct rule host; /* always with a port */
    struct transform_header headers[TRANSFORM_HEADERS_MAX];
    size_t header_count;
    const char *fault;
};

struct transforms {
    json_t *json; /* owns all the strings */
    const char *authority_seed;
    struct transform *items;
    size_t count;
};

/* json may be NULL, for none. Call transforms_done after a failure too. */
int transforms_parse(json_t *json, struct transforms *out, struct error *err);
void transforms_done(struct transforms *transforms);
/* That of the exact name, else that of the longest wildcard, else NULL. */
const struct transform *transforms_find(const struct transforms *transforms, const char *name,
                                        uint16_t port);

/* A name or *.name, on port 443 unless it gives another. */
int transform_parse_host(const char *text, struct rule *out, struct error *err);
/* Refuses a malformed name, and those that say where a request goes or ends. */
int transform_check_name(const char *name, struct error *err);
/* Whether it has no control character but tabs, and so cannot end its line. */
bool transform_is_header_text(const char *text, size_t size);
