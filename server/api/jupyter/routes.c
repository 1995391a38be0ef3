#include "server/api/jupyter/routes.h"

#include "common/json.h"
#include "server/api/e2b/routes.h"
#include "server/api/jupyter/channels.h"
#include "server/api/jupyter/question.h"
#include "server/api/jupyter/start.h"

#define KERNELS_PREFIX "/api/kernels/"
#define SPECS_PREFIX "/api/kernelspecs/"
/* Clients compare it with jupyter_server's releases, to learn which API they have. */
#define API_VERSION "2.0.0"

static int authorize(struct call *call, struct error *err)
{
    if (router_check_token(call, err) < 0)
        return error_result(err);
    const char *id = skip_prefix(request_path(call->request), KERNELS_PREFIX);
    return id ? kernel_find(call->registry, call->key, id, strcspn(id, "/"), &call->sandbox, err)
              : 0;
}

static bool fail(struct request *request, const struct error *err)
{
    if (request_has_reply(request))
        return false;
    unsigned status = err->code == ESRCH ? 404 : request_status_for(err);
    request_reply_json(request, status,
                       json_pack("{si so sn}", "code", (int)status, "message",
                                 json_from_text(err->message), "reason"));
    return true;
}

static int get_version(const struct call *call, UNUSED struct error *err)
{
    request_reply_json(call->request, 200, json_pack("{ss}", "version", API_VERSION));
    return 0;
}

static int list_specs(const struct call *call, UNUSED struct error *err)
{
    request_reply_json(call->request, 200,
                       json_pack("{ss so}", "default", SPEC_DEFAULT_NAME, "kernelspecs",
                                 specs_list(call->registry->templates)));
    return 0;
}

static int get_spec(const struct call *call, struct error *err)
{
    const char *name = skip_prefix(request_path(call->request), SPECS_PREFIX);
    AUTO_JSON json_t *specs = specs_list(call->registry->templates);
    if (specs && !json_get(specs, name))
        return error_set(err, ENOENT, "Kernel spec %.100s not found", name);
    request_reply_json(call->request, 200, json_incref(json_get(specs, name)));
    return 0;
}

static json_t *describe(const struct sandbox *sandbox)
{
    return kernel_describe(sandbox, channels_survey(sandbox));
}

static int list_kernels(const struct call *call, struct error *err)
{
    AUTO_JSON json_t *kernels = json_array();
    const struct sandbox *sandbox;
    TAILQ_FOREACH (sandbox, &call->registry->sandboxes, link)
        if (sandbox_is_visible(sandbox) && streq(sandbox->record.owner, call->key->hash) &&
            kernel_name(sandbox) && json_array_append_new(kernels, describe(sandbox)) < 0)
            return error_set(err, ENOMEM, "no memory for the list");
    request_reply_json(call->request, 200, take_pointer(&kernels));
    return 0;
}

static int get_kernel(const struct call *call, UNUSED struct error *err)
{
    request_reply_json(call->request, 200, describe(call->sandbox));
    return 0;
}

static void on_interrupted(struct request *request, UNUSED struct sandbox *sandbox,
                           const struct error *err)
{
    if (request && err)
        request_fail(request, err);
    else if (request)
        request_reply_empty(request, 204);
}

static void on_restarted(struct request *request, struct sandbox *sandbox, const struct error *err)
{
    if (request && err)
        request_fail(request, err);
    else if (request)
        request_reply_json(request, 200, describe(sandbox));
}

static int interrupt(const struct call *call, struct error *err)
{
    kernel_note_activity(call->sandbox);
    return question_ask(call->request, call->sandbox, "interrupt", on_interrupted, err);
}

static int restart(const struct call *call, struct error *err)
{
    kernel_note_activity(call->sandbox);
    return question_ask(call->request, call->sandbox, "restart", on_restarted, err);
}

#define JUPYTER .fail = fail, .authorize = authorize

/* clang-format off */
const struct route jupyter_routes[] = {
    { "GET",    "/api", get_version, JUPYTER },
    { "GET",    "/api/kernelspecs", list_specs, JUPYTER },
    { "GET",    "/api/kernelspecs/{kernel_name}", get_spec, JUPYTER },
    { "GET",    "/api/kernels", list_kernels, JUPYTER },
    { "POST",   "/api/kernels", start_kernel, JUPYTER },
    { "GET",    "/api/kernels/{kernel_id}", get_kernel, JUPYTER, .need = NEED_NOTHING },
    { "DELETE", "/api/kernels/{kernel_id}", e2b_kill, JUPYTER, .need = NEED_NOTHING },
    { "POST",   "/api/kernels/{kernel_id}/interrupt", interrupt, JUPYTER },
    { "POST",   "/api/kernels/{kernel_id}/restart", restart, JUPYTER },
    { "GET",    "/api/kernels/{kernel_id}/channels", channels_open, JUPYTER },
    { 0 },
};
/* clang-format on */
