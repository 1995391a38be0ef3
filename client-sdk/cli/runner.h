/* What run and repl share: a sandbox with the inputs in it, whose cells are shown and saved. */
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
    const char *language;
    const hutch_tool *tool; /* for its cells, or NULL */

    /* Of the latest cell. */
    bool has_started, was_interrupted;
    bool has_exited, has_exited_well; /* through sys.exit */
};

/* Zero the runner first, and close it even after a failure. */
int runner_open(struct runner *runner, const struct invocation *invocation, const char *language,
                hutch_error *err);
/* Returns as hutch_run does, but sys.exit(0) is a success. Ctrl-C interrupts the cell. */
int runner_run(struct runner *runner, const char *code, hutch_error *err);
/* Saves the files that the cells made, unless a signal has asked us to end. */
int runner_finish(struct runner *runner, hutch_error *err);
void runner_close(struct runner *runner);
