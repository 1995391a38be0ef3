/*
 * Does a build. Each step that is not cached runs in a hidden sandbox of the key's, on the layers
 * so far, and its disk becomes the next layer. A last sandbox tries the start and ready commands.
 */
#pragma once

#include "server/builds/recipe.h"

/* For a waiting build. On success the recipe is moved into it, and it ends as ready or as error. */
int runner_start(struct build *build, const struct key *key, struct recipe *recipe,
                 struct error *err);
/* Ends the build's sandbox, drops what it made, and leaves its status alone. Accepts NULL. */
void runner_cancel(struct runner *runner);
