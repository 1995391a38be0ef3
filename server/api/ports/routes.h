/* Passes a request on to a server that runs in the sandbox, and its reply back. */
#pragma once

#include "server/api/router/router.h"

extern const struct route port_routes[];
