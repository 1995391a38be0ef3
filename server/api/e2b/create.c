/* POST /sandboxes. An option that we lack is refused, never ignored. */
#include "server/api/e2b/create.h"

#include "common/envs.h"
#include "common/json.h"
#include "server/api/e2b/cluster.h"
#include "server/api/e2b/describe.h"
#include "server/api/e2b/fields.h"
#include "server/api/e2b/later.h"
#include "server/api/e2b/public_traffic.h"
#include "server/api/e2b/routes.h"
#include "server/builds/library.h"
#include "server/sandboxes/profile.h"
#include "server/sandboxes/volume_mounts.h"

#define METADATA_MAX_BYTES (16 * KIB)
#define METADATA_ENTRY_OVERHEAD_BYTES 16

static const struct {
    const char *field, *feature;
} unsupported[] = {
    { "mcp", "the MCP gateway" },
    { "iam", "workload identity" },
};

struct creation {
    struct request *request;
    struct sandbox *sandbox;
    create_reply_fn *reply;
};

static int check_features(const json_t *body, struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(unsupported); i++)
        if (!json_is_unset(json_get(body, unsupported[i].field)))
            return error_set(err, ENOSYS, "%s: Hutch does not offer %s", unsupported[i].field,
                             unsupported[i].feature);
    return 0;
}

static int start_from_build(const struct template_list *templates, const struct build *build,
                            struct sandbox_request *out, struct error *err)
{
    if (template_list_find_stored(templates, build->base, &out->settings, err) < 0)
        return error_wrap(err, "the template %s cannot start", build->tpl->name);
    out->layer = build->layer;
    out->profile = build->profile;
    build->tpl->spawn_count++;
    build->tpl->last_spawned_at = ev_time();
    return 0;
}

int create_choose_template(const struct call *call, const char *id, struct sandbox_request *out,
                           struct error *err)
{
    const struct template_list *templates = call->registry->templates;
    struct template_choice choice;
    if (fields_find_template(call, id, &choice, err) < 0)
        return error_result(err);
    out->template_id = choice.id;
    out->settings = choice.settings;
    if (choice.build)
        return start_from_build(templates, choice.build, out, err);
    const struct snapshot *snapshot = choice.snapshot;
    if (!snapshot)
        return 0;
    if (template_list_find_stored(templates, snapshot->template_name, &out->settings, err) < 0)
        return error_wrap(err, "the snapshot %s cannot start", snapshot->id);
    out->profile = snapshot->profile;
    out->archive = snapshot->archive;
    out->image = snapshot->image;
    out->layer = snapshot->layer;
    return 0;
}

static int read_lifecycle(const json_t *body, struct lifecycle *out, struct error *err)
{
    const json_t *resume = json_get(body, "autoResume");
    *out = (struct lifecycle){ .timeout_keeps_memory = true };
    if (resume && !json_is_object(resume))
        return error_set(err, EINVAL, "autoResume must be an object");
    if (json_get_bool(body, "autoPause", &out->pauses_on_timeout, err) < 0 ||
        json_get_bool(body, "autoPauseMemory", &out->timeout_keeps_memory, err) < 0 ||
        json_get_bool(resume, "enabled", &out->resumes_on_use, err) < 0)
        return error_result(err);
    if (!out->timeout_keeps_memory && (!out->pauses_on_timeout || out->resumes_on_use))
        return error_set(err, EINVAL,
                         "autoPauseMemory can be false only with autoPause and without autoResume");
    return e2b_read_retention(body, &out->retention_seconds, err);
}

static int check_metadata(json_t *metadata, struct error *err)
{
    if (!json_is_object(metadata))
        return error_set(err, EINVAL, "metadata must be an object of strings");
    size_t total_bytes = 0;
    const char *key;
    json_t *value;
    json_object_foreach (metadata, key, value) {
        if (!json_is_string(value))
            return error_set(err, EINVAL, "metadata.%.200s must be a string", key);
        total_bytes += strlen(key) + json_string_length(value) + METADATA_ENTRY_OVERHEAD_BYTES;
    }
    if (total_bytes > METADATA_MAX_BYTES)
        return error_set(err, EINVAL, "metadata is over the limit of %zu KiB",
                         METADATA_MAX_BYTES / KIB);
    return 0;
}

static int read_request(const struct call *call, struct sandbox_request *out, struct error *err)
{
    *out = (struct sandbox_request){ .key = call->key,
                                     .metadata = json_get(call->body, "metadata"),
                                     .envs = json_get(call->body, "envVars") };
    const char *template_id = TEMPLATE_DEFAULT_NAME;
    /* First, as the SDKs ask for a template that we lack along with `mcp`. */
    if (check_features(call->body, err) < 0 ||
        json_get_text(call->body, "templateID", &template_id, err) < 0 ||
        create_choose_template(call, template_id, out, err) < 0 ||
        fields_read_timeout(call, &out->timeout_seconds, err) < 0 ||
        (out->metadata && check_metadata(out->metadata, err) < 0) ||
        (out->envs && envs_check(out->envs, "envVars", err) < 0))
        return error_result(err);
    const struct sandbox_limits limits = profile_limits(out->profile, out->settings->limits);
    if (fields_check_size(call, &limits, err) < 0)
        return error_result(err);
    return read_lifecycle(call->body, &out->lifecycle, err);
}

