#include "server/api/router/router.h"

#include "common/json.h"
#include "server/base/tally.h"

#define JSON_BODY_MAX_BYTES MIB
#define TRAFFIC_TOKEN_HEADER "E2B-Traffic-Access-Token"
#define OWNER_HEADER "Hutch-Owner"
#define ADMIN_PREFIX "/hutch/v1/admin/"
#define ID_PLACEHOLDER "{id}"

struct match {
    const struct route *route;
    const char *id; /* within the path, or NULL */
    size_t id_length;
};

struct pending_call {
    const struct router *router;
    struct request *request;
    struct buffer body;
    struct wake_waiter wake;
};

/* NOLINTNEXTLINE(misc-no-recursion): once for each "{name}" of the pattern. */
static bool match_path(const char *pattern, const char *path, struct match *match)
{
    match->id = NULL;
    while (*pattern != '*') {
        if (skip_prefix(pattern, ID_PLACEHOLDER)) {
            match->id = path;
            match->id_length = strcspn(path, "/");
            path += match->id_length;
            pattern += strlen(ID_PLACEHOLDER);
        } else if (*pattern == '{') {
            bool may_have_slash = skip_prefix(pattern, "{name}");
            pattern = strchr(pattern, '}') + 1;
            path = strchrnul(path, '/');
            if (may_have_slash && *path && match_path(pattern, strchrnul(path + 1, '/'), match))
                return true;
        }
        if (*pattern != *path || !*path)
            return *pattern == *path || *pattern == '*';
        pattern++;
        path++;
    }
    return true;
}

static struct match find_route(const struct router *router, enum service service,
                               const struct request *request)
{
    struct match match = { 0 };
    for (const struct route *const *table = router->tables; *table; table++)
        for (match.route = *table; match.route->pattern; match.route++)
            if (match.route->service == service &&
                (!match.route->method || streq(match.route->method, request_method(request))) &&
                match_path(match.route->pattern, request_path(request), &match))
                return match;
    return (struct match){ 0 };
}

static int authorize_for_port(const struct call *call, const struct sandbox_record *record,
                              struct error *err)
{
    enum public_ports policy = call->registry->options->public_ports;
    if (port_settings_are_public(record->ports, policy) ||
        secret_matches(request_header(call->request, TRAFFIC_TOKEN_HEADER), record->traffic_token))
        return 0;
    return error_set(err, EACCES,
                     "the sandbox's ports are not public, and its token in " TRAFFIC_TOKEN_HEADER
                     " is missing or wrong. %s",
                     policy == PUBLIC_PORTS_NEVER
                         ? "This server has no public ports (--public-ports)"
                         : "To need no token, create the sandbox with network.allowPublicTraffic "
                           "true, or start the server with --public-ports default. In the Python "
                           "SDK before 2.60, it must be the only field of network");
}

static int authorize_by_token(struct call *call, enum service service, struct error *err)
{
    const char *id = call->destination.id;
    struct sandbox *sandbox = sandbox_find(call->registry, id);
    if (!sandbox) {
        sandbox_not_found(err);
        return registry_explain_absence(call->registry, id, err);
    }
    call->sandbox = sandbox;
    if (service == SERVICE_PORT)
        return authorize_for_port(call, &sandbox->record, err);
    const char *header = service == SERVICE_ENVD ? "X-Access-Token" : TRAFFIC_TOKEN_HEADER;
    const char *token =
        service == SERVICE_ENVD ? sandbox->record.envd_token : sandbox->record.traffic_token;
    if (!secret_matches(request_header(call->request, header), token))
        return error_set(err, EKEYREJECTED, "the sandbox's token in %s is missing or wrong",
                         header);
    return 0;
}

const char *router_find_credential(const struct request *request, const char *scheme)
{
    const char *value = request_header(request, "Authorization");
    if (!value || strncasecmp(value, scheme, strlen(scheme)) != 0 || value[strlen(scheme)] != ' ')
        return NULL;
    value += strlen(scheme);
    return value + strspn(value, " ");
}

/* The metrics tell of every tenant, and a scraper's key should not run code. */
static int check_key_role(const struct call *call, const struct route *route, struct error *err)
{
    const char *name = call->registry->options->metrics_key;
    bool is_metrics_key = name && streq(name, call->key->name);
    if (is_metrics_key == (route && route->is_for_metrics_key))
        return 0;
    return error_set(err, EACCES,
                     is_metrics_key ? "this key may only read the metrics (--metrics-key)"
                                    : "only the key that --metrics-key names may read the metrics");
}

static int check_key(struct call *call, const struct route *route, const char *secret,
                     const char *place, struct error *err)
{
    call->key = keys_find(call->keys, secret);
    if (!call->key)
        return error_set(err, EKEYREJECTED, "the API key in %s is missing or wrong", place);
    return check_key_role(call, route, err);
}

