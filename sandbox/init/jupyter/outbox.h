/*
 * The messages on their way to one kernel's connections, which share a single copy of each.
 *
 * The quickest connection sets the pace, and one that falls too far behind it is closed. While
 * there is none, the latest messages are kept for the next. Nothing here calls its owner back.
 */
#pragma once

#include "sandbox/init/core/job_stream.h"
#include "sandbox/init/jupyter/message.h"

#define OUTBOX_EVERYONE 0

struct letter;

struct recipient {
    struct job_stream *stream;
    uint64_t id;
    struct letter *next; /* NULL if it has had them all */
    size_t sent_bytes;   /* of that one */
    bool knows_busy, is_failing;
    LIST_ENTRY(recipient) link;
};

struct outbox {
    char session[JUPYTER_ID_BYTES];
    LIST_HEAD(, recipient) recipients;
    LIST_HEAD(, recipient) watches; /* get only whether it is busy */
    size_t recipient_count;
    uint64_t last_id;
    STAILQ_HEAD(, letter) letters;
    uint64_t total_bytes; /* of all that there have been */
    bool is_busy;
};

/* Where the answers to a request go. */
struct asker {
    struct outbox *outbox;
    uint64_t recipient_id;
    const char *channel;
    json_t *header; /* NULL for no request */
};

void outbox_init(struct outbox *outbox);
void outbox_join(struct outbox *outbox, struct recipient *recipient, struct job_stream *stream,
                 bool is_watch);
void outbox_leave(struct outbox *outbox, struct recipient *recipient);
/* Sends what the connections have room for. */
void outbox_pump(struct outbox *outbox);
/* Whether more output would only have to wait. */
bool outbox_is_congested(const struct outbox *outbox);
/* For hutchd, which hears of it ahead of any later message. */
void outbox_set_busy(struct outbox *outbox, bool is_busy);

/* To everyone, on iopub. The content is JSON in ASCII, or NULL if there was no memory for it. */
void asker_publish_text(const struct asker *asker, const char *type, const struct buffer *content);
/* These two take over the content. If the asker has gone, a reply is for everyone. */
void asker_publish(const struct asker *asker, const char *type, json_t *content);
void asker_reply(const struct asker *asker, const char *type, json_t *content);
void asker_publish_status(const struct asker *asker, const char *state);