static int read_volume_mounts(const struct call *call, json_t **out, struct error *err)
{
    const struct volumes *volumes = &call->registry->volumes;
    const json_t *given = json_get(call->body, "volumeMounts");
    if (json_is_unset(given))
        return 0;
    if (volume_mounts_check_offered(volumes, call->registry->options, err) < 0)
        return error_wrap(err, "volumeMounts");
    return volume_mounts_read(volumes, call->key->hash, given, out, err);
}

static void on_started(void *owner, struct sandbox *sandbox, const struct error *err)
{
    AUTO_FREE struct creation *creation = owner;
    if (sandbox)
        creation->reply(creation->request, sandbox);
    else
        request_fail(creation->request, err);
}

static void on_client_left(void *owner)
{
    AUTO_FREE struct creation *creation = owner;
    sandbox_kill(creation->sandbox, "its creator left");
}

int create_for_caller(const struct call *call, const struct sandbox_request *request,
                      create_reply_fn *reply, struct error *err)
{
    static const struct request_ops ops = { .on_close = on_client_left };
    AUTO_FREE struct creation *creation = malloc(sizeof *creation);
    if (!creation)
        return error_errno(err, "create a sandbox");
    *creation = (struct creation){ .request = call->request, .reply = reply };
    if (sandbox_create(call->registry, request, on_started, creation, &creation->sandbox, err) < 0)
        return error_result(err);
    request_attach(call->request, &ops, take_pointer(&creation));
    return 0;
}

static void reply_created(struct request *request, struct sandbox *sandbox)
{
    request_reply_json(request, 201, describe_access(sandbox));
}

static void reply_started(const struct later *later)
{
    const struct sandbox *sandbox = sandbox_find(later->registry, later->sandbox_id);
    request_reply_json(later->request, 201, sandbox ? describe_access(sandbox) : NULL);
}

/* A client that leaves can ask again, so the start goes on without it. */
static int reply_once_started(const struct call *call, struct sandbox *sandbox, struct error *err)
{
    if (sandbox_is_visible(sandbox)) {
        reply_created(call->request, sandbox);
        return 0;
    }
    struct later *later = later_new(call, reply_started, err);
    if (!later)
        return error_result(err);
    memcpy(later->sandbox_id, sandbox->record.id, sizeof later->sandbox_id);
    waiters_add(&sandbox->waiters, &later->waiter);
    return 0;
}

static void leave_to_waiters(UNUSED void *owner, UNUSED struct sandbox *sandbox,
                             UNUSED const struct error *err)
{
}

/*
 * Finds any sandbox, perhaps still new, that the caller made with this Idempotency-Key. Each
 * carries the digests of its key and body, so there is no table to bound or expire, and no copy of
 * its envs.
 */
static int find_earlier(const struct call *call, struct origin_digests *origin,
                        struct sandbox **out, struct error *err)
{
    const char *key = NULL;
    if (fields_read_idempotency_key(call->request, &key, err) < 0)
        return error_result(err);
    if (!key)
        return 0;
    AUTO_FREE char *body = json_dumps(call->body, JSON_COMPACT | JSON_SORT_KEYS);
    if (!body)
        return error_set(err, ENOMEM, "no memory for the request");
    secret_hash(key, origin->key);
    secret_hash(body, origin->body);
    /* A plain digest in the store would let a header's value be guessed. */
    if (!json_is_unset(json_get(json_get(call->body, "network"), "rules")) &&
        vault_derive(call->registry->secrets.vault, "request", body, origin->body, err) < 0)
        return error_result(err);

    struct sandbox *sandbox;
    TAILQ_FOREACH (sandbox, &call->registry->sandboxes, link)
        if (streq(sandbox->record.origin.key, origin->key) &&
            streq(sandbox->record.owner, call->key->hash))
            break;
    if (sandbox && !streq(sandbox->record.origin.body, origin->body))
        return error_set(err, EALREADY,
                         "this " IDEMPOTENCY_HEADER " was used for a different request");
    *out = sandbox;
    return 0;
}

int e2b_create(const struct call *call, struct error *err)
{
    struct origin_digests origin = { 0 };
    struct sandbox *sandbox = NULL;
    if (find_earlier(call, &origin, &sandbox, err) < 0)
        return error_result(err);
    if (sandbox)
        return reply_once_started(call, sandbox, err);
    if (cluster_hand_back_create(call))
        return 0;

    struct sandbox_request request;
    AUTO_JSON json_t *rules = NULL;
    AUTO_JSON json_t *ports = NULL;
    AUTO_JSON json_t *volume_mounts = NULL;
    json_t *network = json_get(call->body, "network");
    public_traffic_drop_unmeant(call->request, network);
    if (read_request(call, &request, err) < 0 ||
        read_volume_mounts(call, &volume_mounts, err) < 0 ||
        e2b_read_network(call, network, &rules, err) < 0 ||
        port_settings_read(network, call->registry->options->public_ports, &ports, err) < 0)
        return error_result(err);
    request.network_rules = rules;
    request.ports = ports;
    request.volume_mounts = volume_mounts;
    if (!*origin.key)
        return create_for_caller(call, &request, reply_created, err);

    if (sandbox_create(call->registry, &request, leave_to_waiters, NULL, &sandbox, err) < 0)
        return error_result(err);
    sandbox->record.origin = origin;
    return reply_once_started(call, sandbox, err);
}
