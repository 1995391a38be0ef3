#include "common/error.h"

#include <stdarg.h>
#include <stdio.h>

#define ERRNO_MAX 4095

static void append_list(struct error *err, const char *format, va_list arguments)
{
    size_t used = strlen(err->message);
    vsnprintf(err->message + used, sizeof err->message - used, format, arguments);
}

PRINTF_LIKE(2) static void append(struct error *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    append_list(err, format, arguments);
    va_end(arguments);
}

/* Joins "step: reason". A step may quote a long path, which must not push the reason out. */
static void append_reason(struct error *err, const char *reason)
{
    if (strlen(err->message) > sizeof err->message / 2) {
        err->message[sizeof err->message / 2] = '\0';
        append(err, "...");
    }
    append(err, ": %s", reason);
}

struct error *error_format(struct error *err, int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    err->code = code;
    vsnprintf(err->message, sizeof err->message, format, arguments);
    va_end(arguments);
    return err;
}

struct error *error_format_errno(struct error *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    err->code = errno;
    vsnprintf(err->message, sizeof err->message, format, arguments);
    va_end(arguments);
    append_reason(err, strerror(err->code));
    return err;
}

struct error *error_prefix(struct error *err, const char *format, ...)
{
    struct error inner = *err;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(err->message, sizeof err->message, format, arguments);
    va_end(arguments);
    append_reason(err, inner.message);
    return err;
}

struct error *error_suffix(struct error *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    append(err, ". ");
    append_list(err, format, arguments);
    va_end(arguments);
    return err;
}

size_t error_wire_size(const struct error *err)
{
    return offsetof(struct error, message) + strlen(err->message);
}

int error_from_wire(struct error *err, const void *payload, size_t size)
{
    if (size <= offsetof(struct error, message) || size >= sizeof *err)
        return error_set(err, EPROTO, "a malformed error report");
    *err = (struct error){ 0 };
    memcpy(err, payload, size);
    if (err->code <= 0 || err->code > ERRNO_MAX)
        err->code = EPROTO;
    return error_result(err);
}
