/*
 * A kernel (common/kernel_kind.h) as init sees it: a process group, a socket, and the two pipes
 * that are its standard output and error. The pipes are drained here, outside the interpreter, so
 * that output from C code and child processes arrives and never blocks on the GIL. They outlive
 * restarts.
 */
#pragma once

#include "common/channel.h"
#include "common/kernel_kind.h"
#include "common/protocol.h"
#include "sandbox/init/core/child.h"
#include "sandbox/init/core/init.h"

/* What all of a sandbox's kernels share. */
struct kernels {
    struct init *init;
    const struct kernel_kinds *kinds;
    struct adapted_kind *adapted_kinds; /* see languages.c */
    bool has_recovery;
    LIST_HEAD(, standby) standbys;
};

struct kernel_process_ops {
    /* Returns false for a frame that is out of order, which ends the process. */
    bool (*on_frame)(void *owner, const struct frame *frame);
    void (*on_text)(void *owner, enum text_stream stream, const char *data, size_t size);
    /* After its last frames and text. */
    void (*on_exit)(void *owner, int wait_status);
};

struct kernel_process {
    struct init *init;
    struct kernels *kernels;
    const struct kernel_process_ops *ops;
    void *owner;
    pid_t pid;               /* 0 while there is none */
    struct channel *channel; /* NULL once it is lost */
    bool is_fork;            /* of the template, whose memory it then shares */
    bool broke_protocol, is_paused;
    ev_child exit_watcher;
    ev_timer exit_deadline; /* runs once the socket has closed */
    ev_io readers[TEXT_STREAM_COUNT];
    ev_timer text_rest; /* the pipes are not watched while it runs */
    int writer_fds[TEXT_STREAM_COUNT];
};

void kernel_process_init(struct kernel_process *process, struct kernels *kernels,
                         const struct kernel_process_ops *ops, void *owner);
/* The pipes for its text are opened when first needed, and outlast each process. */
int kernel_process_open_pipes(struct kernel_process *process, struct error *err);
/* Kills the process, and calls nothing back. */
void kernel_process_done(struct kernel_process *process);
int kernel_process_start(struct kernel_process *process, const struct kernel_kind *kind,
                         struct error *err);
/* Takes over a child of init, and the channel to it, in place of starting one. */
void kernel_process_adopt(struct kernel_process *process, pid_t pid, struct channel *channel);
/* It can take no more cells, and on_exit is still to come. */
bool kernel_process_is_dying(const struct kernel_process *process);

void kernel_process_send(struct kernel_process *process, uint32_t type, const void *payload,
                         size_t size);
/* Whether much that was sent to it is still waiting here. */
bool kernel_process_is_congested(const struct kernel_process *process);
/* To its whole process group, as a terminal would. */
void kernel_process_signal(const struct kernel_process *process, int signal_number);
/* While paused nothing is read, so a process with more to say waits. */
void kernel_process_set_paused(struct kernel_process *process, bool paused);
/* Delivers the text that is in the pipes now. */
void kernel_process_drain_text(struct kernel_process *process);
