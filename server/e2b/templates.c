/* GET /templates. They are the operator's, so every key sees the same ones and none changes them.
 */
#include "server/e2b/routes.h"

#include "common/json.h"
#include "common/text.h"
#include "server/e2b/describe.h"

static json_t *describe_template(const struct registry *registry, size_t index)
{
    const struct template_settings *settings = &registry->options->templates[index];
    const struct pool *pool = registry->pools[index];
    const struct error *failure = pool_failure(pool);
    AUTO_JSON json_t *names =
        json_pack("[s s*]", settings->name,
                  template_settings_is_default(settings) ? TEMPLATE_DEFAULT_ALIAS : NULL);
    char started[TIMESTAMP_BYTES];
    format_timestamp(registry->started_at, started);
    /* clang-format off */
    return json_pack(
        "{ss sO sO sb si si si ss so* ss ss ss sn sn}",
        "templateID", settings->name,
        "aliases", names,
        "names", names,
        "public", false,
        "cpuCount", (int)describe_cpu_count(&settings->limits),
        "memoryMB", (int)settings->limits.memory_mb,
        "diskSizeMB", (int)settings->limits.disk_mb,
        "buildStatus", pool_is_serving(pool) ? "ready" : failure ? "error" : "building",
        "error", failure ? json_from_text(failure->message) : NULL,
        "envdVersion", ENVD_VERSION,
        "createdAt", started,
        "updatedAt", started,
        "createdBy",
        "lastSpawnedAt");
    /* clang-format on */
}

int e2b_list_templates(const struct call *call, struct error *err)
{
    AUTO_JSON json_t *list = json_array();
    for (size_t i = 0; i < call->registry->options->template_count; i++)
        if (json_array_append_new(list, describe_template(call->registry, i)) < 0)
            return error_set(err, ENOMEM, "no memory for the list of templates");
    request_reply_json(call->request, 200, take_pointer(&list));
    return 0;
}
