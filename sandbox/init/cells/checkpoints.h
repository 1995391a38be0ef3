/*
 * Keeps a standby that has the state after a context's last cell.
 *
 * It is taken a moment after the cell, off the caller's path, or just before the next one if that
 * comes first. The old standby is kept until the new one has answered.
 *
 * The kernel may then copy the pages that its next cell is likely to write. After a rest one more
 * checkpoint gives those copies back, since a new standby shares every page.
 */
#pragma once

#include "sandbox/init/cells/standby.h"

#define CHECKPOINT_FAILURE_BYTES 200

struct checkpoints {
    struct kernel_process *kernel;
    struct standby *current, *pending;
    uint32_t last_cell;
    bool is_due;
    bool state_drifts; /* threads or tasks may change it between cells */
    bool may_be_stale; /* it was taken while they could, so the kernel is asked before a cell */
    bool is_in_a_run;  /* of cells that follow each other at once */
    bool expects_cell; /* and so lets the kernel prepare for one */
    bool may_hold_copies;
    char failure[CHECKPOINT_FAILURE_BYTES]; /* why the last attempt gave none; empty if it did */
    ev_tstamp cell_began_at, cell_ended_at;
    ev_timer idle;
};

void checkpoints_init(struct checkpoints *checkpoints, struct kernel_process *kernel);
/* Drops every standby. It can be used again afterwards. */
void checkpoints_clear(struct checkpoints *checkpoints);

/* The kernel is idle, with the state after that cell. */
void checkpoints_schedule(struct checkpoints *checkpoints, uint32_t last_cell);
void checkpoints_take_if_due(struct checkpoints *checkpoints);
/* These two take and schedule one around a cell, and learn from how soon cells come. */
void checkpoints_precede_cell(struct checkpoints *checkpoints);
void checkpoints_follow_cell(struct checkpoints *checkpoints, uint32_t cell);
/* Has an idle kernel give back its copies now. */
void checkpoints_rest(struct checkpoints *checkpoints);
/* For a kernel that has died: hands over the newest live standby, or NULL. */
struct standby *checkpoints_claim(struct checkpoints *checkpoints);
