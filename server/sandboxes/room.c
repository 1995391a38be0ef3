#include "server/sandboxes/room.h"

#include "server/base/fairness.h"
#include "server/base/tally.h"
#include "server/sandboxes/disk_shortage.h"
#include "server/sandboxes/host_memory.h"
#include "server/sandboxes/memory_use.h"
#include "server/sandboxes/payment.h"
#include "server/sandboxes/shortage.h"

int room_check_quota(const struct registry *registry, const struct key *key,
                     const struct sandbox *resuming, struct error *err)
{
    if (key->max_sandboxes == 0)
        return 0;
    uint32_t owned = 0;
    const struct sandbox *sandbox;
    TAILQ_FOREACH (sandbox, &registry->sandboxes, link)
        owned += sandbox != resuming && !sandbox->is_utility &&
                 streq(sandbox->record.owner, key->hash) &&
                 (sandbox->record.state != SANDBOX_PAUSED || sandbox->change == CHANGE_STARTING);
    if (owned < key->max_sandboxes)
        return 0;
    tally_refusal(REFUSAL_KEY_QUOTA);
    return error_set(err, EAGAIN, "the API key '%s' is at its quota of %u sandboxes", key->name,
                     key->max_sandboxes);
}

static int check_share_of_places(const struct sandbox *newcomer, struct error *err)
{
    const struct registry *registry = newcomer->registry;
    struct fairness places = { .total = registry->options->max_sandboxes,
                               .tenant_count = registry->tenant_count };
    const struct sandbox *sandbox;
    TAILQ_FOREACH (sandbox, &registry->sandboxes, link) {
        bool counts = sandbox->holds_place && !sandbox_can_give_way(sandbox) &&
                      !sandbox_is_idle_utility(sandbox);
        places.used += counts;
        places.held += counts && streq(sandbox->record.owner, newcomer->record.owner);
    }
    if (places.used >= places.total || fairness_room(places) > 0)
        return 0;
    tally_refusal(REFUSAL_KEY_SHARE);
    return error_set(err, EAGAIN,
                     "the API key is at its share of the server's %ju sandboxes (--max-sandboxes): "
                     "it runs %ju, and the rest are kept for other keys",
                     (uintmax_t)places.total, (uintmax_t)places.held);
}

/* Paused sandboxes count for nothing, as they can give way. */
static struct fairness divide_memory(const struct sandbox *newcomer, uint64_t unused_bytes)
{
    struct registry *registry = newcomer->registry;
    struct fairness memory = { .total = unused_bytes, .tenant_count = registry->tenant_count };
    memory_use_survey(registry);
    const struct sandbox *sandbox;
    TAILQ_FOREACH (sandbox, &registry->sandboxes, link) {
        uint64_t bytes = sandbox->memory.charge.bytes;
        memory.total += bytes;
        memory.used += sandbox_can_give_way(sandbox) ? 0 : bytes;
        if (!sandbox_can_give_way(sandbox) && streq(sandbox->record.owner, newcomer->record.owner))
            memory.held += bytes;
    }
    return memory;
}

/* It was admitted once and is said to be running, so its return counts as growth does. */
static bool was_moved_to_disk(const struct sandbox *sandbox)
{
    return sandbox->record.state == SANDBOX_RUNNING && sandbox->wake_note;
}

static int check_share_of_memory(const struct sandbox *newcomer, struct error *err)
{
    const struct registry *registry = newcomer->registry;
    uint64_t floor_bytes = shortage_floor_bytes(registry);
    struct memory_level host;
    if (was_moved_to_disk(newcomer) || !host_memory_read(&registry->supply.host->cgroups, &host) ||
        host.available_bytes < floor_bytes)
        return 0;
    /* A survey is slow, and needless if the key would have room even if it held all that is used.
     */
    uint64_t unused_bytes = host.available_bytes - floor_bytes;
    uint64_t used_bytes = host.total_bytes - host.available_bytes;
    struct fairness memory = { .total = used_bytes + unused_bytes,
                               .used = used_bytes,
                               .held = used_bytes,
                               .tenant_count = registry->tenant_count };
    if (fairness_room(memory) > 0)
        return 0;
    memory = divide_memory(newcomer, unused_bytes);
    if (fairness_room(memory) > 0)
        return 0;
    tally_refusal(REFUSAL_KEY_SHARE);
    return error_set(err, EAGAIN,
                     "the API key is at its share of the server's memory: its sandboxes hold %ju "
                     "MB, with any files in memory, and the rest is kept for other keys",
                     (uintmax_t)(memory.held / MIB));
}

int room_check_share(const struct sandbox *sandbox, struct error *err)
{
    if (sandbox->registry->tenant_count <= 1)
        return 0;
    return check_share_of_places(sandbox, err) < 0 ? error_result(err)
                                                   : check_share_of_memory(sandbox, err);
}

/* An init that lies about its cells gains no more than a client that holds a request open. */
static bool is_at_rest(const struct sandbox *sandbox)
{
    return sandbox->change == CHANGE_NONE && sandbox->instance->stream_count == 0 &&
           sandbox->sampler.answer.detached_cells == 0;
}

