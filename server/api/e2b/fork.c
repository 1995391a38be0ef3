/* POST /sandboxes/{id}/fork: one copy of the source, then a new sandbox from it for each asked. */
#include "server/api/e2b/routes.h"

#include "common/json.h"
#include "server/api/e2b/describe.h"
#include "server/api/e2b/fields.h"
#include "server/sandboxes/creation.h"
#include "server/sandboxes/saving.h"

#define COUNT_MAX 100

struct child {
    struct forking *forking;
    struct sandbox *starting;
    char id[SANDBOX_ID_BYTES]; /* once it runs */
    json_t *result;
};

struct forking {
    struct request *request; /* NULL once the client has left */
    struct registry *registry;
    struct key key;
    char source_id[SANDBOX_ID_BYTES];
    uint32_t timeout_seconds;
    json_t *not_carried; /* NULL while the source is being copied */
    uint32_t count, unfinished;
    struct child children[];
};

static void forking_free(struct forking *forking)
{
    for (uint32_t i = 0; i < forking->count; i++)
        json_decref(forking->children[i].result);
    json_decref(forking->not_carried);
    free(forking);
}

static void reply(struct forking *forking)
{
    AUTO_JSON json_t *results = json_array();
    bool is_whole = true;
    for (uint32_t i = 0; i < forking->count; i++)
        is_whole &= json_array_append(results, forking->children[i].result) == 0;
    request_reply_json(forking->request, 201, is_whole ? take_pointer(&results) : NULL);
    forking_free(forking);
}

static void log_on_source(const struct forking *forking, const char *id)
{
    struct sandbox *source = sandbox_find(forking->registry, forking->source_id);
    if (source)
        sandbox_log_add(&source->log, ENTRY_INFO(ENTRY_COPY, json_pack("{ss}", "sandboxID", id)),
                        "The sandbox was copied for a fork, the sandbox %s.", id);
}

static void note_outcome(struct child *child, const struct sandbox *sandbox,
                         const struct error *err)
{
    child->starting = NULL;
    child->forking->unfinished--;
    if (sandbox) {
        memcpy(child->id, sandbox->record.id, sizeof child->id);
        log_on_source(child->forking, child->id);
        child->result = json_pack("{so sO}", "sandbox", describe_access(sandbox), "notCarried",
                                  child->forking->not_carried);
    } else {
        child->result = json_pack("{s{si so}}", "error", "code", (int)request_status_for(err),
                                  "message", json_from_text(err->message));
    }
}

static void on_child_started(void *owner, struct sandbox *sandbox, const struct error *err)
{
    struct child *child = owner;
    note_outcome(child, sandbox, err);
    if (child->forking->unfinished == 0)
        reply(child->forking);
}

static void start_children(struct forking *forking, const struct sandbox_record *source,
                           struct archive *archive)
{
    struct sandbox_request request = { .key = &forking->key,
                                       .settings = source->settings,
                                       .template_id = source->template_id,
                                       .profile = source->profile,
                                       .archive = archive,
                                       .source_id = source->id,
                                       .image = source->disk.image,
                                       .layer = source->layer,
                                       .metadata = source->metadata,
                                       .network_rules = source->network_rules,
                                       .ports = source->ports,
                                       .volume_mounts = source->volume_mounts,
                                       .timeout_seconds = forking->timeout_seconds,
                                       .lifecycle = source->lifecycle };
    for (uint32_t i = 0; i < forking->count; i++) {
        struct child *child = &forking->children[i];
        struct error err;
        child->forking = forking;
        if (sandbox_create(forking->registry, &request, on_child_started, child, &child->starting,
                           &err) < 0)
            note_outcome(child, NULL, &err);
    }
}

static void on_copied(void *owner, struct sandbox *source, struct archive *archive,
                      json_t *not_carried, const struct error *err)
{
    struct forking *forking = owner;
    if (forking->request && err)
        request_fail(forking->request, err);
    if (!forking->request || err) {
        forking_free(forking);
        return;
    }
    forking->not_carried = json_incref(not_carried);
    log_sandbox(LOG_LEVEL_INFO, source->record.id, "sandbox was copied for a fork");
    memcpy(forking->source_id, source->record.id, sizeof forking->source_id);
    start_children(forking, &source->record, archive);
    if (forking->unfinished == 0)
        reply(forking);
}

static void on_client_left(void *owner)
{
    struct forking *forking = owner;
    forking->request = NULL;
    if (!forking->not_carried)
        return;
    for (uint32_t i = 0; i < forking->count; i++) {
        const struct child *child = &forking->children[i];
        struct sandbox *sandbox = child->starting ?: sandbox_find(forking->registry, child->id);
        if (sandbox)
            sandbox_kill(sandbox, "its creator left");
    }
    forking_free(forking);
}

int e2b_fork(const struct call *call, struct error *err)
{
    static const struct request_ops ops = { .on_close = on_client_left };
    uint32_t count = 1, seconds;
    if (json_get_unsigned(call->body, "count", &count, err) < 0 ||
        fields_read_timeout(call, &seconds, err) < 0 ||
        registry_check_timeout(call->registry, seconds, err) < 0)
        return error_result(err);
    if (count == 0 || count > COUNT_MAX)
        return error_set(err, EINVAL, "count must be from 1 to %d", COUNT_MAX);
    if (registry_check_open(call->registry, err) < 0)
        return error_result(err);

    AUTO_FREE struct forking *forking = calloc(1, sizeof *forking + count * sizeof(struct child));
    if (!forking)
        return error_errno(err, "fork the sandbox");
    *forking = (struct forking){ .request = call->request,
                                 .registry = call->registry,
                                 .key = *call->key,
                                 .timeout_seconds = seconds,
                                 .count = count,
                                 .unfinished = count };
    struct copy_request copy = { .with_variables = true, .on_copied = on_copied, .owner = forking };
    if (sandbox_copy(call->sandbox, &copy, err) < 0)
        return error_result(err);
    request_attach(call->request, &ops, take_pointer(&forking));
    return 0;
}
