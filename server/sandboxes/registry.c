#include "server/sandboxes/registry.h"

#include "common/json.h"
#include "server/log.h"
#include "server/sandboxes/host_memory.h"
#include "server/sandboxes/stream.h"
#include "server/sandboxes/tuning.h"

#include <search.h>

/* Under the minute for which the SDKs wait. */
#define START_TIMEOUT_SECONDS 45.0
#define STOP_TIMEOUT_SECONDS 20.0

static int compare_ids(const void *a, const void *b)
{
    return strcmp(a, b);
}

int sandbox_not_found(struct error *err)
{
    return error_set(err, ESRCH, "The sandbox was not found");
}

static void sandbox_free(struct sandbox *sandbox)
{
    struct registry *registry = sandbox->registry;
    /* Out of sight first: a client whose stream is cut asks /health why. */
    tdelete(sandbox, &registry->by_id, compare_ids);
    TAILQ_REMOVE(&registry->sandboxes, sandbox, link);
    registry->count--;

    pool_cancel(&sandbox->starting.waiter);
    stream_close(sandbox->starting.stream);
    struct error gone;
    sandbox_not_found(&gone);
    while (!LIST_EMPTY(&sandbox->streams))
        stream_fail(LIST_FIRST(&sandbox->streams), &gone);

    ev_timer_stop(registry->supply.loop, &sandbox->deadline);
    network_link_free(sandbox->network);
    instance_release(sandbox->instance);
    sandbox_log_done(&sandbox->log);
    json_decref(sandbox->network_rules);
    json_decref(sandbox->metadata);
    json_decref(sandbox->starting.envs);
    json_decref(sandbox->starting.tuning);
    free(sandbox);
}

void sandbox_kill(struct sandbox *sandbox, const char *reason)
{
    if (sandbox_is_running(sandbox))
        log_info("sandbox %s ended: %s", sandbox->id, reason);
    sandbox_free(sandbox);
}

void sandbox_lose(struct sandbox *sandbox, const struct error *cause)
{
    log_error("sandbox %s was lost: %s", sandbox->id, cause->message);
    if (!sandbox_is_running(sandbox)) {
        /* Whatever the cause, it is not the client's doing. */
        struct error err = *cause;
        err.code = cause->code == ETIMEDOUT || cause->code == EAGAIN ? cause->code : EIO;
        sandbox->starting.on_started(sandbox->starting.owner, NULL, &err);
    }
    sandbox_free(sandbox);
}

static void set_deadline(struct sandbox *sandbox, double seconds)
{
    struct ev_loop *loop = sandbox->registry->supply.loop;
    sandbox->ends_at = ev_now(loop) + seconds;
    ev_timer_stop(loop, &sandbox->deadline);
    ev_timer_set(&sandbox->deadline, seconds, 0);
    ev_timer_start(loop, &sandbox->deadline);
}

static struct pool *pool_of(const struct sandbox *sandbox)
{
    return sandbox->registry->pools[sandbox->settings - sandbox->registry->options->templates];
}

static struct error *explain_late_start(const struct sandbox *sandbox, struct error *err)
{
    const struct pool *pool = pool_of(sandbox);
    error_format(err, ETIMEDOUT, "no sandbox was ready in %g s", START_TIMEOUT_SECONDS);
    if (pool_failure(pool))
        return error_suffix(err, "Earlier, %s", pool_failure(pool)->message);
    if (!pool_is_serving(pool))
        return error_suffix(err, "The template '%s' is still starting", sandbox->template_id);
    return err;
}

static void on_deadline(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct sandbox *sandbox = timer->data;
    struct error err;
    if (sandbox_is_running(sandbox))
        sandbox_kill(sandbox, "its timeout passed");
    else
        sandbox_lose(sandbox, explain_late_start(sandbox, &err));
}

