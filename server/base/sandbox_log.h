/* What happened to one sandbox, for its owner to read. The newest lines are kept, in memory. */
#pragma once

#include "server/base/log.h"

#include <sys/queue.h>

#define SANDBOX_LOG_MAX_BYTES (256 * KIB)

struct log_entry {
    TAILQ_ENTRY(log_entry) link;
    double time; /* Unix time */
    char text[];
};

struct sandbox_log {
    const char *sandbox_id;
    TAILQ_HEAD(log_entries, log_entry) entries; /* the oldest first */
    size_t bytes;
    char last_request_id[LOG_NAME_BYTES]; /* of the latest that gave it work */
};

void sandbox_log_init(struct sandbox_log *log, const char *sandbox_id);
void sandbox_log_done(struct sandbox_log *log);
/* For words from inside the sandbox, which may hold its secrets. */
void sandbox_log_add_private(struct sandbox_log *log, const char *text);
/* The server's log gets the line too. */
PRINTF_LIKE(2) void sandbox_log_add(struct sandbox_log *log, const char *format, ...);

/* For a successor. NULL if out of memory. */
json_t *sandbox_log_export(const struct sandbox_log *log);
/* Accepts NULL. */
void sandbox_log_restore(struct sandbox_log *log, const json_t *exported);
