/*
 * A question for a context's kernel, such as a completion, which is asked between two cells.
 *
 * Answering can run the user's code, so a kernel that is late is interrupted and then killed.
 */
#pragma once

#include "sandbox/init/cells/context.h"

struct inquiry {
    /* Gets an object with a "status", or else an error. It must not use the context. */
    void (*on_answer)(void *owner, json_t *answer, const struct error *err);
    void *owner;
    struct buffer question;
    struct context_visitor visitor;
    struct context *context; /* once it has been asked */
    ev_timer deadline;
    bool is_users; /* as opposed to kernel_info, which waits for a program to start */
    bool is_late;
};

/*
 * Set on_answer and owner first. The kind must take inquiries. on_answer is called once, perhaps
 * before this returns, and the inquiry may then be used again.
 */
void inquiry_start(struct inquiry *inquiry, struct context *context, const char *type,
                   json_t *content);
/* For the context: brings the deadline forward to now, unless the kernel is only starting. */
void inquiry_interrupt(struct inquiry *inquiry);
/* For the context: its kernel has answered. */
void inquiry_take_answer(struct inquiry *inquiry, const struct frame *frame);
/* For the context: its kernel never will. */
void inquiry_fail(struct inquiry *inquiry, const char *why);
