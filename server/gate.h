/*
 * What comes before the router, for every request: web pages other than the console are turned
 * away, unless they bring a signed URL or name a sandbox's port, the console's files are served,
 * and the keys are brought up to date with their file. A key that has left the file takes its
 * sandboxes with it, and one that is no longer an administrator's loses its streams across keys.
 *
 * While the file cannot be read, nobody knows who has been revoked, so every request is refused.
 * Sandboxes are kept, since the file may yet be put right.
 */
#pragma once

#include "server/api/console/console.h"
#include "server/api/router/router.h"
#include "server/http/http.h"

struct gate {
    struct router *router;
    struct http_server *http; /* NULL while there is none */
    const struct console *console;
    const struct allowed_hosts *allowed_hosts;
    bool listens_on_loopback;
    ev_timer poll;        /* for when no request comes */
    struct error failure; /* why the keys cannot be read; its code is 0 if they can */
};

void gate_init(struct gate *gate, struct router *router, const struct console *console,
               const struct allowed_hosts *allowed_hosts, bool listens_on_loopback);
/* Accepts a zeroed gate. */
void gate_done(struct gate *gate);

/* An http_handler_fn. */
void gate_handle(void *owner, struct request *request);
