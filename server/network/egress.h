/* The egress process as hutchd sees it: started, handed sandboxes, and restarted if it dies. */
#pragma once

#include "common/error.h"

#include <ev.h>
#include <sys/queue.h>

struct egress_process;

struct egress_ticket {
    /* Sends one ATTACH packet. Returns -EAGAIN to be called again. */
    int (*send)(void *owner, int control_fd);
    void *owner;
    struct egress_process *queued_at; /* NULL unless it is waiting */
    TAILQ_ENTRY(egress_ticket) link;
};

/* Blocks until it has confined itself. The arguments are borrowed; the texts may be NULL. */
int egress_new(struct ev_loop *loop, int program_fd, const char *dns_servers,
               const char *authorities, struct egress_process **out, struct error *err);
void egress_free(struct egress_process *egress);

/* A pidfd, or -1. */
int egress_open_process(const struct egress_process *egress);
/* It takes no new connections, and exits once the open ones have ended. */
void egress_retire(struct egress_process *egress);
bool egress_is_running(const struct egress_process *egress);

/* The ticket's turn comes from the loop, once the process is up and has room. */
void egress_queue(struct egress_process *egress, struct egress_ticket *ticket);
void egress_unqueue(struct egress_ticket *ticket);
