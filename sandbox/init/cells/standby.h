/*
 * A parked fork of a kernel, which can take its place or become a branch of it.
 *
 * It comes from the user's process and is trusted no more than that: the worst that a forged one
 * can do is fail to resume.
 */
#pragma once

#include "sandbox/init/cells/kernel_process.h"

/*
 * Called once, from the loop or from standby_poll. err is NULL if the standby now exists. Its code
 * is EALREADY if the kernel found no need for one.
 */
typedef void standby_answer_fn(void *owner, const struct error *err);

struct standby {
    struct kernels *kernels;
    struct channel *channel; /* NULL once it is of no use */
    pid_t pid;               /* 0 until it has answered */
    uint32_t last_cell;      /* the execution count that its state includes */
    bool is_fork;            /* of the template, as its kernel is */
    ev_child exit_watcher;
    standby_answer_fn *on_answer;
    void *owner;
    LIST_ENTRY(standby) link;
};

/* Asks the kernel for a copy of itself as it is after the frames sent so far. */
int standby_request(struct kernel_process *kernel, uint32_t last_cell,
                    struct checkpoint_request wanted, standby_answer_fn *on_answer, void *owner,
                    struct standby **out, struct error *err);
/* For a save: the kernel then keeps the GIL until the other end of the pipe hold_fd is closed. */
int standby_request_and_hold(struct kernel_process *kernel, uint32_t last_cell, int hold_fd,
                             standby_answer_fn *on_answer, void *owner, struct standby **out,
                             struct error *err);
/* Asks a live standby for a copy of itself. */
int standby_request_copy(const struct standby *original, standby_answer_fn *on_answer, void *owner,
                         struct standby **out, struct error *err);
/* Takes in an answer that has been sent but not yet read. */
void standby_poll(struct standby *standby);
/* Kills the process, unless standby_resume has taken it. */
void standby_free(struct standby *standby);

bool standby_is_alive(const struct standby *standby);
/* Makes a live standby the process of a kernel that has none, and frees it. */
void standby_resume(struct standby *standby, struct kernel_process *kernel, enum resume_kind kind);
/* The one whose process this is, or NULL. */
const struct standby *standbys_find(const struct kernels *kernels, pid_t pid);
/* Whether any has been asked for and has yet to answer. */
bool standbys_are_awaited(const struct kernels *kernels);
