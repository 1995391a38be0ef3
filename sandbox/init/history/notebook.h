/*
 * Executions as a Jupyter notebook of format 4.5, a piece at a time. A value is copied from its
 * event as it is written there. Each function appends, and returns 0 or -ENOMEM.
 */
#pragma once

#include "common/buffer.h"
#include "sandbox/init/history/event_lines.h"

/* Commas go between the cells, of which this may write the first, and then returns 1. */
int notebook_begin(struct buffer *out, const char *language, uint64_t dropped_count);
int notebook_add_cell(struct buffer *out, const struct execution *execution);
#define NOTEBOOK_END "]}\n"

/* A result's formats as a MIME bundle. */
int notebook_add_bundle(struct buffer *out, const struct event_members *result);
