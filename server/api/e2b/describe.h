/* A sandbox as the SDKs expect to read it. Each result is a new reference, or NULL. */
#pragma once

#include "server/sandboxes/sandbox.h"

/* The SDKs enable features by this number. It is the lowest that passes all their checks. */
#define ENVD_VERSION "0.6.4"

/* For create and connect: how to reach it, tokens included. */
json_t *describe_access(const struct sandbox *sandbox);
/* For a listing: no tokens. */
json_t *describe_listed(const struct sandbox *sandbox);
json_t *describe_detail(const struct sandbox *sandbox);
/* The detail with its owner's name, and without its token and its header rules. */
json_t *describe_for_admin(const struct sandbox *sandbox, const struct key *owner);

uint32_t describe_cpu_count(const struct sandbox_limits *limits);
