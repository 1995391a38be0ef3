/*
 * Start-up has three stages: arrange the host and open what needs privilege; drop it and bring up
 * one real sandbox; only then read from the network and publish the env file. A successor inherits
 * most of the first stage, and after a crash it skips the sandbox.
 */
#include "server/serve.h"

#include "server/api/e2b/routes.h"
#include "server/api/e2b/sandbox_routes.h"
#include "server/api/e2b/volume_routes.h"
#include "server/api/jupyter/channels.h"
#include "server/api/jupyter/routes.h"
#include "server/api/mcp/routes.h"
#include "server/api/native/routes.h"
#include "server/api/ports/routes.h"
#include "server/banner.h"
#include "server/base/log.h"
#include "server/builds/builds.h"
#include "server/foundation.h"
#include "server/gate.h"
#include "server/giving_way.h"
#include "server/host/env_file.h"
#include "server/host/host.h"
#include "server/http/http.h"
#include "server/http/listener.h"
#include "server/sandboxes/fleet.h"
#include "server/sandboxes/metering.h"
#include "server/sandboxes/stopping.h"
#include "server/sandboxes/volume_use.h"

#include <math.h>
#include <signal.h>

#define DRAIN_SIGNAL SIGUSR1
#define REPLACE_SIGNAL SIGUSR2
/* The service manager is asked for more time for as long as a stop goes on. */
#define NOTICE_INTERVAL_SECONDS 5.0
#define STOP_EXTENSION_US (120 * 1000 * 1000)

static const struct route *const route_tables[] = {
    e2b_routes,        e2b_sandbox_routes, native_routes,  mcp_routes, port_routes,
    e2b_volume_routes, e2b_content_routes, jupyter_routes, NULL
};
static const int stop_signals[] = { SIGTERM, SIGINT, SIGHUP };

struct server {
    struct options *options;
    const struct serve_start *start;
    struct supervision *supervision;
    struct host host;
    struct listener listener;
    char url_host[HOST_NAME_BYTES]; /* without brackets */
    char url[HOST_NAME_BYTES + sizeof "https://:65535"];
    struct tls tls;
    struct keys keys;
    struct audit audit;
    struct vault vault;

    struct ev_loop *loop;
    ev_signal signal_watchers[ARRAY_SIZE(stop_signals)];
    /* A signal may be sent to this process and to the supervisor alike, and then counts once. */
    unsigned stop_signal_count, stop_requests;
    ev_check after_events;
    ev_io keeper_watcher;
    bool keeper_has_died;
    ev_signal drain_watcher, replace_watcher;
    bool drain_is_asked;
    struct registry registry;
    struct library library;
    struct router router;
    struct console console;
    struct gate gate;
    struct http_server *http;
};

/* The URL keeps the address, which needs no DNS, unless only the API's name fits the certificate.
 */
static void fit_url_to_certificate(struct server *server)
{
    const struct domain *domain = &server->options->registry.domain;
    char api[HOST_NAME_BYTES], port[HOST_NAME_BYTES];
    snprintf(api, sizeof api, DOMAIN_API_PREFIX "%s", domain->name);
    snprintf(port, sizeof port, "1-id.%s", domain->name);
    if (*domain->name && !tls_is_for(&server->tls, port))
        log_warning("the TLS certificate is not for *.%s, so clients will refuse it for the names "
                    "under --domain",
                    domain->name);
    if (tls_is_for(&server->tls, server->url_host))
        return;
    if (*domain->name && tls_is_for(&server->tls, api)) {
        memcpy(server->url_host, api, sizeof api);
        snprintf(server->url, sizeof server->url, "https://" DOMAIN_API_PREFIX "%s",
                 domain->authority);
        return;
    }
    log_warning("the TLS certificate is not for %s, the address in the env file; clients must put "
                "the certificate's name in its place",
                server->url_host);
}

/* After all that forks, so that no other process ever holds the private key. */
static int set_up_tls(struct server *server, struct error *err)
{
    const struct listen_options *options = &server->options->listen;
    const struct listener *listener = &server->listener;
    snprintf(server->url, sizeof server->url, "%s://%s", options->tls_key ? "https" : "http",
             listener->reachable);
    snprintf(server->url_host, sizeof server->url_host, "%s", listener->reachable_host);
    domain_follow_listener(&server->options->registry.domain, listener->port);
    if (options->tls_key &&
        tls_load(&server->tls, options->tls_certificate, options->tls_key, err) < 0)
        return error_result(err);
    if (options->tls_key)
        fit_url_to_certificate(server);
    else if (!listener->is_loopback)
        log_warning("listening on %s without TLS: keys, code and data cross the network in the "
                    "clear. Give --tls-cert and --tls-key",
                    listener->bound);
    return 0;
}

