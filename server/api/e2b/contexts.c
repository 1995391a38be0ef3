/* The /contexts routes, and our own beside them. Init keeps the contexts and writes the
 * replies. */
#include "server/api/e2b/sandbox_routes.h"

#include "common/json.h"
#include "server/api/e2b/relay.h"

#define ID_PREFIX "/contexts/"

static int ask_init(const struct call *call, const char *action, struct error *err)
{
    static const struct relay_kind usual = { .content_type = "application/json" },
                                   notebook = { .content_type = "application/x-ipynb+json" };
    const char *id = strstr(request_path(call->request), ID_PREFIX);
    id = id ? id + strlen(ID_PREFIX) : "";
    AUTO_JSON json_t *request =
        json_pack("{ss so sO* sO*}", "action", action, "id", json_from_bytes(id, strcspn(id, "/")),
                  "language", json_get(call->body, "language"), "cwd", json_get(call->body, "cwd"));
    AUTO_BUFFER struct buffer text = { 0 };
    if (json_append(&text, request) < 0 || buffer_append(&text, "", 1) < 0)
        return error_set(err, ENOMEM, "no memory for the request");
    if (buffer_size(&text) > DATA_FRAME_MAX_BYTES)
        return error_set(err, EINVAL, "language or cwd is too long");
    return relay_start(call, streq(action, "notebook") ? &notebook : &usual, MESSAGE_CONTEXTS,
                       buffer_data(&text), err);
}

int e2b_create_context(const struct call *call, struct error *err)
{
    return ask_init(call, "create", err);
}

int e2b_list_contexts(const struct call *call, struct error *err)
{
    return ask_init(call, "list", err);
}

int e2b_remove_context(const struct call *call, struct error *err)
{
    return ask_init(call, "remove", err);
}

int e2b_act_on_context(const struct call *call, struct error *err)
{
    return ask_init(call, strrchr(request_path(call->request), '/') + 1, err);
}
