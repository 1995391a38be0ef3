/*
 * Runs a profile's start command in an instance, and repeats its ready command until that passes.
 *
 * A Dockerfile's CMD comes with the ready command "sleep 20", which E2B spends once, in the build.
 * Here it would be spent in each create. So the build watches for that long, and a create waits
 * only for what the build saw: a port that listens, or the command's end.
 */
#pragma once

#include "server/sandboxes/errand.h"

#define STARTUP_TAIL_BYTES 400

struct startup_ops {
    void (*on_output)(void *owner, bool is_stderr, const char *data, size_t size); /* optional */
    void (*on_done)(void *owner, const struct error *err);
};

/* Embed it, with ops and owner set and the rest zero. */
struct startup {
    const struct startup_ops *ops;
    void *owner;
    struct instance *instance; /* while it is under way */
    const json_t *profile;     /* borrowed */
    struct errand start, ready;
    ev_timer deadline, retry;
    double seconds;
    const char *seen;                  /* for the profile's "awaits" */
    char tail[STARTUP_TAIL_BYTES + 1]; /* of the commands' output */
};

bool startup_is_needed(const json_t *profile);
/* If it returns 0, on_done follows from the loop. The start command goes on after that. */
int startup_begin(struct startup *startup, struct instance *instance, const json_t *profile,
                  double max_seconds, struct error *err);
/* Does nothing unless it is under way. */
void startup_cancel(struct startup *startup);
