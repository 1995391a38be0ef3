/*
 * A command's standard input. Writes go in order, and each is answered once the pipe has taken all
 * of it, so the command sets the pace. If a caller leaves, the rest of its write is dropped.
 */
#pragma once

#include "sandbox/init/stream.h"

#include <sys/queue.h>

struct command_input {
    struct init *init;
    ev_io writer; /* its descriptor is negative once closed */
    TAILQ_HEAD(, input_write) writes;
    bool is_closing;
};

/* Takes over fd, which is non-blocking, or negative for a command without input. */
void command_input_init(struct command_input *input, struct init *init, int fd);
/* Closes it at once, and fails the writes that wait. May be repeated. */
void command_input_done(struct command_input *input);

/* On success, takes over the data and in time answers on the stream. */
int command_input_write(struct command_input *input, struct stream *stream, struct buffer *data,
                        struct error *err);
/* Closes it after the writes that wait. */
void command_input_close(struct command_input *input);
