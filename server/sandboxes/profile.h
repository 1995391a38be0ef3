/*
 * What a key's template sets for its sandboxes, beside their files. It is a JSON object that never
 * changes once made, and that each sandbox and snapshot keeps, so they outlive the template. NULL
 * is an empty one. Every member is optional:
 *
 *   id, name            the template's
 *   user, cwd           the defaults of commands and file calls
 *   envs                variables, over the operator's and under the creator's
 *   start, ready        shell commands: see startup.h
 *   awaits              what the build saw the start command do: "port", "exit" or "nothing"
 *   cpuCount, memoryMB  the size, where it is below that of the operator's template
 */
#pragma once

#include "common/json.h"
#include "sandbox/confine/spec.h"

/* NULL if it is not set. */
static inline const char *profile_text(const json_t *profile, const char *name)
{
    return json_plain_text(json_get(profile, name));
}

/* The operator's limits may have fallen since the build, and they win. */
static inline struct sandbox_limits profile_limits(const json_t *profile,
                                                   struct sandbox_limits limits)
{
    json_int_t memory_mb = json_integer_value(json_get(profile, "memoryMB"));
    json_int_t cpu_count = json_integer_value(json_get(profile, "cpuCount"));
    if (memory_mb > 0 && memory_mb < limits.memory_mb)
        limits.memory_mb = (uint32_t)memory_mb;
    if (cpu_count > 0 && cpu_count < (limits.millicpus + 999) / 1000)
        limits.millicpus = (uint32_t)cpu_count * 1000;
    return limits;
}
