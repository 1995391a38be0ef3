/*
 * Our standard input, as a host tool behind a script's sys.stdin. Nothing is read until the script
 * asks, so a shell loop that feeds on the same input keeps it.
 */
#pragma once

#include "cli.h"

/* Whether it is redirected, and not known to be at its end. */
bool script_input_exists(void);

extern const hutch_tool script_input_tool;