static const char *find_key_anywhere(const struct request *request)
{
    return router_find_credential(request, "token")
               ?: router_find_credential(request, "Bearer")
               ?: request_header(request, "X-API-Key")
               ?: request_query(request, "token");
}

int router_check_token(struct call *call, struct error *err)
{
    return check_key(call, NULL, find_key_anywhere(call->request),
                     "Authorization: token, or ?token=,", err);
}

/* Another key's sandbox looks the same as none. A NULL owner stands for any key that there is. */
static int find_sandbox(struct call *call, const struct key *owner, const char *text, size_t length,
                        struct error *err)
{
    char id[SANDBOX_ID_BYTES + 1]; /* one more, so that a longer id is not cut to a real one */
    snprintf(id, sizeof id, "%.*s", (int)MIN(length, sizeof id), text);
    call->sandbox = sandbox_find(call->registry, id);
    if (call->sandbox && (owner ? streq(call->sandbox->record.owner, owner->hash)
                                : keys_find_hash(call->keys, call->sandbox->record.owner) != NULL))
        return 0;
    error_format(err, ENOENT, "The sandbox %.*s was not found", (int)MIN(length, 100), text);
    return registry_explain_absence(call->registry, id, err);
}

static int find_named_in_path(struct call *call, const struct match *match, struct error *err)
{
    if (!match->id)
        return 0;
    char id[SANDBOX_ID_BYTES + 1]; /* one more, so that a longer id is not cut to a real one */
    snprintf(id, sizeof id, "%.*s", (int)MIN(match->id_length, sizeof id), match->id);
    if (match->route && match->route->may_have_ended &&
        (call->ended = logbook_find(&call->registry->logbook, id, call->key->hash)))
        return 0;
    return find_sandbox(call, call->key, match->id, match->id_length, err);
}

static int authorize_by_key(struct call *call, const struct match *match, struct error *err)
{
    bool takes_bearer = match->route && match->route->takes_bearer;
    const char *bearer = takes_bearer ? router_find_credential(call->request, "Bearer") : NULL;
    const char *secret = bearer ?: request_header(call->request, "X-API-Key");
    /* Whatever API the client speaks, it should hear that the route is missing, not its key. */
    if (!match->route && !match->id)
        secret = secret ?: find_key_anywhere(call->request);
    if (check_key(call, match->route, secret, takes_bearer ? "Authorization: Bearer" : "X-API-Key",
                  err) < 0)
        return error_result(err);
    return find_named_in_path(call, match, err);
}

static int check_admin(struct call *call, struct error *err)
{
    if (check_key(call, NULL, request_header(call->request, "X-API-Key"), "X-API-Key", err) < 0)
        return error_result(err);
    if (!key_is_admin(call->key, call->registry->options->metrics_key))
        return error_set(err, EACCES,
                         "only an administrator's key may act across keys (hutchd keys create "
                         "--admin)");
    call->admin = call->key;
    return 0;
}

static int authorize_admin_route(struct call *call, const struct match *match, struct error *err)
{
    if (check_admin(call, err) < 0)
        return error_result(err);
    if (!match->id)
        return 0;
    if (find_sandbox(call, NULL, match->id, match->id_length, err) < 0)
        return error_result(err);
    call->key = keys_find_hash(call->keys, call->sandbox->record.owner);
    return 0;
}

static bool is_admin_route(const struct call *call)
{
    return call->destination.service == SERVICE_CONTROL &&
           skip_prefix(request_path(call->request), ADMIN_PREFIX);
}

static int authorize_as_owner(struct call *call, const struct match *match, const char *name,
                              struct error *err)
{
    if (check_admin(call, err) < 0)
        return error_result(err);
    if (!match->route || match->route->act == ACT_NONE || is_admin_route(call))
        return error_set(err, EACCES,
                         "this route does not take " OWNER_HEADER ", with which an administrator "
                         "can only read another key's listings, logs, history and files");
    /* The name is not quoted, as it might be a key itself. */
    if (!(call->key = keys_find_name(call->keys, name)))
        return error_set(err, ENOENT, OWNER_HEADER " must be the name of a key");
    const char *id = call->destination.id;
    if (call->destination.service != SERVICE_CONTROL)
        return find_sandbox(call, call->key, id, strlen(id), err);
    return find_named_in_path(call, match, err);
}

