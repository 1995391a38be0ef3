#include "server/sandboxes/census.h"

#include "server/sandboxes/sandbox.h"

struct census census_take(const struct registry *registry, const char *owner)
{
    struct census census = { 0 };
    const struct sandbox *sandbox;
    TAILQ_FOREACH (sandbox, &registry->sandboxes, link) {
        if (sandbox->is_utility || (owner && !streq(sandbox->record.owner, owner)))
            continue;
        if (sandbox->change == CHANGE_STARTING)
            census.starting++;
        else if (sandbox->record.state == SANDBOX_RUNNING)
            ++*(sandbox->instance ? &census.running : &census.stopped);
        else
            ++*(sandbox->instance ? &census.frozen : &census.paused);
    }
    return census;
}
