/* The command line, checked against the tables. */
#pragma once

#include "cli.h"

/* Zero the invocation first. It keeps its command after a failure, if that much was understood. */
int arguments_parse(struct invocation *invocation, char **argv, hutch_error *err);
void arguments_done(struct invocation *invocation);

/* Each failure suggests a name. word is "--name", "--name=value" or "-n". */
int arguments_find_command(const char *name, const struct command **out, hutch_error *err);
int arguments_find_action(const struct command *command, const char *name,
                          const struct command **out, hutch_error *err);
int arguments_find_option(const struct command *command, const char *word, hutch_error *err);

/* Seconds, above 0, from "90", "90s", "10m", "2h" or "1d". */
int arguments_parse_duration(const char *text, uint64_t *out, hutch_error *err);
