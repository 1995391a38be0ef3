#include "server/sandboxes/room.h"

#include "server/fairness.h"
#include "server/sandboxes/host_memory.h"
#include "server/tally.h"

int room_check_quota(const struct registry *registry, const struct key *key,
                     const struct sandbox *resuming, struct error *err)
{
    if (key->max_sandboxes == 0)
        return 0;
    uint32_t owned = 0;
    const struct sandbox *sandbox;
    TAILQ_FOREACH (sandbox, &registry->sandboxes, link)
        owned += sandbox != resuming && streq(sandbox->owner, key->hash) &&
                 (sandbox->state != SANDBOX_PAUSED || sandbox->change == CHANGE_STARTING);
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
        bool counts = sandbox->holds_place && !sandbox_can_give_way(sandbox);
        places.used += counts;
        places.held += counts && streq(sandbox->owner, newcomer->owner);
    }
    if (places.used >= places.total || fairness_room(places) > 0)
        return 0;
    tally_refusal(REFUSAL_KEY_SHARE);
    return error_set(err, EAGAIN,
                     "the API key is at its share of the server's %ju sandboxes (--max-sandboxes): "
                     "it runs %ju, and the rest are kept for other keys",
                     (uintmax_t)places.total, (uintmax_t)places.held);
}

int room_check_share(const struct sandbox *sandbox, struct error *err)
{
    return sandbox->registry->tenant_count > 1 ? check_share_of_places(sandbox, err) : 0;
}

static void evict_longest_paused(struct registry *registry)
{
    struct sandbox *sandbox, *longest = NULL;
    TAILQ_FOREACH (sandbox, &registry->sandboxes, link)
        if (sandbox_can_give_way(sandbox) && (!longest || sandbox->ends_at < longest->ends_at))
            longest = sandbox;
    if (longest)
        sandbox_give_memory_back(longest);
}

int room_make(const struct sandbox *sandbox, struct error *err)
{
    struct registry *registry = sandbox->registry;
    const struct options *options = registry->options;
    if (room_check_share(sandbox, err) < 0)
        return error_result(err);
    uint64_t available_mb = host_memory_available_bytes(&registry->supply.host->cgroups) / MIB;
    if (registry->places_held >= options->max_sandboxes || available_mb < options->min_free_mb)
        evict_longest_paused(registry);
    if (registry->places_held >= options->max_sandboxes) {
        tally_refusal(REFUSAL_MAX_SANDBOXES);
        return error_set(err, EAGAIN,
                         "the server is at its limit of %u sandboxes (--max-sandboxes)",
                         options->max_sandboxes);
    }
    if (available_mb < options->min_free_mb) {
        tally_refusal(REFUSAL_HOST_MEMORY);
        return error_set(err, EAGAIN,
                         "the host is short of memory: %ju MB are available, and %u MB are kept "
                         "free (--min-free-mb)",
                         (uintmax_t)available_mb, options->min_free_mb);
    }
    return 0;
}
