/* How a fork of hutchd becomes the template. Nothing of the server's survives in it. */
#pragma once

#include "sandbox/confine/view.h"
#include "server/config/template_settings.h"

/* Returns the child's pid. A failure after the fork is reported on control_fd. */
pid_t template_exec(const struct view *view, const struct template_settings *settings,
                    int control_fd, int output_fd, struct error *err);

/* For a sandbox with fewer processors than its template. Returns 0 or -1. */
int template_exec_add_thread_counts(json_t *envs, uint32_t cpu_count);
