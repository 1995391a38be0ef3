/* What run, repl and follow share: a sandbox with the inputs in it, whose cells are shown and
 * saved. */
#pragma once

#include "copy.h"
#include "harvest.h"
#include "print.h"
#include "session.h"

#define AUTO_RUNNER AUTO(runner_close)

struct runner {
    struct session session;
    struct copy inputs;
    struct harvest harvest;
    struct passage out, errors;
    const char *language;       /* NULL if it only follows, and so sends no cell of its own */
    const hutch_tool *tools[2]; /* for its cells. It ends with NULL */

    /* Of the latest cell. */
    char execution_id[64]; /* empty until its first event */
    bool was_interrupted;
    bool has_exited, has_exited_well; /* through sys.exit */
};

/* Zero the runner first, and close it even after a failure. */
int runner_open(struct runner *runner, const struct invocation *invocation, const char *language,
                hutch_error *err);
/* Likewise, to follow a cell of this sandbox. */
int runner_attach(struct runner *runner, const struct invocation *invocation,
                  const char *sandbox_id, hutch_error *err);
/* Returns as hutch_run does, but sys.exit(0) is a success. Ctrl-C interrupts the cell. */
int runner_run(struct runner *runner, const char *code, hutch_error *err);
/* Likewise for a cell that was sent earlier, which Ctrl-C leaves running. */
int runner_follow(struct runner *runner, const char *execution_id, hutch_error *err);
/* Sends a detached cell, and prints its handle. */
int runner_detach(struct runner *runner, const char *code, hutch_error *err);
/* Saves the files that the cells made, unless a signal has asked us to end. */
int runner_finish(struct runner *runner, hutch_error *err);
void runner_close(struct runner *runner);

/* For a cell that has ended. sys.exit(0) is no failure. */
bool runner_has_failed(const hutch_execution_info *info);
