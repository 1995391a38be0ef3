/* A frozen process keeps its locks, for which other sandboxes that share a volume would wait. */
#pragma once

#include "sandbox/init/core/memory_survey.h"

/* Adds a note if any process of the user's has a lock on a volume, and says whether one has. */
bool volume_locks_note(const struct process_roles *roles, json_t *notes);
