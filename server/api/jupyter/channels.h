/*
 * A kernel's WebSocket. Each has a stream to init, which translates the messages, so they are only
 * passed on here. The slower side sets the pace.
 *
 * A kernel is not idle while it has a client or runs a cell. A stream without a client, a watch,
 * finds out how long the cell goes on.
 */
#pragma once

#include "server/api/jupyter/kernel.h"
#include "server/api/router/router.h"

handler_fn channels_open;
struct kernel_use channels_survey(const struct sandbox *sandbox);
/* An SDK has given a cell to this sandbox, which may be a kernel. */
void channels_note_cell(struct sandbox *sandbox);
/* For the kernels that were taken over, which may be running cells. */
void channels_watch_all(struct registry *registry);
