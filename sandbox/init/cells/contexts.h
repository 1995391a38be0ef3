/* A sandbox's contexts. Each kind of kernel has a default one, named after it and made on first
 * use. */
#pragma once

#include "sandbox/init/cells/context.h"
#include "sandbox/init/core/job_stream.h"
#include "sandbox/init/core/memory_survey.h"
#include "sandbox/init/history/executions.h"

#define CONTEXTS_MAX 32

struct contexts {
    struct kernels kernels;
    struct notices *notices;
    TAILQ_HEAD(, context) all; /* in order of creation */
    size_t count;
    struct executions history;
    bool detaches;               /* a cell that does not say */
    double cell_timeout_seconds; /* for a cell that names none; 0 for the ceiling */
    size_t waiting_cell_bytes;   /* of the cells that are arriving or queued */
};

int contexts_init(struct contexts *contexts, struct init *init, const struct kernel_kinds *kinds,
                  struct error *err);
/* Takes their settings from a MESSAGE_CONFIGURE, once the sandbox's variables are known. */
void contexts_configure(struct contexts *contexts, const json_t *settings);

/* With a NULL id it gets a random one. */
int contexts_add(struct contexts *contexts, const char *id, const struct kernel_kind *kind,
                 const char *cwd, struct context **out, struct error *err);
void contexts_remove(struct contexts *contexts, struct context *context);
/* Puts a fresh context of the same id and folder in its place. */
int contexts_restart(struct contexts *contexts, struct context *context, struct error *err);

int contexts_find(const struct contexts *contexts, const char *id, struct context **out,
                  struct error *err);
int contexts_find_default(struct contexts *contexts, const struct kernel_kind *kind,
                          struct context **out, struct error *err);
/* Adds the default contexts that are listed from the start. */
int contexts_add_listed(struct contexts *contexts, struct error *err);
/* Reads the optional field "language". */
int contexts_read_kind(struct contexts *contexts, const json_t *request,
                       const struct kernel_kind **out, struct error *err);

/* To the stderr of every running cell, as there is no telling whose doing it was. */
void contexts_tell_running(const struct contexts *contexts, const char *line);
/* Has the idle kernels give back the pages that they have copied ahead. */
void contexts_rest(const struct contexts *contexts);
bool contexts_are_running(const struct contexts *contexts);
/* Running or queued. */
bool contexts_have_cells(const struct contexts *contexts);
struct process_role contexts_role_of(const struct contexts *contexts, pid_t pid);
/* As the memory watch tells of one. */
void contexts_report_memory_kill(const struct contexts *contexts, pid_t victim);
