/*
 * One line on stderr for each event, as text or JSON. Only printable ASCII is written, so no text
 * can forge a line or a field, and a log that nobody reads costs lines rather than stalling the
 * server. Never pass a secret. Only the loop's thread may log.
 */
#pragma once

#include "common/base.h"

#define LOG_NAME_BYTES (64 + 1)

enum log_level {
    LOG_LEVEL_DEBUG,
    LOG_LEVEL_INFO,
    LOG_LEVEL_WARNING,
    LOG_LEVEL_ERROR,
};

enum log_format {
    LOG_FORMAT_TEXT,
    LOG_FORMAT_JSON,
};

/* In the order of the enums, and then NULL. */
extern const char *const log_level_names[], *const log_format_names[];

/* Holds the number if text is NULL. One with empty text is left out. */
struct log_field {
    const char *name, *text;
    double number;
};

/* The request on whose behalf code runs. What is not empty goes into every line. */
struct log_context {
    char request[LOG_NAME_BYTES], client[LOG_NAME_BYTES];
    char key[LOG_NAME_BYTES]; /* its name */
    char sandbox[LOG_NAME_BYTES];
};

/* A field named "sandbox" takes the place of the context's. */
#define LOG_FIELDS(...) ((const struct log_field[]){ __VA_ARGS__, { 0 } })
#define LOG_TEXT(field_name, value) ((struct log_field){ .name = (field_name), .text = (value) })
#define LOG_NUMBER(field_name, value)                                                              \
    ((struct log_field){ .name = (field_name), .number = (double)(value) })

#define log_info(...) log_line(LOG_LEVEL_INFO, NULL, __VA_ARGS__)
#define log_warning(...) log_line(LOG_LEVEL_WARNING, NULL, __VA_ARGS__)
#define log_error(...) log_line(LOG_LEVEL_ERROR, NULL, __VA_ARGS__)
#define log_sandbox(level, id, ...)                                                                \
    log_line(level, LOG_FIELDS(LOG_TEXT("sandbox", id)), __VA_ARGS__)

PRINTF_LIKE(3)
void log_line(enum log_level level, const struct log_field *fields, const char *format, ...);
/* At the level info, though whatever level is set. False if the line was dropped. */
bool log_always(const struct log_field *fields, const char *message);

void log_set_level(enum log_level level);
void log_set_format(enum log_format format);
/* From now on a line of text starts with the time, unless the journal will add that. */
void log_show_times(void);
uint64_t log_dropped_count(void);

/* Work that goes on from a callback keeps a copy of the context, and enters it again there. */
struct log_context log_current_context(void);
/* Until the end of the scope. The context is copied, so its owner may be freed meanwhile. */
#define LOG_WITHIN(context) AUTO(log_leave) UNUSED struct log_context outer_ = log_enter(context)
struct log_context log_enter(const struct log_context *context);
void log_leave(const struct log_context *outer);

/* Bounds the lines of a kind that clients can cause at will. Zero-initialise it. */
struct log_throttle {
    int64_t second;
    unsigned count;
    uint64_t skipped;
};

/* As log_line, with one more field if lines were skipped before it. */
void log_throttled(struct log_throttle *throttle, enum log_level level,
                   const struct log_field *fields, const char *message);
