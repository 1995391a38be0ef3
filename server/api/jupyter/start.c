#include "server/api/jupyter/start.h"

#include "common/envs.h"
#include "common/json.h"
#include "server/api/e2b/create.h"
#include "server/api/jupyter/kernel.h"
#include "server/api/jupyter/question.h"

#include <stdio.h>

static void reply_started(struct request *request, struct sandbox *sandbox)
{
    json_t *model = kernel_describe(sandbox, (struct kernel_use){ 0 });
    char location[sizeof "/api/kernels/" + 2 * SANDBOX_ID_BYTES];
    snprintf(location, sizeof location, "/api/kernels/%s",
             json_string_value(json_get(model, "id")) ?: "");
    request_reply_json(request, 201, model);
    request_add_reply_header(request, "Location", location);
}

static void on_opened(struct request *request, struct sandbox *sandbox, const struct error *err)
{
    if (request && !err) {
        reply_started(request, sandbox);
        return;
    }
    if (request)
        request_fail(request, err);
    if (sandbox)
        sandbox_kill(sandbox, err ? "its kernel could not start" : "its creator left");
}

/* Only the sandbox knows which other languages it has. */
static void check_language(struct request *request, struct sandbox *sandbox)
{
    struct error err;
    if (question_ask(request, sandbox, "open", on_opened, &err) < 0)
        on_opened(request, sandbox, &err);
}

int start_kernel(const struct call *call, struct error *err)
{
    const struct registry *registry = call->registry;
    const char *name = "";
    char language[SPEC_LANGUAGE_BYTES];
    if (json_get_text(call->body, "name", &name, err) < 0)
        return error_result(err);
    name = *name ? name : SPEC_DEFAULT_NAME;
    if (!spec_read_language(name, language))
        return error_set(err, ENOENT, "No such kernel named %.100s", name);

    AUTO_JSON json_t *metadata =
        json_pack("{ss ss}", "createdBy", "jupyter", KERNEL_METADATA_KEY, name);
    if (!metadata)
        return error_set(err, ENOMEM, "no memory for the kernel");
    struct sandbox_request request = {
        .key = call->key,
        .metadata = metadata,
        .envs = json_get(call->body, "env"),
        .timeout_seconds =
            MIN(registry->options->kernel_idle_seconds, registry->options->max_lifetime_seconds),
        .lifecycle.timeout_keeps_memory = true,
    };
    if (request.envs && envs_check(request.envs, "env", err) < 0)
        return error_result(err);
    if (create_choose_template(call, spec_find_template(registry->templates, name), &request, err) <
        0)
        return error_wrap(err, "the kernel %.100s cannot start", name);
    return create_for_caller(call, &request,
                             spec_is_built_in(language) ? reply_started : check_language, err);
}
