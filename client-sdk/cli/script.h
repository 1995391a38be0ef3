/* A script gets what its interpreter would give it: a file, arguments, input and an orderly end. */
#pragma once

#include "program.h"
#include "runner.h"

/* Uploads the script's file, and replaces its cell with one that runs it. Leaves a notebook be. */
int script_prepare(struct program *program, struct runner *runner, hutch_error *err);

/* Gives our standard input to a script that reads sys.stdin. */
extern const hutch_tool script_input_tool;
