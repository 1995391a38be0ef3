/* Jupyter's kernel API. A kernel is a sandbox, and its key is Jupyter's token. */
#pragma once

#include "server/api/router/router.h"

extern const struct route jupyter_routes[];
