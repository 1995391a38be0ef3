/*
 * Charges one sandbox's time, CPU and memory to its key, from when it takes an instance until it
 * drops that. What the instance did in the pool is left out.
 *
 * The figures are the cgroup's, and reading them wakes nothing. Only without a cgroup are they
 * init's, which are then held to what is possible.
 */
#pragma once

#include "server/sandboxes/instance.h"
#include "server/store/usage.h"

struct meter {
    struct key_usage *key;
    const struct instance *instance; /* NULL while there is nothing to count */
    bool is_running;                 /* time and memory count only then */
    double counted_at, cpu_read_at;  /* monotonic */
    uint64_t cpu_us;                 /* the instance's total at the last reading */
    uint64_t memory_bytes;           /* likewise; 0 before the first */
};

void meter_start(struct meter *meter, const struct instance *instance);
/* Takes a last reading. These three do nothing unless it was started. */
void meter_stop(struct meter *meter);
void meter_set_running(struct meter *meter, bool is_running);
/* Brings the key's totals up to now. */
void meter_read(struct meter *meter);
/* The same, with figures that the caller has just read. */
void meter_note(struct meter *meter, const struct cgroup_usage *usage);
/* For when nothing has run since the last reading, so that later growth is not spread back. */
void meter_note_unchanged(struct meter *meter);

/* Its last reading, from which a successor goes on. NULL if out of memory. */
json_t *meter_export(const struct meter *meter);
void meter_restore(struct meter *meter, const json_t *reading);