/* The ceiling counts from the start, so a timeout of the whole ceiling is cut to what is left. */
static int limit_timeout(const struct registry *registry, double age_seconds, uint32_t seconds,
                         double *out, struct error *err)
{
    uint32_t ceiling = registry->options->max_lifetime_seconds;
    if (seconds > ceiling)
        return error_set(err, EINVAL,
                         "timeout is over this server's limit of %u s (--max-lifetime-seconds)",
                         ceiling);
    *out = MAX(0, MIN(seconds, ceiling - age_seconds));
    return 0;
}

int sandbox_set_timeout(struct sandbox *sandbox, uint32_t seconds, struct error *err)
{
    double age_seconds = ev_now(sandbox->registry->supply.loop) - sandbox->started_at, allowed;
    if (limit_timeout(sandbox->registry, age_seconds, seconds, &allowed, err) < 0)
        return error_result(err);
    set_deadline(sandbox, allowed);
    return 0;
}

static bool on_configured(void *owner, const struct frame *frame)
{
    struct sandbox *sandbox = owner;
    struct registry *registry = sandbox->registry;
    if (frame->type != MESSAGE_ACCEPTED)
        return false;
    stream_close(take_pointer(&sandbox->starting.stream));

    sandbox->serial = ++registry->last_serial;
    TAILQ_REMOVE(&registry->sandboxes, sandbox, link);
    TAILQ_INSERT_TAIL(&registry->sandboxes, sandbox, link);
    sandbox->started_at = ev_now(registry->supply.loop);
    set_deadline(sandbox, sandbox->starting.timeout_seconds);
    sandbox_log_add(&sandbox->log, "started");
    sandbox->starting.on_started(sandbox->starting.owner, sandbox, NULL);
    return true;
}

static void on_configure_failed(void *owner, const struct error *err)
{
    struct sandbox *sandbox = owner;
    sandbox->starting.stream = NULL;
    sandbox_lose(sandbox, err);
}

/* The server keeps no copy of the variables once they are sent. */
static int configure(struct sandbox *sandbox, struct error *err)
{
    static const struct stream_ops ops = { .on_frame = on_configured,
                                           .on_failed = on_configure_failed };
    AUTO_JSON json_t *given = take_pointer(&sandbox->starting.envs);
    AUTO_JSON json_t *tuning = take_pointer(&sandbox->starting.tuning);
    AUTO_JSON json_t *envs = json_pack("{ss ss}", "E2B_SANDBOX_ID", sandbox->id, "E2B_TEMPLATE_ID",
                                       sandbox->template_id);
    AUTO_BUFFER struct buffer text = { 0 };
    if (network_settings_add_envs(&sandbox->settings->network, envs) < 0 ||
        (sandbox->settings->envs && json_object_update(envs, sandbox->settings->envs) < 0) ||
        (given && json_object_update(envs, given) < 0) ||
        json_object_set(tuning, "envs", envs) < 0 || json_append(&text, tuning) < 0)
        return error_set(err, ENOMEM, "no memory for the sandbox's variables");
    if (stream_open(sandbox, &ops, sandbox, &sandbox->starting.stream, err) < 0)
        return error_result(err);
    channel_send(sandbox->starting.stream->channel, MESSAGE_CONFIGURE, buffer_data(&text),
                 buffer_size(&text));
    return 0;
}

int sandbox_set_network_rules(struct sandbox *sandbox, json_t *rules, policy_applied_fn *on_applied,
                              void *owner, struct error *err)
{
    AUTO_JSON json_t *policy = network_settings_make_policy(&sandbox->settings->network, rules);
    if (network_link_set_policy(sandbox->network, policy, on_applied, owner, err) < 0)
        return error_result(err);
    AUTO_JSON json_t *old = sandbox->network_rules;
    sandbox->network_rules = json_incref(rules);
    return 0;
}

