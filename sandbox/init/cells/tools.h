/* The tools that a cell's request declares. See docs/agents.md. */
#pragma once

#include "common/error.h"

#define TOOL_NAME_MAX_BYTES 64
#define TOOL_DEFAULT_TIMEOUT_SECONDS 300.0

int tools_check(const json_t *tools, struct error *err);
/* Of checked tools, or of NULL. A sandbox tool is not found. */
const json_t *tools_find_on_host(const json_t *tools, const char *name);
double tool_timeout_seconds(const json_t *tool);
