/*
 * run_code and bash. Each is a cell, with the queue, limits, recovery and interruption of any
 * other.
 */
#pragma once

#include "sandbox/init/toolset/toolset_call.h"

toolset_fn toolset_run_code, toolset_run_bash;
