#include "server/gate.h"

#include "server/api/native/routes.h"
#include "server/base/log.h"
#include "server/base/tally.h"
#include "server/builds/builds.h"
#include "server/sandboxes/fleet.h"

#define POLL_SECONDS 0.5

static int reload(struct keys *keys, struct error *err)
{
    if (keys_load(keys, keys->data_fd, err) < 0)
        return error_result(err);
    /* Revoking the last key leaves an empty list, so this is an accident. */
    return keys->file_fd < 0 ? error_set(err, ENOENT, "data/keys.json is missing") : 0;
}

static bool is_admin(void *context, const char *hash)
{
    const struct router *router = context;
    const struct key *key = keys_find_hash(router->keys, hash);
    return key && key_is_admin(key, router->registry->options->metrics_key);
}

static bool refresh_keys(struct gate *gate)
{
    struct keys *keys = gate->router->keys;
    if (keys_are_current(keys))
        return true;

    LOG_WITHIN(&(struct log_context){ 0 }); /* whichever request notices, it is not the cause */
    struct error err;
    int result = reload(keys, &err);
    if (gate->http)
        http_server_cut_former_admins(gate->http, is_admin, gate->router);
    /* The sandboxes and the store are now its successor's. */
    if (gate->router->registry->is_retired)
        return result == 0;
    if (result < 0) {
        if (!streq(err.message, gate->failure.message))
            log_error("refusing every request until the keys can be read: %s", err.message);
        gate->failure = err;
        return false;
    }
    if (gate->failure.code)
        log_info("the keys can be read again");
    gate->failure = (struct error){ 0 };
    builds_follow_keys(gate->router->registry->library, keys);
    fleet_follow_keys(gate->router->registry, keys);
    return true;
}

static void on_poll(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    refresh_keys(timer->data);
}

void gate_init(struct gate *gate, struct router *router, const struct console *console,
               const struct allowed_hosts *allowed_hosts, bool listens_on_loopback)
{
    *gate = (struct gate){ .router = router,
                           .console = console,
                           .allowed_hosts = allowed_hosts,
                           .listens_on_loopback = listens_on_loopback };
    ev_timer_init(&gate->poll, on_poll, 0, POLL_SECONDS);
    gate->poll.data = gate;
    ev_timer_start(router->registry->supply.loop, &gate->poll);
}

void gate_done(struct gate *gate)
{
    if (gate->router)
        ev_timer_stop(gate->router->registry->supply.loop, &gate->poll);
}

static void refuse_for_keys(struct request *request)
{
    static const char message[] = "the server cannot read its keys; its log says why";
    if (streq(request_path(request), NATIVE_READY_PATH))
        native_reply_not_ready(request, "failing", message);
    else
        request_reply_error(request, 503, message);
}

/*
 * Under a sandbox's name, its own servers judge which pages may use them. No credential of ours
 * goes with a page's requests by itself, as a cookie would.
 */
static int check_pages(const struct gate *gate, struct request *request,
                       const struct destination *destination, struct error *err)
{
    if (destination->is_named && destination->service == SERVICE_PORT)
        return 0;
    if (destination->is_signed)
        request_share_with_pages(request);
    bool is_upgrade = streq(request_method(request), "GET") && request_header(request, "Upgrade");
    if (origin_check(gate->allowed_hosts, gate->listens_on_loopback,
                     destination->is_named ? NULL : request_header(request, "Host"),
                     destination->is_signed ? NULL : request_header(request, "Origin"), is_upgrade,
                     err) == 0)
        return 0;
    tally_refusal(REFUSAL_ORIGIN);
    return error_result(err);
}

/* Under a name that is not ours, the page would load and then fail without saying why. */
static void serve_console(const struct gate *gate, struct request *request)
{
    struct error err;
    if (origin_check_own_page(gate->allowed_hosts, request_header(request, "Host"), &err) == 0) {
        console_reply(gate->console, request);
        return;
    }
    tally_refusal(REFUSAL_ORIGIN);
    request_fail(request, &err);
}

void gate_handle(void *owner, struct request *request)
{
    struct gate *gate = owner;
    struct destination destination;
    struct error err;
    if (destination_find(request, &gate->router->registry->options->domain, &destination, &err) <
            0 ||
        check_pages(gate, request, &destination, &err) < 0)
        request_fail(request, &err);
    else if (destination.service == SERVICE_CONTROL && !destination.is_named &&
             console_is_asked_for(gate->console, request))
        serve_console(gate, request);
    else if (!refresh_keys(gate))
        refuse_for_keys(request);
    else
        router_handle(gate->router, request);
}
