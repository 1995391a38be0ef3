/*
 * One or two sandboxes at a time, made by the server's own registry, with blocking calls to run
 * probes in it as cells. What a probe says is bounded and only ever compared or shown.
 */
#pragma once

#include "server/doctor/report.h"
#include "server/sandboxes/sandbox.h"

struct trial {
    /* The configuration, but for trial_start's changes. Its strings are borrowed. */
    struct registry_options options;
    struct template_list templates;
    struct ev_loop *loop;
    struct registry registry;
    char sandbox_id[SANDBOX_ID_BYTES]; /* where probes run */
    char other_id[SANDBOX_ID_BYTES];
};

struct trial_plan {
    struct sandbox_limits limits;
    uint32_t lifetime_seconds;
    json_t *network_rules; /* borrowed; may be NULL */
    json_t *volume_mounts; /* likewise */
    struct layer *layer;   /* likewise */
};

/* What came back from one cell. */
struct outcome {
    json_t *seen; /* the objects that the probe printed, merged; may be NULL */
    uint64_t stdout_bytes;
    char stderr_text[ROW_TEXT_BYTES]; /* its start */
    char error_name[64];              /* empty if the cell ran to its end */
    char error_text[ROW_TEXT_BYTES];
};

#define AUTO_OUTCOME AUTO(outcome_done)
void outcome_done(struct outcome *outcome);
/* A missing observation gives "nothing" or -1, which no check expects. */
const char *seen_text(const json_t *seen, const char *key);
int64_t seen_number(const json_t *seen, const char *key);
/* Puts a cell's error, if it had one, in the note of a row that differs. */
void outcome_explain(const struct outcome *outcome, struct row *row);

int trial_init(struct trial *trial, const struct host *host, const struct registry_options *options,
               const struct template_list *templates, struct error *err);
/* Accepts a zeroed trial. */
void trial_done(struct trial *trial);

/* The configured limits, but with time enough for any probe. */
struct trial_plan trial_plan_from(const struct sandbox_limits *limits, uint32_t lifetime_seconds);
/* Ends the last sandbox, and starts another. */
int trial_start(struct trial *trial, const struct trial_plan *plan, struct error *err);
/* Keeps the last one as the other. */
int trial_start_second(struct trial *trial, const struct trial_plan *plan, struct error *err);
/* From here on, probes run in the other. */
void trial_swap(struct trial *trial);
/* Waits until both have gone, and their memory with them. */
void trial_stop(struct trial *trial);
/* NULL once it has ended. */
struct sandbox *trial_sandbox(const struct trial *trial);
/* Calls a function of probes.py. Takes over arguments, an object. */
struct outcome trial_probe(struct trial *trial, const char *probe, json_t *arguments);
/* The same, in a program that the cell starts with sudo. */
struct outcome trial_probe_as_root(struct trial *trial, const char *probe, json_t *arguments);
/* Lets the registry work for a while. */
void trial_wait(struct trial *trial, double seconds);
