/*
 * A history as an archive holds it, which docs/formats.md describes.
 *
 * What is loaded may have been written by the sandbox's code. If it is malformed, the rest of the
 * history counts as dropped, since that is no reason to refuse the files and variables.
 */
#pragma once

#include "common/channel.h"
#include "sandbox/init/history/executions.h"

/* As DATA frames. Returns 0 or -ENOMEM. */
int history_save(const struct executions *history, struct channel *channel);

/* Set history, which must be empty, and leave the rest zero. */
struct history_loader {
    struct executions *history;
    struct tape line; /* the start of one */
    bool has_begun, is_damaged;
    uint64_t next_index;
    struct execution *execution; /* whose events are arriving */
    uint64_t lines_left;
    enum execution_status status;
    json_t *record; /* its own */
};

/* Takes the next bytes, cut anywhere. Returns 0 or -ENOMEM. */
int history_load(struct history_loader *loader, const char *data, size_t size);
/* Call at the end, and after a failure too. It does nothing the second time. */
void history_loader_done(struct history_loader *loader);
