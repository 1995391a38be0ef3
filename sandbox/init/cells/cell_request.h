/*
 * Makes a cell of a request to run code. That is parsed here and not in hutchd, so that a large
 * cell costs its own sandbox's CPU time and stalls nobody else.
 */
#pragma once

#include "sandbox/init/cells/contexts.h"

#define CELL_BACKLOG_MAX_BYTES (2 * CELL_REQUEST_MAX_BYTES)

/*
 * Frees the body's data, and takes over its share of the backlog. The cell has an execution in
 * the history. Let its caller follow that, and then submit the cell to its context, or abort it.
 */
int cell_request_read(struct contexts *contexts, const json_t *request, struct request_body *body,
                      struct cell **out, struct error *err);
