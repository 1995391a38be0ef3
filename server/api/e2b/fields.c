#include "server/api/e2b/fields.h"

#include "common/json.h"
#include "common/protocol.h"
#include "server/api/e2b/describe.h"
#include "server/api/e2b/template_path.h"

#define DEFAULT_TIMEOUT_SECONDS 300U

int fields_read_timeout(const struct call *call, uint32_t *seconds, struct error *err)
{
    *seconds = MIN(DEFAULT_TIMEOUT_SECONDS, call->registry->options->max_lifetime_seconds);
    return json_get_unsigned(call->body, "timeout", seconds, err);
}

int fields_check_size(const struct call *call, const struct sandbox_limits *limits,
                      struct error *err)
{
    uint32_t cpu_count = describe_cpu_count(limits), memory_mb = limits->memory_mb;
    if (json_get_unsigned(call->body, "cpuCount", &cpu_count, err) < 0 ||
        json_get_unsigned(call->body, "memoryMB", &memory_mb, err) < 0)
        return error_result(err);
    if (cpu_count != describe_cpu_count(limits) || memory_mb != limits->memory_mb)
        return error_set(
            err, EINVAL,
            "cpuCount and memoryMB are set by the server: this template has %u (--cpus) "
            "and %u (--memory-mb)",
            describe_cpu_count(limits), limits->memory_mb);
    return 0;
}

int fields_find_template(const struct call *call, const char *id, struct template_choice *out,
                         struct error *err)
{
    /* A snapshot may be older than a template of its name. Its full id then still finds it. */
    const struct template_list *templates = call->registry->templates;
    const struct snapshot *snapshot =
        snapshot_find(&call->registry->snapshots, call->key->hash, id);
    if (snapshot && !template_list_get(templates, id)) {
        *out = (struct template_choice){ snapshot->id, .snapshot = snapshot };
        return 0;
    }
    struct template_path path;
    struct build *build;
    if (template_path_find(call, id, strlen(id), &path, err) == 0 && path.tpl) {
        if (library_find_usable(path.tpl, path.reference.tag, &build, err) < 0)
            return error_result(err);
        *out = (struct template_choice){ path.tpl->id, .build = build };
        return 0;
    }
    char name[TEMPLATE_ID_BYTES];
    snprintf(name, sizeof name, "%s", id);
    char *tag = strchr(name, ':');
    if (tag && streq(tag, ":default"))
        *tag = '\0';
    const struct template_settings *settings = NULL;
    if (template_list_find(templates, name, &settings, err) < 0)
        return error_advise(err, "Nor has this key a snapshot of that name, or a template");
    /* Under --default-template a sandbox goes by its real template, which outlasts the setting. */
    bool keeps_alias =
        streq(name, TEMPLATE_DEFAULT_ALIAS) && streq(settings->name, TEMPLATE_DEFAULT_NAME);
    *out = (struct template_choice){ keeps_alias ? TEMPLATE_DEFAULT_ALIAS : settings->name,
                                     .settings = settings };
    return 0;
}

const char *fields_user(const struct call *call)
{
    return request_query(call->request, "username") ?: "";
}

int fields_check_user(const struct call *call, struct error *err)
{
    return fields_check_user_name(fields_user(call), err);
}

int fields_check_user_name(const char *name, struct error *err)
{
    if (strlen(name) >= ACCOUNT_NAME_BYTES || strchr(name, ':'))
        return error_set(err, EKEYREJECTED,
                         "there is no user '%.100s': a name has at most %d bytes, and no colon",
                         name, ACCOUNT_NAME_BYTES - 1);
    return 0;
}

int fields_read_idempotency_key(const struct request *request, const char **out, struct error *err)
{
    const char *key = request_header(request, IDEMPOTENCY_HEADER);
    if (key && (!*key || strlen(key) > IDEMPOTENCY_KEY_MAX_BYTES))
        return error_set(err, EINVAL, IDEMPOTENCY_HEADER " must be 1 to %d characters",
                         IDEMPOTENCY_KEY_MAX_BYTES);
    *out = key;
    return 0;
}
