/* The envelopes of the Connect protocol's streams. */
#pragma once

#include "http.h"

struct envelope_reader {
    hutch_response *response;
    /* Of the envelope being read, so that a cancelled read can be taken up again. */
    bool has_head, is_last;
    uint32_t size;
};

/* Fills an empty buffer. */
int envelope_write(struct buffer *out, const json_t *message, hutch_error *err);
/* The closing envelope is an error: the server's own, if it has one. */
int envelope_read(struct envelope_reader *reader, json_t **out, hutch_error *err);
/* Closes the response. The reader can then take another. */
void envelope_reader_done(struct envelope_reader *reader);