/* Likewise. Without the key, all but secrets still works. */
static void open_vault(struct server *server)
{
    struct error err;
    if (vault_open(&server->vault, server->host.state.fd, &err) < 0)
        log_warning("secrets cannot be used: %s: %s", server->host.state.path, err.message);
}

static int load_keys(struct server *server, struct error *err)
{
    const struct state_dir *state = &server->host.state;
    return keys_load(&server->keys, state->data_fd, err) < 0 ? error_wrap(err, "%s", state->path)
                                                             : 0;
}

static int prepare_first(struct server *server, struct error *err)
{
    struct host *host = &server->host;
    struct options *options = server->options;
    if (host_init(host, &options->host, &options->templates, options->registry.max_sandboxes, true,
                  err) < 0 ||
        listener_open(&server->listener, options->listen.address, err) < 0 ||
        foundation_lay(options, host, &server->listener, server->start->argv, server->supervision,
                       err) < 0)
        return error_result(err);
    host->supervision = server->supervision;
    open_vault(server);
    if (set_up_tls(server, err) < 0 || load_keys(server, err) < 0)
        return error_result(err);
    if (env_file_prepare(&host->state, &server->keys, server->url, server->url_host,
                         domain_for_clients(&options->registry.domain), err) < 0)
        return error_wrap(err, "%s", host->state.path);
    return host_drop_privilege(host, err);
}

static int prepare_successor(struct server *server, struct error *err)
{
    const struct foundation *foundation = server->start->foundation;
    struct options *options = server->options;
    if (foundation_check(foundation, options, err) < 0 ||
        host_inherit(&server->host, &foundation->claims, &options->host, &options->templates,
                     options->registry.max_sandboxes, server->supervision, err) < 0)
        return error_result(err);
    server->listener = foundation->listener;
    if (!server->supervision->follows_crash && foundation_has_old_programs(foundation))
        log_warning("hutch-keeper or " SUPERVISOR_PROGRAM " has changed, and the old one runs "
                    "until the server is stopped and started");
    open_vault(server);
    if (set_up_tls(server, err) < 0 || host_drop_privilege(&server->host, err) < 0)
        return error_result(err);
    /* After a crash the sandboxes come first. The gate refuses requests until it has the keys. */
    int result = load_keys(server, err);
    return server->supervision->follows_crash ? 0 : result;
}

static void on_stop_signal(UNUSED struct ev_loop *loop, ev_signal *watcher, UNUSED int events)
{
    struct server *server = watcher->data;
    server->stop_signal_count++;
}

static void follow_orders(struct server *server)
{
    const struct orders *orders = &server->supervision->orders;
    server->stop_requests =
        MAX(MAX(server->stop_signal_count, orders->stop_count), server->keeper_has_died);
    server->drain_is_asked |= orders->drains;
    if (server->http)
        http_server_set_closing(server->http, orders->replacement_stage != REPLACEMENT_NONE);
}

static void on_events_done(UNUSED struct ev_loop *loop, ev_check *watcher, UNUSED int events)
{
    follow_orders(watcher->data);
}

void serve_hold_signals(void)
{
    sigset_t held;
    sigemptyset(&held);
    sigaddset(&held, DRAIN_SIGNAL);
    sigaddset(&held, REPLACE_SIGNAL);
    sigprocmask(SIG_BLOCK, &held, NULL);
}

static void on_replace_signal(UNUSED struct ev_loop *loop, ev_signal *watcher, UNUSED int events)
{
    const struct server *server = watcher->data;
    supervision_say(server->supervision, SUPERVISION_REPLACE, &(struct error){ 0 });
}

static void on_drain_signal(UNUSED struct ev_loop *loop, ev_signal *watcher, UNUSED int events)
{
    struct server *server = watcher->data;
    server->drain_is_asked = true;
}

