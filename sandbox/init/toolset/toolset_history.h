/* The tools that list, await and interrupt the cells of the history. */
#pragma once

#include "sandbox/init/toolset/toolset_call.h"

toolset_fn toolset_get_execution, toolset_list_executions, toolset_interrupt_execution;