static int authorize(struct call *call, enum service service, const struct match *match,
                     struct error *err)
{
    const char *owner = request_header(call->request, OWNER_HEADER);
    if (owner)
        return authorize_as_owner(call, match, owner, err);
    if (is_admin_route(call))
        return authorize_admin_route(call, match, err);
    if (service != SERVICE_CONTROL)
        return authorize_by_token(call, service, err);
    if (match->route && match->route->authorize)
        return match->route->authorize(call, err);
    return match->route && match->route->is_public ? 0 : authorize_by_key(call, match, err);
}

/* NULL for a request that has only a token. */
static const struct key *caller_of(const struct call *call)
{
    return call->admin ?: call->key;
}

/* A sandbox is named only to those who may use it, so a stranger cannot write its history. */
static int identify(struct call *call, enum service service, const struct match *match,
                    struct error *err)
{
    int result = authorize(call, service, match, err);
    struct log_context *context = request_log_context(call->request);
    if (caller_of(call))
        snprintf(context->key, sizeof context->key, "%s", caller_of(call)->name);
    if (result == 0 && call->sandbox)
        snprintf(context->sandbox, sizeof context->sandbox, "%s", call->sandbox->record.id);
    if (result == 0 && call->ended)
        snprintf(context->sandbox, sizeof context->sandbox, "%s", call->ended->id);
    if (result == -EKEYREJECTED || result == -EACCES) {
        LOG_WITHIN(context);
        tally_refusal(REFUSAL_CREDENTIALS);
    }
    return result;
}

/* Credentials come before 404 and 501, so that a stranger learns nothing from those. */
static int resolve(const struct router *router, struct call *call, const struct route **out,
                   struct error *err)
{
    if (registry_check_serving(call->registry, err) < 0 ||
        destination_find(call->request, &call->registry->options->domain, &call->destination, err) <
            0)
        return error_result(err);
    enum service service = call->destination.service;
    struct match match = find_route(router, service, call->request);
    if (match.route) {
        request_set_route(call->request, match.route->method, match.route->pattern);
        request_set_failure_form(call->request, match.route->fail);
    }
    if (identify(call, service, &match, err) < 0)
        return error_result(err);

    if (!match.route)
        return error_set(err, ENOENT, "there is no route %.20s %.200s",
                         request_method(call->request), request_path(call->request));
    if (!match.route->handler)
        return error_set(err, ENOSYS, "Hutch does not offer %s", match.route->missing_feature);
    *out = match.route;
    return 0;
}

/* One that is overdue counts as paused, since using it would begin a new run. */
static bool counts_as_paused(const struct sandbox *sandbox)
{
    return sandbox && sandbox->change == CHANGE_NONE &&
           (sandbox->record.state == SANDBOX_PAUSED || sandbox->pause_retry_at != 0);
}

int router_check_resume(const struct call *call, struct error *err)
{
    const char *wish = request_header(call->request, "Hutch-Resume");
    if (!wish || !call->sandbox)
        return 0;
    if (!streq(wish, "never"))
        return error_set(err, EINVAL, "the header Hutch-Resume can only be \"never\"");
    const struct sandbox_record *record = &call->sandbox->record;
    if (counts_as_paused(call->sandbox))
        return error_set(
            err, EALREADY, "the sandbox %s is %s, and Hutch-Resume is \"never\"", record->id,
            record->state == SANDBOX_PAUSED ? "paused"
                                            : "past its timeout and waiting to be paused");
    return 0;
}

static int body_too_large(struct error *err)
{
    return error_set(err, EMSGSIZE, "the body is over the limit of %zu MiB",
                     JSON_BODY_MAX_BYTES / MIB);
}

static void pending_call_free(void *owner)
{
    struct pending_call *pending = owner;
    waiter_cancel(&pending->wake.waiter);
    buffer_done(&pending->body);
    free(pending);
}

static int keep_body(struct pending_call *pending, const char *data, size_t size, struct error *err)
{
    size_t total = buffer_size(&pending->body) + size;
    if (total > JSON_BODY_MAX_BYTES)
        return body_too_large(err);
    if (request_hold_bytes(pending->request, total, err) < 0)
        return error_result(err);
    return buffer_append(&pending->body, data, size) < 0
               ? error_set(err, ENOMEM, "no memory for the body")
               : 0;
}

static size_t on_body(void *owner, const char *data, size_t size)
{
    struct pending_call *pending = owner;
    struct error err;
    if (keep_body(pending, data, size, &err) < 0) {
        request_fail(pending->request, &err);
        pending_call_free(pending);
    }
    return size;
}

static int call_with_body(const struct route *route, struct call *call, const struct buffer *text,
                          struct error *err)
{
    size_t size = buffer_size(text);
    AUTO_JSON json_t *body = NULL;
    if (json_parse_object(size ? buffer_data(text) : "{}", size ? size : 2, &body, err) < 0)
        return error_result(err);
    call->body = body;
    return route->handler(call, err);
}

