/*
 * Taking over the sandboxes that an earlier server left running.
 *
 * The store and a sandbox's live record may disagree, if that server died in a change. Such a
 * change was never answered, so the sandbox counts as paused only if both say so.
 */
#pragma once

#include "server/sandboxes/holdings.h"
#include "server/sandboxes/sandbox.h"

struct adoption {
    struct registry *registry;
    struct holding *holdings;
    size_t count;
    json_t *live_records; /* by the sandbox's id */
};

/*
 * Reads the live records, and changes nothing. With is_strict, it fails if a sandbox could not be
 * kept. supervision may be NULL. Call adoption_done after a failure too.
 */
int adoption_init(struct adoption *adoption, struct registry *registry,
                  struct supervision *supervision, bool is_strict, struct error *err);
void adoption_done(struct adoption *adoption);

/* Brings the store's rows up to date and adds those that it lacks, in the order of their starts. */
int adoption_merge_rows(const struct adoption *adoption, json_t *rows, struct error *err);
bool adoption_has(const struct adoption *adoption, const json_t *row);
/* For one of those rows. */
int adoption_take(struct adoption *adoption, json_t *row, struct error *err);
/* Ends the instances that no sandbox has taken, and removes what those that died have left. */
void adoption_finish(struct adoption *adoption);
