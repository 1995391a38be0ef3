/*
 * Keeps sandboxes' logs beyond the server, and for a while beyond the sandboxes. Requests are
 * answered from memory, and the file is read only at the start.
 *
 * A key that is over its limits loses its own oldest logs. When the total is over, the key that
 * holds the most does, so no key loses any to one that holds more.
 */
#pragma once

#include "server/base/keys.h"
#include "server/base/sandbox_log.h"
#include "server/sandboxes/record.h"
#include "server/store/log_file.h"

#define LOGBOOK_MAX_BYTES (32 * MIB)
#define LOGBOOK_KEY_MAX_BYTES (4 * MIB)
#define LOGBOOK_KEY_MAX_SANDBOXES 1000

struct ended_sandbox {
    char id[SANDBOX_ID_BYTES]; /* first, so that an id can stand for it in a tree */
    struct log_holder *holder;
    uint64_t serial; /* from ended_at */
    double ended_at;
    json_t *summary, *entries; /* strings of JSON, which take less memory than its values */
    TAILQ_ENTRY(ended_sandbox) link, sibling;
};

/* The ended sandboxes of one key. */
struct log_holder {
    char owner[SECRET_HASH_BYTES];
    TAILQ_HEAD(, ended_sandbox) ended; /* the earliest first */
    size_t count, bytes;
    LIST_ENTRY(log_holder) link;
};

/* A live sandbox's part. Until it is opened, nothing is kept of the sandbox. */
struct logbook_page {
    struct logbook *book;
    const struct sandbox_record *record;
    struct sandbox_log *log;
    bool is_unwritten;
    TAILQ_ENTRY(logbook_page) link;
};

struct logbook {
    struct ev_loop *loop;
    uint32_t retention_seconds;
    struct log_file *file; /* NULL outside a server, and once a successor has it */
    json_t *unclaimed;     /* during the start: the rows of sandboxes that had not ended */
    TAILQ_HEAD(, logbook_page) unwritten;
    TAILQ_HEAD(ended_list, ended_sandbox) ended; /* in order of serial */
    LIST_HEAD(, log_holder) holders;
    void *by_id; /* a tsearch tree */
    size_t bytes;
    ev_timer expiry;
};

/* Blocks. Writes nothing until the loop runs. */
int logbook_open(struct logbook *book, struct ev_loop *loop, int data_fd,
                 uint32_t retention_seconds, struct error *err);
/* For a stored sandbox that cannot be offered today. Its row is left for a later start. */
void logbook_keep_row(struct logbook *book, const char *id);
/* The sandboxes that have not opened their pages by now have ended, for this reason. */
void logbook_finish_loading(struct logbook *book, const char *reason);
void logbook_follow_keys(struct logbook *book, const struct keys *keys);

/* The next three accept a zeroed book. This one blocks until all is written. */
void logbook_flush(struct logbook *book);
/* From now on it writes nothing. */
void logbook_let_go(struct logbook *book);
void logbook_done(struct logbook *book);

/* Borrows both. During the start, it fills the log with what was stored. */
void logbook_open_page(struct logbook *book, struct logbook_page *page,
                       const struct sandbox_record *record, struct sandbox_log *log);
/* For a sandbox that is being freed but has not ended. */
void logbook_close_page(struct logbook_page *page);
/* Adds the log's last entry, and keeps it. The reason is a clause, as in "its timeout passed". */
void logbook_end_page(struct logbook_page *page, enum log_level level, const char *reason);

/* NULL unless that key's sandbox has ended and is still remembered. */
const struct ended_sandbox *logbook_find(const struct logbook *book, const char *id,
                                         const char *owner);
/* As the API lists it. NULL if out of memory. */
json_t *ended_sandbox_describe(const struct ended_sandbox *ended);
