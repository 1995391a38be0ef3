/* Making a new sandbox, empty or from an archive. */
#pragma once

#include "server/sandboxes/sandbox.h"

struct sandbox_request {
    const struct key *key;
    const struct template_settings *settings; /* one of the templates */
    const char *template_id;
    struct archive *archive;   /* what it starts with, or NULL */
    const char *source_id;     /* the sandbox that it is a fork of, or NULL */
    struct image_digest image; /* on which that was made, if on any */
    struct layer *layer;       /* the top of the stack that it runs on, or NULL */
    json_t *metadata, *envs;   /* checked objects of strings, or NULL */
    json_t *network_rules, *ports;
    json_t *volume_mounts; /* see volume_mounts.h, or NULL */
    json_t *profile;       /* see profile.h */
    uint32_t timeout_seconds;
    struct lifecycle lifecycle; /* its timeout is taken from the above */
    /*
     * For the server's own work for the key. It stays new, so it is never listed, stored, saved or
     * taken over, and has no deadline. If it is lost, on_started is called again, with the error.
     * End it with sandbox_free.
     */
    bool is_hidden;
    bool is_utility; /* a hidden one that serves a volume, and is taken over: see volume_use.h */
};

/* on_started is called once, from the loop, unless sandbox_kill comes first. -EAGAIN when full. */
int sandbox_create(struct registry *registry, const struct sandbox_request *request,
                   sandbox_started_fn *on_started, void *owner, struct sandbox **out,
                   struct error *err);
