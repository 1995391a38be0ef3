/*
 * A command's output pipes or terminal, and the callers that listen to them. Output goes into a
 * tail for each stream, which listeners read from offsets of their own. The pipes are read at the
 * pace of the slowest listener, so memory stays flat. With no listener they are read freely.
 */
#pragma once

#include "sandbox/init/commands/command_fds.h"
#include "sandbox/init/commands/output_tail.h"
#include "sandbox/init/core/child.h"
#include "sandbox/init/core/rpc.h"

#include <sys/queue.h>

struct command_output {
    struct ev_loop *loop;
    ev_io readers[TEXT_STREAM_COUNT];            /* a descriptor is negative once closed */
    struct output_tail tails[TEXT_STREAM_COUNT]; /* a terminal uses only the first */
    bool is_terminal;
    LIST_HEAD(, listener) listeners;
    ev_timer absence; /* while a listener that was cut off may come back */
    size_t bytes_in_absence;
    void (*on_closed)(void *owner); /* the last writer of both pipes has gone */
    void *owner;

    bool has_ended;
    int wait_status;
    const char *cause;
    size_t note_bytes; /* of the line that gave the cause */
    bool is_forgetful;
    ev_timer settling; /* from when its end was delivered, until its tails are cut */
};

/* Takes over our ends of stdout and stderr. */
void command_output_init(struct command_output *output, struct ev_loop *loop,
                         struct command_fds *fds, struct output_tails *tails,
                         void (*on_closed)(void *owner), void *owner);
/* For one that has ended, and has no listener. */
void command_output_done(struct command_output *output);
bool command_output_is_closed(const struct command_output *output);
/* Takes what the pipes hold now, however slow the listeners are, and closes them. */
void command_output_close(struct command_output *output);

/*
 * Answers with the start event, then with the output and the end, until the call's timeout. That is
 * only later output, unless the request has "from".
 */
int command_output_listen(struct command_output *output, const struct rpc *rpc, pid_t pid,
                          struct error *err);
/*
 * Each listener gets the end event once it has caught up. It borrows the cause, which may be NULL.
 * If it is forgetful, it keeps no output for long after that.
 */
void command_output_end(struct command_output *output, int wait_status, const char *cause,
                        bool is_forgetful);
