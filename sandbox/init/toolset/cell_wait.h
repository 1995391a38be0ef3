/*
 * A call that follows a cell, and reports its progress if asked. It answers when the cell ends, or
 * else at a deadline with the output so far and a handle.
 */
#pragma once

#include "sandbox/init/history/execution.h"
#include "sandbox/init/toolset/toolset_call.h"

/* Clients often give up on a call after a minute. */
#define CELL_WAIT_DEFAULT_SECONDS 50.0

/* Reads the optional argument "wait_seconds". */
int cell_wait_read_seconds(const json_t *arguments, double *out, struct error *err);
/* seconds may be infinite. On success the call may have been finished and freed. */
int cell_wait_start(struct toolset_call *call, struct execution *execution, enum follower_role role,
                    uint64_t from, double seconds, struct error *err);
