#include "sandbox/size/size.h"

#include "common/clock.h"
#include "sandbox/size/cpu_mask.h"

#include <sys/sysinfo.h>

int size_from_limits(uint32_t memory_mb, uint32_t millicpus, struct size *out, struct error *err)
{
    struct cpu_mask allowed;
    struct sysinfo host;
    if (sched_getaffinity(0, sizeof allowed, allowed.sets) < 0 || sysinfo(&host) < 0)
        return error_errno(err, "measure the host's processors and memory");
    uint32_t cores = (uint32_t)CPU_COUNT_S(sizeof allowed, allowed.sets);
    millicpus = MIN(millicpus, cores * 1000);
    *out = (struct size){
        .memory_bytes = MIN(memory_mb, host.totalram * host.mem_unit / MIB) * MIB,
        .millicpus = millicpus,
        .cpu_count = (millicpus + 999) / 1000,
        .boot_time = (time_t)(clock_seconds(CLOCK_REALTIME) - clock_seconds(CLOCK_BOOTTIME)),
    };
    return 0;
}

bool size_cut_to_limits(struct size *size, uint32_t memory_mb, uint32_t millicpus)
{
    bool is_cut = memory_mb * MIB < size->memory_bytes || millicpus < size->millicpus;
    size->memory_bytes = MIN(size->memory_bytes, memory_mb * MIB);
    size->millicpus = MIN(size->millicpus, millicpus);
    size->cpu_count = (size->millicpus + 999) / 1000;
    return is_cut;
}

uint64_t size_total_ticks(const struct size *size)
{
    return (uint64_t)(clock_seconds(CLOCK_BOOTTIME) * (double)sysconf(_SC_CLK_TCK)) *
           size->cpu_count;
}
