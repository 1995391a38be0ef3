/* hutchd doctor: tries the boundary from inside real sandboxes, and reports what it saw. */
#pragma once

#include "common/error.h"

/* arguments are those after "doctor", end with NULL and are rearranged. Returns the exit status. */
int doctor_main(char **arguments, int (*tidy_process)(struct error *err));
