/*
 * Writes a tool's result as the sandbox sends it (common/toolset.h). The sandbox is hostile: its
 * text is escaped here, and its images pass only as base64 inside a string that we open and close.
 */
#pragma once

#include "common/frame.h"
#include "server/mcp/exchange.h"

struct result_writer {
    struct exchange *exchange;
    bool has_begun, has_content, is_in_image;
    size_t image_count, image_bytes;
};

/* A result without its content. The id, unless it is empty, is given for programs to read. */
json_t *result_new(bool is_error, const char *sandbox_id);
json_t *result_text_block(const char *text, size_t size);

/* Takes ACCEPTED, IMAGE and DATA. False for a frame that is malformed or out of order. */
bool result_write_frame(struct result_writer *writer, const struct frame *frame,
                        const char *sandbox_id);
/* Ends the result, after one more block of text unless note is NULL. */
void result_end(struct result_writer *writer, const char *note);
