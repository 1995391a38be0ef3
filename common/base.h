/* The few macros that every module needs, and scope-bound cleanup. */
#pragma once

#include <errno.h>
#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define KIB ((size_t)1024)
#define MIB (1024 * KIB)

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define UNUSED __attribute__((unused))

#define AUTO(destructor) __attribute__((cleanup(destructor)))
#define AUTO_CLOSE AUTO(close_fd)
#define AUTO_FREE AUTO(free_pointer)
#define AUTO_JSON AUTO(json_decrefp)

#ifdef __SANITIZE_ADDRESS__
#define SANITIZED true
#else
#define SANITIZED false
#endif

/* Closes *fd unless it is negative, and marks it closed. Keeps errno. */
static inline void close_fd(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

static inline void free_pointer(void *address_of_pointer)
{
    free(*(void **)address_of_pointer);
}

static inline int take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

#define take_pointer(address)                                                                      \
    ({                                                                                             \
        __auto_type taken_ = *(address);                                                           \
        *(address) = NULL;                                                                         \
        taken_;                                                                                    \
    })

static inline bool streq(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

/* What follows the prefix, or NULL if text does not start with it. */
static inline const char *skip_prefix(const char *text, const char *prefix)
{
    size_t length = strlen(prefix);
    return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}
