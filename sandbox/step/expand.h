/* Variables in a step's arguments, as a Dockerfile has them. */
#pragma once

#include "common/error.h"

/*
 * Replaces $NAME and ${NAME} from the environment, with Docker's operators (-, +, ?, #, % and /),
 * and \$ with $. Anything else stays as it is, such as a secret's placeholder. The caller frees the
 * result, which is NULL after an error.
 */
char *expand_variables(const char *text, struct error *err);
