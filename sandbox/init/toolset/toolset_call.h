/* One call of a tool that MCP offers: its request, and the result that is gathered for it. */
#pragma once

#include "common/toolset.h"
#include "sandbox/init/core/job_stream.h"
#include "sandbox/init/core/request_body.h"

struct toolset_call {
    struct contexts *contexts;
    struct job_stream *stream;
    char tool[24];
    char key[IDEMPOTENCY_KEY_MAX_BYTES + 1]; /* empty if there is none */
    bool wants_progress;
    struct request_body body;

    void *work; /* of whichever runs it */
    void (*free_work)(void *work);

    struct {
        const char *type;
        struct buffer base64;
    } images[TOOLSET_IMAGES_MAX];
    size_t image_count, image_bytes;
    json_t *files; /* the paths that the result links to, or NULL */
};

/* A tool that init runs itself. On success the call may have been finished and freed. */
typedef int toolset_fn(struct toolset_call *call, const json_t *arguments, struct error *err);

/* False if it is no image, or there is no room for it. */
bool toolset_add_image(struct toolset_call *call, const char *base64, size_t size);
/* Drops the last images until the rest fit, and returns how many that took. */
size_t toolset_drop_images(struct toolset_call *call, size_t max_bytes);
/* Each sends the result, and frees the call and its work. */
void toolset_finish(struct toolset_call *call, enum toolset_outcome outcome, const char *text,
                    size_t size);
void toolset_fail(struct toolset_call *call, const struct error *err);
/* The same, with no result. Takes a struct toolset_call. */
void toolset_call_free(void *job);
