/* Variables in a step's arguments, as a Dockerfile has them. */
#pragma once

#include "common/error.h"

/*
 * Replaces $NAME, ${NAME}, ${NAME:-TEXT} and ${NAME:+TEXT} from the environment, and \$ with $.
 * Anything else stays as it is. The caller frees the result, which is NULL after an error.
 */
char *expand_variables(const char *text, struct error *err);