/* Without it no disk can be mounted, so a service manager should start the server afresh. */
static void on_keeper_gone(struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    struct server *server = watcher->data;
    ev_io_stop(loop, watcher);
    log_error("the keeper has died");
    server->keeper_has_died = true;
}

static int start_loop(struct server *server, struct error *err)
{
    server->loop = ev_default_loop(EVBACKEND_EPOLL | EVFLAG_SIGNALFD | EVFLAG_NOENV);
    if (!server->loop)
        return error_set(err, EIO, "cannot create the event loop");
    for (size_t i = 0; i < ARRAY_SIZE(stop_signals); i++) {
        struct sigaction inherited;
        /* nohup asks that a hang-up be ignored. */
        if (stop_signals[i] == SIGHUP && sigaction(SIGHUP, NULL, &inherited) == 0 &&
            inherited.sa_handler == SIG_IGN)
            continue;
        ev_signal_init(&server->signal_watchers[i], on_stop_signal, stop_signals[i]);
        server->signal_watchers[i].data = server;
        ev_signal_start(server->loop, &server->signal_watchers[i]);
    }
    ev_signal_init(&server->drain_watcher, on_drain_signal, DRAIN_SIGNAL);
    server->drain_watcher.data = server;
    ev_signal_start(server->loop, &server->drain_watcher);
    ev_signal_init(&server->replace_watcher, on_replace_signal, REPLACE_SIGNAL);
    server->replace_watcher.data = server;
    ev_signal_start(server->loop, &server->replace_watcher);
    supervision_watch(server->supervision, server->loop);
    ev_check_init(&server->after_events, on_events_done);
    ev_set_priority(&server->after_events, EV_MINPRI);
    server->after_events.data = server;
    ev_check_start(server->loop, &server->after_events);
    ev_io_init(&server->keeper_watcher, on_keeper_gone, server->host.keeper.fd, EV_READ);
    server->keeper_watcher.data = server;
    if (server->host.has_disks)
        ev_io_start(server->loop, &server->keeper_watcher);
    return 0;
}

static int open_store(struct server *server, struct fleet_stock *stock, struct error *err)
{
    server->registry.secrets.vault = &server->vault;
    library_init(&server->library, &server->registry);
    if (fleet_open_store(&server->registry, server->host.state.data_fd, stock, err) < 0 ||
        library_load(&server->library, err) < 0)
        return error_wrap(err, "%s", server->host.state.path);
    return 0;
}

static int load_fleet(struct server *server, struct fleet_stock *stock, struct error *err)
{
    if (fleet_load(&server->registry, stock, err) < 0)
        return error_wrap(err, "%s", server->host.state.path);
    supervision_drop_holdings(server->supervision);
    builds_open(&server->library, server->start->foundation && !server->supervision->follows_crash
                                      ? "the server was replaced"
                                      : "the server crashed");
    builds_follow_keys(&server->library, &server->keys);
    fleet_follow_keys(&server->registry, &server->keys);
    server->registry.on_cell = channels_note_cell;
    channels_watch_all(&server->registry);
    return 0;
}

static void on_drain_over(UNUSED struct ev_loop *loop, UNUSED ev_timer *timer, UNUSED int events)
{
    log_info("the drain has run out of time (--drain-seconds)");
}

/* The service manager hears no STOPPING yet: it would hold the drain to its time for a stop. */
static void drain(struct server *server)
{
    uint32_t seconds = server->options->drain_seconds;
    server->registry.is_draining = true;
    log_info("draining: no new sandboxes, and up to %u s for the running ones to end", seconds);
    supervision_notify(server->supervision, false, "STATUS=Draining, for up to %u s", seconds);

    ev_timer patience;
    ev_timer_init(&patience, on_drain_over, seconds, 0);
    ev_timer_start(server->loop, &patience);
    while (ev_is_active(&patience) && !server->stop_requests &&
           (http_server_is_answering(server->http) || !fleet_is_at_rest(&server->registry)))
        ev_run(server->loop, EVRUN_ONCE);
    ev_timer_stop(server->loop, &patience);
}

