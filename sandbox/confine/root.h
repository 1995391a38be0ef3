/* A sandbox's root: its disk or a tmpfs, and the mounts on that. */
#pragma once

#include "sandbox/confine/spec.h"
#include "sandbox/size/size_files.h"

/* Assembles it from the template's view, and enters it. Waits for the keeper if there is a disk. */
/* Gives in trust_fd the writable side of SANDBOX_TRUST_DIR. */
int root_build(const struct sandbox_spec *spec, struct size_files *size_files, int *trust_fd,
               struct error *err);
