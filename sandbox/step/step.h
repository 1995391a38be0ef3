/*
 * hutch-step does one step of a template's build, inside the build's sandbox. It is static, and
 * needs nothing of the image but a shell for shell commands. A step that changes the template's
 * defaults prints them as JSON: "user", "cwd" or "envs", and "wrote" if it changed any file.
 */
#pragma once

#include "common/error.h"

#include <sys/types.h>

struct owner {
    uid_t uid;
    gid_t gid;
};

/* Each gets its arguments, NULL-terminated, and returns an exit status or a negative errno. */
typedef int step_fn(char **args, struct error *err);

step_fn step_shell, step_run, step_run_program; /* run.c */
step_fn step_copy;                              /* copy.c */
step_fn step_env, step_user, step_workdir;      /* defaults.c */
step_fn step_listens;                           /* listens.c */
