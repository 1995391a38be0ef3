/* /hutch/v1/admin/sandboxes/{id}: E2B's pause and kill, with a word to the sandbox's owner. */
#include "server/api/native/routes.h"

#include "server/api/e2b/later.h"
#include "server/api/e2b/routes.h"

int native_admin_pause(const struct call *call, struct error *err)
{
    if (e2b_pause(call, err) < 0)
        return error_result(err);
    sandbox_log_add(&call->sandbox->log, "an administrator asked to pause it");
    return 0;
}

int native_admin_kill(const struct call *call, struct error *err)
{
    struct later *later = later_new(call, NULL, err);
    if (!later)
        return error_result(err);
    return later_started(later, sandbox_kill_durably(call->sandbox, "an administrator killed it",
                                                     &later->waiter, err));
}
