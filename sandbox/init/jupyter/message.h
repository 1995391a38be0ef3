/* Jupyter's messages as JSON, in the form that its WebSocket carries. A client may send anything.
 */
#pragma once

#include "common/buffer.h"
#include "common/error.h"

#define JUPYTER_PROTOCOL_VERSION "5.3"
#define JUPYTER_ID_BYTES 33
/* Every answer repeats it. */
#define JUPYTER_HEADER_MAX_BYTES (4 * KIB)

struct jupyter_message {
    json_t *root;
    json_t *header, *content; /* objects, which root owns, as it does these strings */
    const char *type, *channel;
};

/* Call jupyter_message_done afterwards, even if it fails. */
int jupyter_message_read(const char *data, size_t size, struct jupyter_message *out,
                         struct error *err);
void jupyter_message_done(struct jupyter_message *message);

struct jupyter_envelope {
    const char *session, *channel, *type;
    json_t *parent; /* a header, or NULL */
};

void jupyter_make_id(char id[JUPYTER_ID_BYTES]);
/* Appends a new message up to its content, which the caller must follow with a closing brace. */
int jupyter_message_begin(struct buffer *out, const struct jupyter_envelope *envelope);
/* The content of a reply that failed. NULL if out of memory. */
json_t *jupyter_make_failure(const char *name, const char *value);
