/*
 * What happened to one sandbox, in sentences for its owner to read.
 *
 * Each kind of entry belongs to a section with a budget of its own, and a full section drops its
 * oldest entries. So nothing that code can cause at will displaces the story that the server tells.
 */
#pragma once

#include "server/base/log.h"

#include <jansson.h>
#include <sys/queue.h>

enum entry_kind {
    ENTRY_START,
    ENTRY_END,
    ENTRY_DROPPED,
    ENTRY_PAUSE,
    ENTRY_RESUME,
    ENTRY_SERVER,
    ENTRY_COPY,
    ENTRY_RULES,
    ENTRY_FAULT,
    ENTRY_CRASH,
    ENTRY_LIMIT,
    ENTRY_CONTEXT_COPY,
    ENTRY_NOT_CARRIED,
    ENTRY_NETWORK, /* those that are warnings have a section apart from the others */
    ENTRY_KIND_COUNT,
};

enum log_section {
    SECTION_LASTING,
    SECTION_STORY,
    SECTION_CRASHES,
    SECTION_LIMITS,
    SECTION_COPIES,
    SECTION_CONNECTIONS,
    SECTION_REFUSALS,
    SECTION_COUNT,
};

struct log_entry {
    TAILQ_ENTRY(log_entry) link;
    uint64_t id;
    uint64_t count;          /* 0 unless it is a sum */
    double time, first_time; /* Unix times, which differ only for a sum */
    enum log_level level;
    enum entry_kind kind;
    const char *fields; /* a JSON object of strings, which follows the text */
    char text[];
};

struct sandbox_log {
    const char *sandbox_id;
    TAILQ_HEAD(log_entries, log_entry) entries; /* in order of time */
    size_t bytes[SECTION_COUNT];
    uint64_t last_id;
    struct log_throttle throttle;         /* of its network's lines in the server's log */
    char last_request_id[LOG_NAME_BYTES]; /* of the latest that gave it work */
    void (*on_change)(void *owner);       /* may be NULL */
    void *owner;
};

/* What an entry says besides its text. */
struct entry_head {
    enum log_level level;
    enum entry_kind kind;
    json_t *fields; /* an object of strings, or NULL. It is taken over */
};

#define ENTRY_INFO(...) ((struct entry_head){ .level = LOG_LEVEL_INFO, .kind = __VA_ARGS__ })
#define ENTRY_WARNING(...) ((struct entry_head){ .level = LOG_LEVEL_WARNING, .kind = __VA_ARGS__ })
#define ENTRY_ERROR(...) ((struct entry_head){ .level = LOG_LEVEL_ERROR, .kind = __VA_ARGS__ })

/* E2B's, in the order of enum log_level, and then NULL. */
extern const char *const entry_level_names[];

void sandbox_log_init(struct sandbox_log *log, const char *sandbox_id);
void sandbox_log_done(struct sandbox_log *log);

/* The server's log does not get these, so they may quote the sandbox's own words. */
PRINTF_LIKE(3)
void sandbox_log_add(struct sandbox_log *log, struct entry_head head, const char *format, ...);
/* Completes "The sandbox ..." and adds the full stop. The server's log gets the line too. */
PRINTF_LIKE(3)
void sandbox_log_tell(struct sandbox_log *log, struct entry_head head, const char *format, ...);

/*
 * Counts towards the sum with the same text, which ends in a full stop. The sum keeps its id and
 * moves to the end. Returns true if there was none yet. The new one then takes the id and the place
 * of replaced, unless that is NULL.
 */
bool sandbox_log_sum(struct sandbox_log *log, struct entry_head head, const char *text,
                     uint64_t count, struct log_entry *replaced);

/* The text, and for a sum its count. Returns out. */
#define ENTRY_MESSAGE_BYTES (3 * KIB)
const char *log_entry_write_message(const struct log_entry *entry, char out[ENTRY_MESSAGE_BYTES]);
/* As E2B's API gives an entry. NULL if out of memory. */
json_t *log_entry_describe(const struct log_entry *entry);

/* A JSON string that holds the whole log, or NULL if out of memory. */
json_t *sandbox_log_export(const struct sandbox_log *log);
/* Into an empty log. Accepts NULL, and leaves out what is damaged. */
void sandbox_log_restore(struct sandbox_log *log, const json_t *exported);
