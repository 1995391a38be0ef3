/* Makes what egress and init are told about a sandbox's network, from its rules and its secrets. */
#pragma once

#include "server/sandboxes/record.h"
#include "server/secrets/secrets.h"

/* For egress, with the values of the secrets. The rules need not be the record's own yet. */
int network_policy_make(const struct secrets *secrets, const struct sandbox_record *record,
                        const json_t *rules, json_t **out, struct error *err);
/* Appends the PEM of the authority that the sandbox should trust, if its rules need one. */
int network_policy_write_authority(const struct secrets *secrets,
                                   const struct sandbox_record *record, struct buffer *out,
                                   struct error *err);