static bool would_resume(const struct call *call, const struct route *route)
{
    return route->service != SERVICE_CONTROL && counts_as_paused(call->sandbox) &&
           (call->admin || request_header(call->request, "Hutch-Resume"));
}

static int refuse_to_resume(const struct call *call, struct error *err)
{
    if (!call->admin)
        return router_check_resume(call, err);
    return error_set(err, EALREADY, "the sandbox %s is paused, and only its owner can resume it",
                     call->sandbox->record.id);
}

/* Resolves again, since the sandbox or the key may have gone while the request was waiting. */
static void continue_call(void *owner, const struct error *start_failure)
{
    struct pending_call *pending = owner;
    struct call call = { .request = pending->request,
                         .registry = pending->router->registry,
                         .keys = pending->router->keys };
    const struct route *route = NULL;
    struct error err;
    int result = resolve(pending->router, &call, &route, &err);
    if (result == 0 && start_failure) {
        err = *start_failure;
        result = error_result(&err);
    } else if (result == 0 && would_resume(&call, route)) {
        result = refuse_to_resume(&call, &err);
    } else if (result == 0 && !sandbox_is_ready(call.sandbox, route->need)) {
        if ((result = router_check_resume(&call, &err)) == 0 &&
            (result = sandbox_await(call.sandbox, call.keys, !call.key, &pending->wake, &err)) == 0)
            return;
    } else if (result == 0) {
        request_attach(call.request, NULL, NULL);
        if (route->streams_body)
            request_replay_body(call.request);
        result = route->streams_body ? route->handler(&call, &err)
                                     : call_with_body(route, &call, &pending->body, &err);
    }
    if (result < 0)
        request_fail(call.request, &err);
    pending_call_free(pending);
}

static void on_body_end(void *owner)
{
    continue_call(owner, NULL);
}

static size_t hold_body_back(UNUSED void *owner, UNUSED const char *data, UNUSED size_t size)
{
    return 0;
}

static int admit(const struct call *call, const struct route *route, struct error *err)
{
    const char *owner = caller_of(call) ? caller_of(call)->hash : call->sandbox->record.owner;
    struct key_usage *usage = usage_find(&call->registry->usage, owner);
    if (!usage)
        return error_set(err, ENOMEM, "no memory for the key's usage");
    const struct claim claim = {
        .owner = usage->owner,
        .is_across_keys = call->admin,
        .traffic = &usage->totals.api,
        .tenant_count = call->registry->tenant_count,
        .is_urgent = route->is_urgent,
        .is_for_port = route->service == SERVICE_PORT,
    };
    return request_admit(call->request, &claim, err);
}

static int record_act(const struct router *router, const struct call *call,
                      const struct route *route, struct error *err)
{
    if (route->act == ACT_NONE)
        return error_set(err, EACCES, "this route is not open to administrators");
    const struct audit_event event = {
        .act = route->act,
        .admin = call->admin->name,
        .owner = is_admin_route(call) && !call->sandbox ? "*" : call->key->name,
        .sandbox = request_log_context(call->request)->sandbox,
        .route = route->pattern,
    };
    return audit_record(router->audit, &event, err);
}

static int begin_call(const struct router *router, struct request *request, struct error *err)
{
    static const struct request_ops reading = { .on_body = on_body,
                                                .on_body_end = on_body_end,
                                                .on_close = pending_call_free };
    static const struct request_ops holding = { .on_body = hold_body_back,
                                                .on_close = pending_call_free };
    struct call call = { .request = request, .registry = router->registry, .keys = router->keys };
    const struct route *route;
    if (resolve(router, &call, &route, err) < 0)
        return error_result(err);
    LOG_WITHIN(request_log_context(request));
    if (route->is_public)
        return route->handler(&call, err);
    if (admit(&call, route, err) < 0 || (call.admin && record_act(router, &call, route, err) < 0))
        return error_result(err);
    if (route->streams_body && !would_resume(&call, route) &&
        sandbox_is_ready(call.sandbox, route->need))
        return route->handler(&call, err);

    if (!route->streams_body && request_declared_length(request) > JSON_BODY_MAX_BYTES)
        return body_too_large(err);
    struct pending_call *pending = malloc(sizeof *pending);
    if (!pending)
        return error_errno(err, "read the request");
    *pending = (struct pending_call){ .router = router,
                                      .request = request,
                                      .wake = { .on_done = continue_call, .owner = pending } };
    request_attach(request, route->streams_body ? &holding : &reading, pending);
    if (route->streams_body)
        continue_call(pending, NULL);
    return 0;
}

void router_handle(void *router, struct request *request)
{
    struct error err;
    if (begin_call(router, request, &err) < 0)
        request_fail(request, &err);
}
