/* The host's memory, as readiness sees it. The end-to-end tests cannot choose how much is free. */
#include "server/sandboxes/host_memory.h"
#include "server/sandboxes/room.h"
#include "tests/unit/support.h"

static const struct {
    double available_share; /* of what there was at the start */
    size_t places_held;
    unsigned least, most; /* other processes take and free memory meanwhile */
} cases[] = {
    { 0.25, 0, 20, 30 }, { 0.25, 90, 10, 10 }, { 2, 0, 100, 100 },
    { 1e-6, 0, 1, 1 },   { 1, 100, 0, 0 },     { 1, 101, 0, 0 },
};

TEST_TABLE(the_scarcer_of_memory_and_places_decides, cases)
{
    static struct host host;
    static struct registry_options options = { .max_sandboxes = 100 };
    double available_mb = (double)host_memory_available_bytes(&host.cgroups) / MIB;
    struct registry registry = {
        .options = &options,
        .supply.host = &host,
        .places_held = cases[row].places_held,
        .mb_available_at_start = (uint64_t)(available_mb / cases[row].available_share),
    };
    TAILQ_INIT(&registry.sandboxes);
    unsigned percent = room_free_percent(&registry);
    ck_assert_uint_ge(percent, cases[row].least);
    ck_assert_uint_le(percent, cases[row].most);
}
