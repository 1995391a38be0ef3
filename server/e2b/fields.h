/* Fields that several request bodies share. */
#pragma once

#include "server/router.h"

/* "timeout", or the default where it is absent. */
int fields_read_timeout(const struct call *call, uint32_t *seconds, struct error *err);
/* Sizes are the operator's choice, so "cpuCount" and "memoryMB" may only repeat it. */
int fields_check_size(const struct call *call, const struct sandbox_limits *limits,
                      struct error *err);
/* File calls may name a user, and there is only one. */
int fields_check_user(const struct call *call, struct error *err);
int fields_check_user_name(const char *name, struct error *err);
