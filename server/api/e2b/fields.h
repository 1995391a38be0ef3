/* Fields that several request bodies share. */
#pragma once

#include "server/api/router/router.h"

/* The operator's template, a snapshot or a build of the key's: two of the three are NULL. */
struct template_choice {
    const char *id; /* as its sandboxes show it */
    const struct template_settings *settings;
    const struct snapshot *snapshot;
    const struct build *build;
};

/* "timeout", or the default where it is absent. */
int fields_read_timeout(const struct call *call, uint32_t *seconds, struct error *err);
/* Sizes are the operator's choice, so "cpuCount" and "memoryMB" may only repeat it. */
int fields_check_size(const struct call *call, const struct sandbox_limits *limits,
                      struct error *err);
/* What a templateID names. The only tag of an operator's template is "default". */
int fields_find_template(const struct call *call, const char *id, struct template_choice *out,
                         struct error *err);
/* The user that a file call names, or "". Only the sandbox knows whether there is one. */
const char *fields_user(const struct call *call);
/* These refuse a name that no account can have. */
int fields_check_user(const struct call *call, struct error *err);
int fields_check_user_name(const char *name, struct error *err);

#define IDEMPOTENCY_HEADER "Idempotency-Key"
/* Gives NULL if there is none. */
int fields_read_idempotency_key(const struct request *request, const char **out, struct error *err);
