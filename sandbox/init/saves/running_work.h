/* Names the work that is under way at the instant of a save, of which the archive has nothing. */
#pragma once

#include "sandbox/init/cells/context.h"

/* Commands, processes that outlived their parents, and uploads. */
void running_work_note_sandbox(const struct init *init, json_t *notes);
/* For a kernel of which no copy can say what its file objects hold now. */
void running_work_note_open_files(const struct context *context, json_t *notes);
