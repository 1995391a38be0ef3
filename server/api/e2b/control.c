/* Control routes for one sandbox, which the router has found. */
#include "server/api/e2b/routes.h"

#include "common/json.h"
#include "server/api/e2b/describe.h"
#include "server/api/e2b/fields.h"
#include "server/api/e2b/later.h"

#define REFRESH_DEFAULT_SECONDS 15U

int e2b_get(const struct call *call, UNUSED struct error *err)
{
    request_reply_json(call->request, 200,
                       call->admin ? describe_for_admin(call->sandbox, call->key)
                                   : describe_detail(call->sandbox));
    return 0;
}

int e2b_kill(const struct call *call, struct error *err)
{
    struct later *later = later_new(call, NULL, err);
    if (!later)
        return error_result(err);
    return later_started(later, sandbox_kill_durably(call->sandbox,
                                                     call->admin ? "an administrator killed it"
                                                                 : "a client killed it",
                                                     &later->waiter, err));
}

/* The SDKs expect a 404 here, though elsewhere a 409. */
static int check_running(const struct sandbox *sandbox, struct error *err)
{
    if (sandbox->record.state == SANDBOX_PAUSED)
        return error_set(err, ENOENT, "The sandbox %s was not found running: it is paused",
                         sandbox->record.id);
    return 0;
}

int e2b_set_timeout(const struct call *call, struct error *err)
{
    uint32_t seconds;
    if (!json_get(call->body, "timeout"))
        return error_set(err, EINVAL, "timeout is required");
    if (fields_read_timeout(call, &seconds, err) < 0 || check_running(call->sandbox, err) < 0 ||
        sandbox_set_timeout(call->sandbox, seconds, err) < 0)
        return error_result(err);
    return later_once_recorded(call, NULL, err);
}

int e2b_refresh(const struct call *call, struct error *err)
{
    uint32_t seconds = MIN(REFRESH_DEFAULT_SECONDS, call->registry->options->max_lifetime_seconds);
    if (json_get_unsigned(call->body, "duration", &seconds, err) < 0 ||
        check_running(call->sandbox, err) < 0 || sandbox_extend(call->sandbox, seconds, err) < 0)
        return error_result(err);
    return later_once_recorded(call, NULL, err);
}
