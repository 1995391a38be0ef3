/*
 * Stops every process of the user's, and lets them go on again.
 *
 * With a cgroup freezer they are moved into a group that is always frozen, which no program can
 * tell from being descheduled. Without one they get SIGSTOP, parents first, and SIGCONT, children
 * first, so that no parent ever finds a child stopped. Standbys and archivers are left alone.
 */
#pragma once

#include "sandbox/init/init.h"

struct freezer;

/* Blocks until none runs or is in the middle of a write. After a failure they all go on. */
int freezer_freeze(const struct init *init, struct freezer **out, struct error *err);
/* Frees it. Accepts NULL. */
void freezer_thaw(struct freezer *freezer);