/* Returns an exit status. */
static int save_sandboxes(struct server *server)
{
    uint32_t seconds = server->options->stop_seconds;
    struct stopping stopping;
    stopping_init(&stopping, &server->registry,
                  seconds == STOP_SECONDS_UNLIMITED ? INFINITY : (double)seconds,
                  STOPPING_STALL_SECONDS);
    for (double told_at = 0; server->stop_requests <= 1 && stopping_continue(&stopping);) {
        if (ev_now(server->loop) - told_at >= NOTICE_INTERVAL_SECONDS) {
            told_at = ev_now(server->loop);
            supervision_notify(server->supervision, false,
                               "EXTEND_TIMEOUT_USEC=%d\nSTATUS=Saving %zu sandboxes",
                               STOP_EXTENSION_US, stopping.unsaved_count);
        }
        ev_run(server->loop, EVRUN_ONCE);
    }
    size_t loss_count =
        stopping_finish(&stopping, server->stop_requests > 1 ? "a second signal came"
                                                             : "its time ran out (--stop-seconds)");
    return loss_count > 0 ? EXIT_WORK_LOST : EXIT_SUCCESS;
}

static void announce(const struct server *server)
{
    const struct options *options = server->options;
    const char *metrics_name = options->registry.metrics_key;
    const struct key *metrics_key =
        metrics_name ? keys_find_name(&server->keys, metrics_name) : NULL;
    if (metrics_name && !metrics_key)
        log_warning("--metrics-key: there is no key named '%s' yet; see hutchd keys --help",
                    metrics_name);
    if (metrics_key && metrics_key->is_admin)
        log_warning("--metrics-key: '%s' may only read the metrics, although it was created with "
                    "--admin",
                    metrics_name);
    if (!cgroup_can_freeze(&server->host.cgroups))
        log_warning("pausing is to disk only: the server has no writable cgroup freezer");
    /* A collector of JSON usually reads stdout too. */
    if (options->log_format == LOG_FORMAT_JSON)
        log_line(LOG_LEVEL_INFO, LOG_FIELDS(LOG_TEXT("url", server->url)), "ready");
    else
        banner_print(options, &server->host, &server->listener, &server->console, server->url);
    log_show_times();
}

static void on_passed_connection(void *owner, int fd)
{
    const struct server *server = owner;
    if (server->http)
        http_server_add_connection(server->http, fd);
    else
        close_fd(&fd);
}

static void on_use_elsewhere(void *owner, const char *sandbox_id)
{
    struct server *server = owner;
    if (!server->http || server->registry.is_retired)
        return;
    sandbox_keep_alive(sandbox_find(&server->registry, sandbox_id));
    volume_use_note_elsewhere(&server->registry, sandbox_id);
}

static void on_traffic_elsewhere(void *owner, const void *message, size_t size)
{
    struct server *server = owner;
    if (server->http)
        metering_take_over(&server->registry, message, size);
}

/* Nothing is read from the network until the loop next runs. */
static int start_http(struct server *server, struct error *err)
{
    server->audit.loop = server->loop;
    server->router =
        (struct router){ &server->registry, &server->keys, &server->audit, route_tables };
    gate_init(&server->gate, &server->router, &server->console,
              &server->options->listen.allowed_hosts, server->listener.is_loopback);
    server->supervision->on_connection = on_passed_connection;
    server->supervision->on_use = on_use_elsewhere;
    server->supervision->on_traffic = on_traffic_elsewhere;
    server->supervision->owner = server;
    const struct tls *tls = server->options->listen.tls_key ? &server->tls : NULL;
    int result = http_server_new(server->loop, take_fd(&server->listener.fd), tls, gate_handle,
                                 &server->gate, &server->http, err);
    server->gate.http = server->http;
    return result;
}

/* The gate goes on following the keys while the sandboxes are saved. */
static void stop_http(struct server *server)
{
    server->gate.http = NULL;
    http_server_free(take_pointer(&server->http));
}

static int say_serving(struct server *server, struct error *err)
{
    if (supervision_say(server->supervision, SUPERVISION_SERVING, err) < 0)
        return error_result(err);
    server->supervision->is_serving = true;
    return 0;
}

/* These two leave is_serving false if a stop comes first. */
static int begin_afresh(struct server *server, struct error *err)
{
    AUTO(fleet_stock_done) struct fleet_stock stock;
    if (open_store(server, &stock, err) < 0 || load_fleet(server, &stock, err) < 0 ||
        fleet_try_default(&server->registry, &server->stop_requests, err) < 0)
        return error_result(err);
    if (server->stop_requests)
        return 0;
    if (start_http(server, err) < 0)
        return error_result(err);
    announce(server);
    if (keeper_publish_env(&server->host.keeper, err) < 0 || say_serving(server, err) < 0)
        return error_result(err);
    supervision_notify(server->supervision, true, "READY=1\nSTATUS=Serving at %s", server->url);
    return 0;
}