/* Nobody waits for egress: until it has the policy, what the sandbox sends waits in its sockets. */
static int connect_network(struct sandbox *sandbox, struct error *err)
{
    const struct registry *registry = sandbox->registry;
    const struct instance *instance = sandbox->instance;
    if (instance->socket_count == 0)
        return 0;
    sandbox->network = network_link_new(registry->supply.loop, registry->egress, instance->sockets,
                                        instance->socket_count, &sandbox->log);
    if (!sandbox->network)
        return error_set(err, ENOMEM, "no memory for the sandbox's network");
    return sandbox_set_network_rules(sandbox, sandbox->network_rules, NULL, NULL, err);
}

static void on_instance_lost(void *owner, UNUSED struct instance *instance, const struct error *err)
{
    sandbox_lose(owner, err);
}

static void on_pool_answer(void *owner, struct instance *instance, const struct error *failure)
{
    static const struct instance_ops ops = { .on_lost = on_instance_lost };
    struct sandbox *sandbox = owner;
    if (!instance) {
        sandbox_lose(sandbox, failure);
        return;
    }
    sandbox->instance = instance;
    instance_set_owner(instance, &ops, sandbox);
    struct error err;
    if (configure(sandbox, &err) < 0 || connect_network(sandbox, &err) < 0)
        sandbox_lose(sandbox, &err);
}

static int check_quota(const struct registry *registry, const struct key *key, struct error *err)
{
    if (key->max_sandboxes == 0)
        return 0;
    uint32_t owned = 0;
    const struct sandbox *sandbox;
    TAILQ_FOREACH (sandbox, &registry->sandboxes, link)
        owned += streq(sandbox->owner, key->hash);
    if (owned >= key->max_sandboxes)
        return error_set(err, EAGAIN, "the API key '%s' is at its quota of %u sandboxes", key->name,
                         key->max_sandboxes);
    return 0;
}

static int check_capacity(const struct registry *registry, struct error *err)
{
    if (registry->count >= registry->options->max_sandboxes)
        return error_set(err, EAGAIN,
                         "the server is at its limit of %u sandboxes (--max-sandboxes)",
                         registry->options->max_sandboxes);
    uint64_t available_mb = host_memory_available_bytes(&registry->supply.host->cgroups) / MIB;
    if (available_mb < registry->options->min_free_mb)
        return error_set(err, EAGAIN,
                         "the host is short of memory: %ju MB are available, and %u MB are kept "
                         "free (--min-free-mb)",
                         (uintmax_t)available_mb, registry->options->min_free_mb);
    return 0;
}

int registry_create(struct registry *registry, const struct sandbox_request *request,
                    sandbox_started_fn *on_started, void *owner, struct sandbox **out,
                    struct error *err)
{
    double allowed;
    if (limit_timeout(registry, 0, request->timeout_seconds, &allowed, err) < 0 ||
        network_settings_check_ports(&request->settings->network, request->network_rules,
                                     request->settings->limits.max_ports, err) < 0 ||
        check_quota(registry, request->key, err) < 0 || check_capacity(registry, err) < 0)
        return error_result(err);

    AUTO_JSON json_t *tuning = NULL;
    if (tuning_read(request->metadata, &request->settings->limits, &tuning, err) < 0)
        return error_result(err);

    AUTO_FREE struct sandbox *sandbox = calloc(1, sizeof *sandbox);
    if (!sandbox)
        return error_errno(err, "create a sandbox");
    if (secret_generate(sandbox->id, sizeof sandbox->id, err) < 0 ||
        secret_generate(sandbox->envd_token, sizeof sandbox->envd_token, err) < 0 ||
        secret_generate(sandbox->traffic_token, sizeof sandbox->traffic_token, err) < 0)
        return error_result(err);
    struct sandbox **slot = tsearch(sandbox, &registry->by_id, compare_ids);
    if (!slot || *slot != sandbox)
        return error_set(err, ENOMEM, "cannot register the sandbox");

