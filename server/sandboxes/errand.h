/*
 * Something that the server itself has a sandbox do: run a command, or take a file. Embed it,
 * with ops and owner set and the rest zero. What comes back is hostile.
 */
#pragma once

#include "server/sandboxes/instance_stream.h"

#define STEP_PROGRAM SANDBOX_KERNEL_DIR "/hutch-step"

struct errand_ops {
    void (*on_output)(void *owner, bool is_stderr, const char *data, size_t size); /* optional */
    /* The error is ECHILD if the command ran, and ended otherwise than with status 0. */
    void (*on_end)(void *owner, const struct error *err);
};

struct errand {
    const struct errand_ops *ops;
    void *owner;
    struct instance_stream *stream; /* while it is under way */
    struct ev_loop *loop;
    bool is_accepted;
    int file_fd; /* borrowed */
    off_t file_offset;
    ev_timer file_retry;
};

struct errand_command {
    const char *user; /* empty for the sandbox's default */
    const char *program;
    json_t *args;           /* taken over; NULL means that memory ran out */
    json_t *envs;           /* borrowed; optional */
    const char *cwd, *tag;  /* optional */
    double timeout_seconds; /* after which it is killed; 0 for never */
};

/* If these return 0, on_end follows from the loop. */
int errand_run(struct errand *errand, struct instance *instance,
               const struct errand_command *command, struct error *err);
int errand_upload(struct errand *errand, struct instance *instance, const char *user, int fd,
                  const char *path, struct error *err);
/* Stops listening, if it is under way. A command goes on. Not from within on_output. */
void errand_leave(struct errand *errand);
