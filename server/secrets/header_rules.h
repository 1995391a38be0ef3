/*
 * E2B's network.rules: for each host, the headers that egress sets. A value may be a credential
 * itself, so a sandbox's record keeps them as the member "headers" of its rules:
 *
 *   { "shown": as a client is told of them, "sealed": the values, by host and name }
 */
#pragma once

#include "server/secrets/secrets.h"

/* Checks the client's object, which may be NULL, and adds it to rules from network_rules_read. */
int header_rules_add(const struct secrets *secrets, const char *owner, const json_t *given,
                     bool offers_secrets, json_t *rules, struct error *err);
/* In E2B's form, with no value that could be secret. Borrowed; NULL if rules have no headers. */
json_t *header_rules_shown(const json_t *rules);

/* The "transforms" of a sandbox's policy, with the secrets' present values. */
int header_rules_fill(const struct secrets *secrets, const char *owner, const char *sandbox_id,
                      const json_t *rules, json_t **out, struct error *err);
/* Appends the certificate of the authority that this sandbox, and no other, should trust. */
int header_rules_write_authority(const struct secrets *secrets, const char *sandbox_id,
                                 struct buffer *out, struct error *err);
