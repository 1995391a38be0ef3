/*
 * Pid 1 of a sandbox. It serves hutchd's requests from inside the boundary, so that no host
 * process ever follows a sandbox's path, and it starts and watches the kernels.
 *
 * It trusts hutchd and not its children. When its control socket closes it exits, and Linux ends
 * every other process of the sandbox with it.
 */
#pragma once

#include "common/kernel_kind.h"
#include "sandbox/confine/spec.h"
#include "sandbox/size/size_files.h"

/* Returns when hutchd has gone, or with an error if the sandbox cannot start. */
int init_main(const struct sandbox_spec *spec, struct size_files *size_files, int trust_fd,
              const struct kernel_kinds *kinds, struct error *err);
