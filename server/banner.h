/* What the operator sees once the server is ready: its address, the boundary, how to try it. */
#pragma once

#include "server/api/console/console.h"
#include "server/host/host.h"
#include "server/http/listener.h"

void banner_print(const struct options *options, const struct host *host,
                  const struct listener *listener, const struct console *console, const char *url);
