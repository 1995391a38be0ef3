/* The template process as hutchd sees it: started in the view, asked for sandboxes, restarted. */
#pragma once

#include "server/templates/view.h"

#include <ev.h>
#include <sys/queue.h>

struct template_process;

struct template_ops {
    void (*on_ready)(void *owner);
    /* It died or never came up. Another attempt follows by itself. */
    void (*on_down)(void *owner, const struct error *err);
};

struct spawn_request {
    /* Called exactly once, from the loop: with init's pid, or with 0 and an error. */
    void (*on_answer)(void *owner, pid_t pid, const struct error *err);
    void *owner;
    TAILQ_ENTRY(spawn_request) link;
};

/* It starts once the loop runs, or if displaced once it is needed. NULL if out of memory. */
struct template_process *template_new(struct ev_loop *loop, const struct template_view *view,
                                      const struct template_settings *settings,
                                      const struct template_ops *ops, void *owner);
/* Requests that are still open get their error. */
void template_free(struct template_process *tpl);

/* If it is down, the next attempt comes now: somebody is waiting. */
void template_hurry(struct template_process *tpl);
bool template_is_ready(const struct template_process *tpl);
const struct template_view *template_get_view(const struct template_process *tpl);
/* The caller keeps its descriptors. */
int template_spawn(struct template_process *tpl, const struct sandbox_spec *spec, const int *fds,
                   size_t fd_count, struct spawn_request *request, struct error *err);
