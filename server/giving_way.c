#include "server/giving_way.h"

#include "server/builds/builds.h"
#include "server/sandboxes/fleet.h"
#include "server/sandboxes/metering.h"

/* New connections wait during a lull, so the first is short, and each failure doubles the next. */
#define FIRST_LULL_SECONDS 2
#define LULL_MAX_SECONDS 64
#define LONG_CHANGE_SECONDS 1.0
#define LONG_CHANGES_MAX_SECONDS 60.0
#define TICK_SECONDS 0.05

static bool is_still_wanted(const struct giving_way *way)
{
    return way->supervision->orders.replacement_stage == REPLACEMENT_READY && !*way->stop_requests;
}

static void on_tick(UNUSED struct ev_loop *loop, UNUSED ev_timer *timer, UNUSED int events)
{
}

/* Returns false if the time ran out. */
static bool run_until(const struct giving_way *way, bool (*is_done)(const struct giving_way *),
                      double seconds, double tick_seconds)
{
    struct ev_loop *loop = way->registry->supply.loop;
    ev_timer tick, patience;
    ev_now_update(loop);
    ev_timer_init(&tick, on_tick, tick_seconds, tick_seconds);
    ev_timer_init(&patience, on_tick, seconds, 0);
    ev_timer_start(loop, &tick);
    ev_timer_start(loop, &patience);
    while (!is_done(way) && ev_is_active(&patience))
        ev_run(loop, EVRUN_ONCE);
    ev_timer_stop(loop, &tick);
    ev_timer_stop(loop, &patience);
    return is_done(way);
}

static bool has_no_long_change(const struct giving_way *way)
{
    return !is_still_wanted(way) || !fleet_is_changing(way->registry, LONG_CHANGE_SECONDS);
}

/* A request that has reached its sandbox needs no more of this server than to pass bytes on. */
static bool is_quiet(const struct giving_way *way)
{
    return !is_still_wanted(way) ||
           (!fleet_is_changing(way->registry, 0) &&
            http_server_count_unanswered(way->http) <= fleet_count_streams(way->registry));
}

/* Leaves the listener closed if it succeeds. A client that dawdles is not waited for twice. */
static int await_lull(const struct giving_way *way, struct error *err)
{
    for (int seconds = FIRST_LULL_SECONDS; seconds <= LULL_MAX_SECONDS; seconds *= 2) {
        run_until(way, has_no_long_change, LONG_CHANGES_MAX_SECONDS, TICK_SECONDS);
        http_server_set_accepting(way->http, false);
        run_until(way, is_quiet, seconds, TICK_SECONDS);
        fleet_flush(way->registry);
        if (!is_still_wanted(way))
            return error_set(err, ESHUTDOWN, "it is stopping");
        if (!fleet_is_changing(way->registry, 0))
            return 0;
        http_server_set_accepting(way->http, true);
    }
    return error_set(err, EBUSY, "its sandboxes were being saved or restored the whole time");
}

bool giving_way_hand_over(const struct giving_way *way)
{
    struct supervision *supervision = way->supervision;
    struct error err;
    if (await_lull(way, &err) < 0 || fleet_prepare_handover(way->registry, &err) < 0 ||
        supervision_say(supervision, SUPERVISION_RELEASED, &err) < 0)
        supervision_report_failure(supervision, &err);
    /* The supervisor answers a failure at once, and limits the successor's time. */
    while (supervision->orders.replacement_stage == REPLACEMENT_READY)
        supervision_receive(supervision);
    ev_now_update(way->registry->supply.loop);
    if (supervision->orders.replacement_stage == REPLACEMENT_DONE)
        return true;
    http_server_set_accepting(way->http, true);
    return false;
}

static void pass_connection(void *supervision, int fd)
{
    supervision_pass_connection(supervision, fd);
}

static bool has_lingered_enough(const struct giving_way *way)
{
    return *way->stop_requests || way->supervision->orders.stop_count > 0 ||
           (!http_server_has_requests(way->http) && fleet_has_let_go(way->registry));
}

_Noreturn void giving_way_linger(const struct giving_way *way, double seconds)
{
    fleet_let_go(way->registry);
    builds_close(way->registry->library, "the server was replaced");
    http_server_retire(way->http, pass_connection, way->supervision);
    if (!run_until(way, has_lingered_enough, seconds, 1))
        log_info("the replaced server cuts its last streams (--drain-seconds)");
    http_server_say_farewell(way->http);
    metering_save(way->registry);
    supervision_done(way->supervision);
    _exit(EXIT_SUCCESS);
}
