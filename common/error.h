/*
 * The one error type. A failing function fills the caller's struct error and returns the
 * negative errno; whoever sits at a boundary logs it or maps it to HTTP, once.
 */
#pragma once

#include "common/base.h"

#define ERROR_MESSAGE_MAX_BYTES 1024

struct error {
    int code; /* a positive errno */
    char message[ERROR_MESSAGE_MAX_BYTES];
};

/* The message is the whole explanation. */
#define error_set(err, code, ...) error_result(error_format(err, code, __VA_ARGS__))
/* The message names a step; errno supplies the code and the reason. */
#define error_errno(err, ...) error_result(error_format_errno(err, __VA_ARGS__))
/* Puts "context: " before an error on its way up. */
#define error_wrap(err, ...) error_result(error_prefix(err, __VA_ARGS__))
/* Adds a sentence, such as a remedy, after it. */
#define error_advise(err, ...) error_result(error_suffix(err, __VA_ARGS__))

PRINTF_LIKE(3) struct error *error_format(struct error *err, int code, const char *format, ...);
PRINTF_LIKE(2) struct error *error_format_errno(struct error *err, const char *format, ...);
PRINTF_LIKE(2) struct error *error_prefix(struct error *err, const char *format, ...);
PRINTF_LIKE(2) struct error *error_suffix(struct error *err, const char *format, ...);

/* Inline, so that compilers and analysers can see that the result is negative. */
static inline int error_result(const struct error *err)
{
    int result = -err->code;
    return result < 0 ? result : -EIO;
}

/* An error as it crosses a socket: the code, then the message without its NUL. */
size_t error_wire_size(const struct error *err);
/* Accepts any bytes, since the peer may be hostile. Returns the negative code. */
int error_from_wire(struct error *err, const void *payload, size_t size);
