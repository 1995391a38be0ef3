#include "server/sandboxes/meter.h"

#include "common/clock.h"
#include "common/json.h"

/* A cgroup lags by a scheduler's tick, so a reading may bring more than its span could hold. */
#define CPU_SLACK_SECONDS 0.1

static const struct cgroup_tree *cgroups_of(const struct meter *meter)
{
    return &meter->instance->supply->host->cgroups;
}

static double most_cpu_seconds(const struct meter *meter)
{
    static long processor_count;
    if (processor_count == 0)
        processor_count = MAX(sysconf(_SC_NPROCESSORS_CONF), 1);
    return (monotonic_seconds() - meter->cpu_read_at + CPU_SLACK_SECONDS) * (double)processor_count;
}

void meter_start(struct meter *meter, const struct instance *instance)
{
    *meter = (struct meter){ .key = meter->key, .instance = instance };
    meter->counted_at = meter->cpu_read_at = monotonic_seconds();
    cgroup_read_cpu_us(cgroups_of(meter), instance->serial, &meter->cpu_us, &(struct error){ 0 });
}

static void count_time(struct meter *meter, uint64_t memory_bytes)
{
    struct usage_totals *totals = &meter->key->totals;
    double now = monotonic_seconds();
    double seconds = meter->is_running ? now - meter->counted_at : 0;
    totals->sandbox_seconds += seconds;
    totals->memory_byte_seconds +=
        seconds * ((double)(meter->memory_bytes ?: memory_bytes) + (double)memory_bytes) / 2;
    meter->counted_at = now;
    meter->memory_bytes = memory_bytes;
}

void meter_note(struct meter *meter, const struct cgroup_usage *usage)
{
    if (!meter->instance)
        return;
    double seconds = (double)(usage->cpu_us - MIN(meter->cpu_us, usage->cpu_us)) / 1e6;
    meter->key->totals.cpu_seconds += MIN(seconds, most_cpu_seconds(meter));
    meter->cpu_us = MAX(meter->cpu_us, usage->cpu_us);
    meter->cpu_read_at = monotonic_seconds();
    count_time(meter, usage->memory_bytes);
}

void meter_note_unchanged(struct meter *meter)
{
    if (meter->instance)
        count_time(meter, meter->memory_bytes);
}

void meter_read(struct meter *meter)
{
    struct cgroup_usage usage;
    struct error ignored;
    if (!meter->instance)
        return;
    /* The first is far cheaper, and memory does not change while no process runs. */
    if (cgroup_read_cpu_us(cgroups_of(meter), meter->instance->serial, &usage.cpu_us, &ignored) ==
            0 &&
        (usage.cpu_us != meter->cpu_us || meter->memory_bytes == 0) &&
        cgroup_read_usage(cgroups_of(meter), meter->instance->serial, &usage, &ignored) == 0)
        meter_note(meter, &usage);
    else
        count_time(meter, meter->memory_bytes);
}

void meter_stop(struct meter *meter)
{
    meter_read(meter);
    meter->instance = NULL;
}

void meter_set_running(struct meter *meter, bool is_running)
{
    if (!meter->instance || is_running == meter->is_running)
        return;
    if (meter->is_running)
        meter_read(meter);
    else
        meter->counted_at = monotonic_seconds();
    meter->is_running = is_running;
}

json_t *meter_export(const struct meter *meter)
{
    return json_pack("{sf sf sI sI}", "countedAt", meter->counted_at, "cpuReadAt",
                     meter->cpu_read_at, "cpuUs", (json_int_t)meter->cpu_us, "memoryBytes",
                     (json_int_t)meter->memory_bytes);
}

void meter_restore(struct meter *meter, const json_t *reading)
{
    if (!json_is_object(reading))
        return;
    meter->counted_at = json_number_value(json_get(reading, "countedAt"));
    meter->cpu_read_at = json_number_value(json_get(reading, "cpuReadAt"));
    meter->cpu_us = (uint64_t)json_integer_value(json_get(reading, "cpuUs"));
    meter->memory_bytes = (uint64_t)json_integer_value(json_get(reading, "memoryBytes"));
}
