/* What each type of step runs in its sandbox, and what its result does to the template. */
#pragma once

#include "server/builds/recipe.h"
#include "server/sandboxes/errand.h"
#include "server/templates/view.h"

#define STEP_UPLOAD_PATH "/tmp/.hutch-upload.tar"
#define STEP_RESULT_MAX_BYTES (64 * KIB)

/* In these, the recipe's layer and profile are as the earlier steps left them. */

/* Of all that the step's outcome depends on, short of the network and the clock. */
int step_digest(const struct recipe *recipe, const struct step *step,
                const struct template_view *base, char out[SECRET_HASH_BYTES], struct error *err);
void step_describe(const struct recipe *recipe, const struct step *step, char *out,
                   size_t capacity);
/* The account that takes a COPY's upload, and does the steps that are not the client's commands. */
const char *step_highest_user(const struct recipe *recipe);
struct errand_command step_make_command(const struct recipe *recipe, const struct step *step);
/* Whether its standard output is a result, rather than for the log. */
bool step_has_result(const struct step *step);
/* Checks that output, which is hostile. Gives an object with any "user", "cwd" and "envs". */
int step_read_result(const struct step *step, const struct buffer *output, json_t **out,
                     bool *needs_layer, struct error *err);
/* Replaces the profile with one that has the result. */
int step_apply_result(json_t **profile, const json_t *result, struct error *err);
