/* What a fork of hutchd does to become the template. Nothing of the server's survives it. */
#pragma once

#include "sandbox/image.h"
#include "server/templates/settings.h"

/* A failure is reported on control_fd. */
_Noreturn void template_exec(const struct image *image, const struct template_settings *settings,
                             int control_fd, int output_fd);
