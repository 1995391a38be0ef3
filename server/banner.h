/* What the operator sees once the server is ready: its address, the boundary, how to try it. */
#pragma once

#include "server/host.h"

void banner_print(const struct options *options, const struct host *host, const char *url);
