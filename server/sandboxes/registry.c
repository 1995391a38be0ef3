#include "server/sandboxes/registry.h"

#include "server/base/tally.h"

void registry_remember_ending(struct registry *registry, const char id[SANDBOX_ID_BYTES])
{
    memcpy(registry->ended_ids[registry->ended_count++ % REGISTRY_ENDINGS_MAX], id,
           SANDBOX_ID_BYTES);
}

int registry_explain_absence(const struct registry *registry, const char *id, struct error *err)
{
    for (size_t i = 0; i < MIN(registry->ended_count, REGISTRY_ENDINGS_MAX); i++)
        if (streq(registry->ended_ids[i], id))
            return error_advise(err, "It was ended because " MEMORY_SHORTAGE_CAUSE);
    return error_result(err);
}

int registry_check_timeout(const struct registry *registry, uint32_t seconds, struct error *err)
{
    uint32_t ceiling = registry->options->max_lifetime_seconds;
    if (seconds == 0)
        return error_set(err, EINVAL, "timeout must be above 0");
    if (seconds > ceiling)
        return error_set(err, EINVAL,
                         "timeout is over this server's limit of %u s (--max-lifetime-seconds)",
                         ceiling);
    return 0;
}

int registry_check_serving(const struct registry *registry, struct error *err)
{
    if (!registry->is_retired)
        return 0;
    return error_set(err, ESHUTDOWN,
                     "the server was replaced before it came to this request. Send it again");
}

int registry_check_open(const struct registry *registry, struct error *err)
{
    if (!registry->is_draining)
        return registry_check_serving(registry, err);
    tally_refusal(REFUSAL_DRAINING);
    return error_set(err, ESHUTDOWN, REGISTRY_DRAINING_MESSAGE);
}
