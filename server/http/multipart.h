/*
 * A streaming parser of multipart/form-data. libmicrohttpd's cannot tell where a part starts or
 * ends, and reports success for some bodies that it did not understand.
 *
 * Input is hostile. Memory stays within one piece of input and one part's headers.
 */
#pragma once

#include "common/buffer.h"
#include "common/error.h"

#define MULTIPART_BOUNDARY_MAX_BYTES 70

/* An error from a callback stops the parse and is passed on. */
struct multipart_ops {
    /* filename is NULL if the part has none. */
    int (*on_part)(void *owner, const char *name, const char *filename, struct error *err);
    void (*on_data)(void *owner, const char *data, size_t size);
    /* Only once the boundary after the part has been seen whole. */
    void (*on_part_end)(void *owner);
};

enum multipart_state {
    MULTIPART_PREAMBLE,
    MULTIPART_HEADERS,
    MULTIPART_BODY,
    MULTIPART_EPILOGUE,
};

struct multipart {
    const struct multipart_ops *ops;
    void *owner;
    enum multipart_state state;
    char delimiter[sizeof "\r\n--" + MULTIPART_BOUNDARY_MAX_BYTES];
    struct buffer held;
};

int multipart_init(struct multipart *parser, const char *content_type,
                   const struct multipart_ops *ops, void *owner, struct error *err);
void multipart_done(struct multipart *parser);

int multipart_feed(struct multipart *parser, const char *data, size_t size, struct error *err);
/* Fails unless the closing boundary was seen. */
int multipart_finish(const struct multipart *parser, struct error *err);
