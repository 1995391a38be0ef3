/* Control routes for one sandbox, which the router has found. */
#include "server/e2b/routes.h"

#include "common/json.h"
#include "server/e2b/describe.h"
#include "server/e2b/fields.h"

int e2b_get(const struct call *call, UNUSED struct error *err)
{
    request_reply_json(call->request, 200, describe_detail(call->sandbox));
    return 0;
}

int e2b_kill(const struct call *call, UNUSED struct error *err)
{
    sandbox_kill(call->sandbox, "a client killed it");
    request_reply_empty(call->request, 204);
    return 0;
}

int e2b_set_timeout(const struct call *call, struct error *err)
{
    uint32_t seconds;
    if (!json_get(call->body, "timeout"))
        return error_set(err, EINVAL, "timeout is required");
    if (fields_read_timeout(call, &seconds, err) < 0 ||
        sandbox_set_timeout(call->sandbox, seconds, err) < 0)
        return error_result(err);
    request_reply_empty(call->request, 204);
    return 0;
}

int e2b_connect(const struct call *call, struct error *err)
{
    uint32_t seconds;
    if (fields_read_timeout(call, &seconds, err) < 0 ||
        fields_check_size(call, &call->sandbox->settings->limits, err) < 0)
        return error_result(err);
    bool extends = ev_now(call->registry->supply.loop) + seconds > call->sandbox->ends_at;
    if (extends && sandbox_set_timeout(call->sandbox, seconds, err) < 0)
        return error_result(err);
    request_reply_json(call->request, 200, describe_access(call->sandbox));
    return 0;
}