/* Sandboxes grow after they are admitted, so another key may be sitting on this one's reserve. */
static bool claim_reserve(const struct sandbox *newcomer, uint64_t available_bytes)
{
    struct registry *registry = newcomer->registry;
    if (registry->tenant_count <= 1 || shortage_is_critical(registry, available_bytes))
        return false;
    struct fairness memory = divide_memory(newcomer, 0);
    uint64_t missing_bytes = shortage_floor_bytes(registry) - available_bytes;
    memory.total -= MIN(memory.total, missing_bytes);
    if (memory.total == 0 || memory.held >= fairness_reserved(memory))
        return false;
    struct sandbox *largest = memory_use_find_largest(registry, is_at_rest);
    if (largest && largest->memory.key_bytes > fairness_reserved(memory) &&
        !streq(largest->record.owner, newcomer->record.owner))
        payment_take_gently(largest);
    return true;
}

/* The longest paused that can give way, of this key or with NULL of any. Counts them too. */
static struct sandbox *find_longest_paused(const struct registry *registry, const char *owner,
                                           size_t *count)
{
    struct sandbox *sandbox, *longest = NULL;
    *count = 0;
    TAILQ_FOREACH (sandbox, &registry->sandboxes, link) {
        if (!sandbox_can_give_way(sandbox) || (owner && !streq(sandbox->record.owner, owner)))
            continue;
        ++*count;
        if (!longest || sandbox->record.ends_at < longest->record.ends_at)
            longest = sandbox;
    }
    return longest;
}

/* Another key's sandbox loses its processes only if that key has more of them paused in memory. */
static bool evict_longest_paused(const struct sandbox *newcomer)
{
    size_t their_count, own_count;
    struct sandbox *theirs = find_longest_paused(newcomer->registry, NULL, &their_count);
    if (!theirs)
        return false;
    find_longest_paused(newcomer->registry, theirs->record.owner, &their_count);
    struct sandbox *own =
        find_longest_paused(newcomer->registry, newcomer->record.owner, &own_count);
    sandbox_give_memory_back(own && own_count >= their_count ? own : theirs);
    return true;
}

static bool end_idle_utility(const struct sandbox *newcomer)
{
    struct sandbox *sandbox;
    TAILQ_FOREACH (sandbox, &newcomer->registry->sandboxes, link) {
        if (sandbox_is_idle_utility(sandbox)) {
            sandbox_free(sandbox);
            return true;
        }
    }
    return false;
}

int room_make(const struct sandbox *sandbox, struct error *err)
{
    struct registry *registry = sandbox->registry;
    const struct registry_options *options = registry->options;
    if (room_check_share(sandbox, err) < 0)
        return error_result(err);
    uint64_t available_bytes = host_memory_available_bytes(&registry->supply.host->cgroups);
    uint64_t floor_bytes = shortage_floor_bytes(registry);
    if (registry->places_held >= options->max_sandboxes || available_bytes < floor_bytes)
        while ((end_idle_utility(sandbox) || evict_longest_paused(sandbox)) &&
               registry->places_held >= options->max_sandboxes)
            continue;
    if (registry->places_held >= options->max_sandboxes) {
        tally_refusal(REFUSAL_MAX_SANDBOXES);
        return error_set(err, EAGAIN,
                         "the server is at its limit of %u sandboxes (--max-sandboxes)",
                         options->max_sandboxes);
    }
    if (available_bytes < floor_bytes && !was_moved_to_disk(sandbox) &&
        !claim_reserve(sandbox, available_bytes)) {
        tally_refusal(REFUSAL_HOST_MEMORY);
        return error_set(err, EAGAIN,
                         "the host is short of memory: %ju MB are available, and %ju MB are kept "
                         "free (--min-free-mb)",
                         (uintmax_t)(available_bytes / MIB), (uintmax_t)(floor_bytes / MIB));
    }
    return 0;
}

static unsigned percent_of(uint64_t part, uint64_t whole)
{
    return part >= whole ? 100 : (unsigned)((part * 100 + whole - 1) / whole);
}

unsigned room_free_percent(const struct registry *registry)
{
    const struct registry_options *options = registry->options;
    if (disk_shortage_is_on(registry))
        return 0;
    size_t yielding = 0;
    const struct sandbox *sandbox;
    TAILQ_FOREACH (sandbox, &registry->sandboxes, link)
        yielding += sandbox_can_give_way(sandbox);
    /* A successor may have a lower limit than the sandboxes that it took over. */
    size_t taken = MIN(registry->places_held - yielding, options->max_sandboxes);
    unsigned places = percent_of(options->max_sandboxes - taken, options->max_sandboxes);

    uint64_t available_mb = host_memory_available_bytes(&registry->supply.host->cgroups) / MIB;
    uint64_t floor_mb = shortage_floor_bytes(registry) / MIB;
    /* Only a create makes a paused sandbox give way, so creates must keep coming. */
    if (available_mb < floor_mb)
        return yielding > 0;
    uint64_t total_mb = MAX(registry->mb_available_at_start, available_mb);
    unsigned memory = percent_of(available_mb - floor_mb, total_mb - floor_mb);
    return MIN(places, MAX(memory, 1));
}
