/* What a fork of hutchd does to become the template. Nothing of the server's survives it. */
#pragma once

#include "sandbox/image.h"
#include "sandbox/spec.h"

/* A failure is reported on control_fd. */
_Noreturn void template_exec(const struct image *image, const struct sandbox_limits *limits,
                             int control_fd, int output_fd);