    memcpy(sandbox->owner, request->key->hash, sizeof sandbox->owner);
    sandbox->registry = registry;
    sandbox->settings = request->settings;
    sandbox->template_id = request->template_id;
    sandbox->metadata = json_incref(request->metadata);
    sandbox->network_rules = json_incref(request->network_rules);
    sandbox_log_init(&sandbox->log, sandbox->id);
    sandbox->starting.envs = json_incref(request->envs);
    sandbox->starting.tuning = take_pointer(&tuning);
    sandbox->starting.timeout_seconds = request->timeout_seconds;
    sandbox->starting.on_started = on_started;
    sandbox->starting.owner = owner;
    sandbox->starting.waiter =
        (struct pool_waiter){ .on_answer = on_pool_answer, .owner = sandbox };
    TAILQ_INSERT_TAIL(&registry->sandboxes, sandbox, link);
    registry->count++;

    ev_init(&sandbox->deadline, on_deadline);
    sandbox->deadline.data = sandbox;
    set_deadline(sandbox, START_TIMEOUT_SECONDS);
    pool_wait(pool_of(sandbox), &sandbox->starting.waiter);
    *out = take_pointer(&sandbox);
    return 0;
}

struct sandbox *registry_find(const struct registry *registry, const char *id)
{
    struct sandbox **slot = tfind(id, &registry->by_id, compare_ids);
    return slot && sandbox_is_running(*slot) ? *slot : NULL;
}

void registry_end_revoked(struct registry *registry, const struct keys *keys)
{
    struct error revoked;
    error_format(&revoked, EKEYREJECTED, "the API key was revoked");
    for (struct sandbox *next = TAILQ_FIRST(&registry->sandboxes), *sandbox; (sandbox = next);) {
        next = TAILQ_NEXT(sandbox, link);
        if (keys_find_hash(keys, sandbox->owner))
            continue;
        if (!sandbox_is_running(sandbox))
            sandbox->starting.on_started(sandbox->starting.owner, NULL, &revoked);
        sandbox_kill(sandbox, "its key was revoked");
    }
}

int registry_init(struct registry *registry, struct ev_loop *loop, const struct host *host,
                  const struct options *options, struct error *err)
{
    *registry = (struct registry){ .options = options, .supply = { .loop = loop, .host = host } };
    TAILQ_INIT(&registry->sandboxes);
    registry->started_at = ev_now(loop);
    if (options->templates[0].limits.max_ports > 0 &&
        egress_new(loop, host->egress_program_fd, options->network.dns_servers, &registry->egress,
                   err) < 0)
        return error_result(err);
    for (size_t i = 0; i < options->template_count; i++) {
        registry->pools[i] = pool_new(&registry->supply, &host->images[i], &options->templates[i]);
        if (!registry->pools[i])
            return error_set(err, ENOMEM, "no memory for the pool");
    }
    return 0;
}

static void on_stop_timeout(UNUSED struct ev_loop *loop, UNUSED ev_timer *timer, UNUSED int events)
{
    log_error("some sandboxes had not exited %g s after being killed", STOP_TIMEOUT_SECONDS);
}

void registry_done(struct registry *registry)
{
    if (!registry->options)
        return;
    while (!TAILQ_EMPTY(&registry->sandboxes))
        sandbox_kill(TAILQ_FIRST(&registry->sandboxes), "the server is stopping");
    for (size_t i = 0; i < ARRAY_SIZE(registry->pools); i++)
        pool_free(take_pointer(&registry->pools[i]));
    egress_free(take_pointer(&registry->egress));

    ev_timer patience;
    ev_timer_init(&patience, on_stop_timeout, STOP_TIMEOUT_SECONDS, 0);
    ev_timer_start(registry->supply.loop, &patience);
    while (registry->supply.count > 0 && ev_is_active(&patience))
        ev_run(registry->supply.loop, EVRUN_ONCE);
    ev_timer_stop(registry->supply.loop, &patience);
}
