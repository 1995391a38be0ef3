/* Sums over a sandbox's processes, from counters in /proc that are quick to read at any size. */
#pragma once

#include "sandbox/init/init.h"

struct process_totals {
    uint64_t user_ticks, system_ticks; /* with those of the children that were waited for */
    uint64_t mapped_bytes; /* by all but init and the standbys, each counted by itself */
};

int process_totals_take(const struct init *init, struct process_totals *out, struct error *err);
