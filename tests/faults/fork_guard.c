/*
 * Ends a fork of hutchd that allocates before its exec while hutchd has threads. With an allocator
 * that has no fork handlers, such a child hangs, but only now and then.
 */
#include "common/base.h"

#include <pthread.h>
#include <sys/single_threaded.h>

/* The sanitizer's allocator cannot be wrapped like this. */
#if !SANITIZED
void *libc_malloc(size_t size) __asm__("__libc_malloc");
void *libc_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *libc_realloc(void *memory, size_t size) __asm__("__libc_realloc");
void libc_free(void *memory) __asm__("__libc_free");

static bool had_threads, may_not_allocate;

static void check(void)
{
    if (may_not_allocate)
        abort();
}

/* Visible, so that the C library's own calls come here too. */
#pragma GCC visibility push(default)
void *malloc(size_t size)
{
    check();
    return libc_malloc(size);
}

void *calloc(size_t nmemb, size_t size)
{
    check();
    return libc_calloc(nmemb, size);
}

void *realloc(void *ptr, size_t size)
{
    check();
    return libc_realloc(ptr, size);
}

void free(void *ptr)
{
    if (ptr)
        check();
    libc_free(ptr);
}
#pragma GCC visibility pop

static void before_fork(void)
{
    had_threads = !__libc_single_threaded;
}

static void in_child(void)
{
    may_not_allocate = had_threads;
}

__attribute__((constructor)) static void begin(void)
{
    pthread_atfork(before_fork, NULL, in_child);
}
#endif
