/*
 * Requests whose body libmicrohttpd is neither passing on nor waiting for.
 *
 * It parses a chunk's size line, or a trailer, only once the whole line is in its buffer. If the
 * line fills the buffer, 0.9.75 reads no more, tells nobody, and asks to be run again at once, for
 * ever. From outside that looks like a quiet client, so the socket has to tell them apart: one with
 * input that stays unread is closed, and one with none is suspended until it has some.
 */
#pragma once

#include <ev.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

struct stall;

struct stalls {
    struct ev_loop *loop;
    bool uses_tls;
    LIST_HEAD(, stall) watched;
    void (*on_stuck)(void *owner);
    void (*on_quiet)(void *owner); /* should suspend the connection */
    void (*on_input)(void *owner); /* for one that was quiet: should resume it */
};

struct stall {
    struct stalls *all;
    void *owner;
    ev_io socket; /* active while it is quiet */
    LIST_ENTRY(stall) link;
    enum {
        STALL_IGNORED,
        STALL_WATCHED,
        STALL_QUIET
    } state;
    unsigned idle_passes;
    /* Of the socket, when it was last measured. */
    uint64_t read_bytes;
    bool has_input;
    uint64_t first_read_bytes; /* at the first measurement since the last piece of the body */
};

void stall_init(struct stall *stall, struct stalls *all, int fd, void *owner);
/* libmicrohttpd is to read more of the body. Call it again after each piece. */
void stall_watch(struct stall *stall);
/* The body has ended, or we are holding it back. */
void stall_ignore(struct stall *stall);

/* Call after each MHD_run that asks for another at once. */
void stalls_check(struct stalls *all);
