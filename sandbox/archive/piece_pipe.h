/* A pipe through which variables pass from one socket to another, without being copied. */
#pragma once

#include "common/error.h"

struct piece_pipe {
    int reading, writing;
};

#define PIECE_PIPE_EMPTY ((struct piece_pipe){ -1, -1 })
#define AUTO_PIECE_PIPE AUTO(piece_pipe_done)

int piece_pipe_init(struct piece_pipe *pipe, struct error *err);
void piece_pipe_done(struct piece_pipe *pipe);

/*
 * Takes bytes until it has max_bytes, is full, or the socket ends. It must be empty at first, so 0
 * means the end. This and the next return a negative errno, and leave errno set.
 */
ssize_t piece_pipe_fill(const struct piece_pipe *pipe, int socket, size_t max_bytes);
int piece_pipe_drain(const struct piece_pipe *pipe, int socket, size_t size);
