/* Pausing and resuming. */
#include "server/api/e2b/routes.h"

#include "common/json.h"
#include "server/api/e2b/describe.h"
#include "server/api/e2b/fields.h"
#include "server/api/e2b/later.h"
#include "server/sandboxes/saving.h"
#include "server/sandboxes/waking.h"

int e2b_pause(const struct call *call, struct error *err)
{
    bool with_memory = true;
    if (json_get_bool(call->body, "memory", &with_memory, err) < 0)
        return error_result(err);
    if (call->sandbox->record.state == SANDBOX_PAUSED)
        return error_set(err, EALREADY, "the sandbox %s is already paused",
                         call->sandbox->record.id);
    struct later *later = later_new(call, NULL, err);
    if (!later)
        return error_result(err);
    const char *reason = call->admin ? "an administrator paused it" : "a client paused it";
    return later_started(later,
                         sandbox_pause(call->sandbox, with_memory, reason, &later->waiter, err));
}

static void reply_with_access(const struct later *later, unsigned status)
{
    const struct sandbox *sandbox = sandbox_find(later->registry, later->sandbox_id);
    if (sandbox)
        request_reply_json(later->request, status, describe_access(sandbox));
    else
        request_reply_error(later->request, 404, "The sandbox was not found: it has ended");
}

static void reply_resumed(const struct later *later)
{
    reply_with_access(later, 201);
}

static void reply_connected(const struct later *later)
{
    reply_with_access(later, 200);
}

static int read_request(const struct call *call, struct resume_request *out, struct error *err)
{
    *out = (struct resume_request){ .key = call->key, .with_memory = true };
    if (fields_read_timeout(call, &out->timeout_seconds, err) < 0 ||
        json_get_bool(call->body, "memory", &out->with_memory, err) < 0)
        return error_result(err);
    return fields_check_size(call, &call->sandbox->limits, err);
}

int e2b_resume(const struct call *call, struct error *err)
{
    struct resume_request request;
    if (read_request(call, &request, err) < 0 ||
        registry_check_timeout(call->registry, request.timeout_seconds, err) < 0)
        return error_result(err);
    if (call->sandbox->record.state != SANDBOX_PAUSED)
        return error_set(err, EALREADY, "the sandbox %s is already running",
                         call->sandbox->record.id);
    struct later *later = later_new(call, reply_resumed, err);
    if (!later)
        return error_result(err);
    return later_started(later, sandbox_resume(call->sandbox, &request, &later->waiter, err));
}

int e2b_connect(const struct call *call, struct error *err)
{
    if (router_check_resume(call, err) < 0)
        return error_result(err);
    if (call->sandbox->record.state == SANDBOX_PAUSED)
        return e2b_resume(call, err);
    struct resume_request request;
    if (read_request(call, &request, err) < 0 ||
        sandbox_extend(call->sandbox, request.timeout_seconds, err) < 0)
        return error_result(err);
    return later_once_recorded(call, reply_connected, err);
}

int e2b_read_retention(const json_t *body, uint32_t *seconds, struct error *err)
{
    *seconds = 0;
    if (json_get_unsigned(body, "pausedRetentionSeconds", seconds, err) < 0)
        return error_result(err);
    if (*seconds == 0 && json_get(body, "pausedRetentionSeconds"))
        return error_set(err, EINVAL,
                         "pausedRetentionSeconds must be above 0, or null for no limit");
    return 0;
}

int e2b_set_retention(const struct call *call, struct error *err)
{
    uint32_t seconds;
    if (e2b_read_retention(call->body, &seconds, err) < 0)
        return error_result(err);
    struct later *later = later_new(call, NULL, err);
    if (!later)
        return error_result(err);
    return later_started(later, sandbox_set_retention(call->sandbox, seconds, &later->waiter, err));
}