static int take_over(struct server *server, struct error *err)
{
    struct supervision *supervision = server->supervision;
    bool is_planned = !supervision->follows_crash;
    /* What is available now leaves out what the sandboxes hold. */
    server->registry.mb_available_at_start = server->start->foundation->mb_available_at_start;
    if (is_planned && fleet_try_default(&server->registry, &server->stop_requests, err) < 0)
        return error_result(err);
    if (supervision_say(supervision, SUPERVISION_PREPARED, err) < 0)
        return error_result(err);
    /* After a crash, a stop must wait until there are sandboxes to save. */
    while (is_planned && !supervision->may_take_over && !server->stop_requests)
        ev_run(server->loop, EVRUN_ONCE);
    while (!is_planned && !supervision->may_take_over)
        supervision_receive(supervision);
    if (!supervision->may_take_over)
        return 0;
    if (supervision->failure.code)
        return error_result(memcpy(err, &supervision->failure, sizeof *err));

    AUTO(fleet_stock_done) struct fleet_stock stock;
    if (open_store(server, &stock, err) < 0 || start_http(server, err) < 0 ||
        say_serving(server, err) < 0)
        return error_result(err);
    log_show_times();
    if (load_fleet(server, &stock, err) < 0) {
        /* As a crash, since an orderly end would take the sandboxes along. */
        log_error("%s", err->message);
        _exit(EXIT_FAILURE);
    }
    log_line(LOG_LEVEL_INFO, LOG_FIELDS(LOG_NUMBER("sandboxes", server->registry.places_held)),
             "hutchd " HUTCH_VERSION " has taken over");
    return 0;
}

static void serve_until_told(struct server *server)
{
    const struct giving_way way = { server->supervision, &server->registry, server->http,
                                    &server->stop_requests };
    while (!server->stop_requests && !server->drain_is_asked) {
        if (server->supervision->orders.replacement_stage != REPLACEMENT_READY) {
            ev_run(server->loop, EVRUN_ONCE);
        } else if (giving_way_hand_over(&way)) {
            audit_done(&server->audit);
            ev_io_stop(server->loop, &server->keeper_watcher);
            giving_way_linger(&way, server->options->drain_seconds);
        }
        follow_orders(server);
    }
}

static int run(struct server *server, struct error *err)
{
    bool is_first = !server->start->foundation;
    /* The server's own account may be unable to reach the installation. */
    console_init(&server->console);
    if ((is_first ? prepare_first : prepare_successor)(server, err) < 0 ||
        start_loop(server, err) < 0 ||
        fleet_start(&server->registry, server->loop, &server->host, &server->options->registry,
                    &server->options->templates, err) < 0 ||
        (is_first ? begin_afresh : take_over)(server, err) < 0)
        return error_result(err);
    if (!server->supervision->is_serving)
        return 0;

    serve_until_told(server);
    if (!server->stop_requests)
        drain(server);
    supervision_notify(server->supervision, true,
                       "STOPPING=1\nSTATUS=Saving the running sandboxes");
    log_info("stopping; a second signal skips saving the running sandboxes");
    stop_http(server);
    builds_close(&server->library, "the server was stopped");
    return save_sandboxes(server);
}

int serve(struct options *options, const struct serve_start *start, struct error *err)
{
    struct server server = { .options = options,
                             .start = start,
                             .supervision = start->supervision,
                             .host = HOST_EMPTY,
                             .listener.fd = -1,
                             .keys = KEYS_EMPTY };
    int result = run(&server, err);

    stop_http(&server);
    gate_done(&server.gate);
    console_done(&server.console);
    audit_done(&server.audit);
    tls_done(&server.tls);
    builds_done(&server.library);
    fleet_end(&server.registry);
    keys_done(&server.keys);
    vault_done(&server.vault);
    close_fd(&server.listener.fd);
    host_done(&server.host);
    if (server.loop)
        ev_loop_destroy(server.loop);
    return result == EXIT_SUCCESS && server.keeper_has_died ? EXIT_FAILURE : result;
}
