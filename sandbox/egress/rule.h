/* One entry of an allow-list or deny-list: a name, *.name, an address, a range or *, with an
 * optional :PORT. */
#pragma once

#include "common/error.h"
#include "sandbox/egress/address.h"

#define HOST_NAME_BYTES 254
#define RULES_MAX 256

enum rule_kind {
    RULE_EVERYTHING, /* also written 0.0.0.0/0, as E2B's clients do */
    RULE_NAME,
    RULE_SUBDOMAINS,
    RULE_RANGE,
};

struct rule {
    enum rule_kind kind;
    uint16_t port; /* 0 if it names none */
    char name[HOST_NAME_BYTES];
    struct address base;
    unsigned prefix_bits;
};

struct rule_list {
    struct rule *items;
    size_t count;
};

/* Lower-cases a host name and drops a final dot. False if it is no name, or could pass for a
 * number. */
bool host_name_normalise(const char *text, size_t size, char out[HOST_NAME_BYTES]);

int rule_parse(const char *text, struct rule *out, struct error *err);
bool rule_is_about_names(const struct rule *rule);
/* Ignores the port. Either of name and address may be NULL. */
bool rule_matches_host(const struct rule *rule, const char *name, const struct address *address);

/* From a JSON array of strings, or NULL for none. Call rule_list_done after a failure too. */
int rule_list_parse(const json_t *array, struct rule_list *out, struct error *err);
void rule_list_done(struct rule_list *list);
