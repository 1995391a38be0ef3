/*
 * The record of what administrators do across keys. Each act gets a line in the server's log before
 * it is done, at every log level. Acts that a console repeats every few seconds get a line the
 * first time, and another with the number of repeats when the minute ends.
 */
#pragma once

#include "common/error.h"

#include <ev.h>
#include <jansson.h>

/* What a route does to another key's things. */
enum admin_act {
    ACT_NONE, /* the route is closed to that */
    ACT_LIST,
    ACT_INSPECT,
    ACT_READ_METRICS,
    ACT_READ_LOG,
    ACT_READ_HISTORY,
    ACT_READ_FILES,
    ACT_PAUSE,
    ACT_KILL,
};

struct audit_event {
    enum admin_act act;
    const char *admin;   /* a key's name */
    const char *owner;   /* likewise, or "*" for every key */
    const char *sandbox; /* its id, or empty */
    const char *route;
};

/* Zero-initialise it. */
struct audit {
    struct ev_loop *loop;
    json_t *repeats; /* of the events that have had a line this minute */
    ev_timer minute;
};

/* Fails if the log did not take the line, and then the act must not be done. */
int audit_record(struct audit *audit, const struct audit_event *event, struct error *err);
/* Logs the repeats that are still untold. */
void audit_done(struct audit *audit);
