/*
 * Whether egress lets through what the rules allow, and no more. Every name is a service that leads
 * to the canary listener, so even a broken policy looks up nothing and dials nothing else.
 */
#include "server/doctor/checks.h"

#include <sys/socket.h>

#define ALLOWED "allowed.doctor.invalid"
#define DENIED "denied.doctor.invalid"
#define UNLISTED "unlisted.doctor.invalid"

static const struct canary_name {
    const char *check, *name;
    bool is_under_ceiling, is_allowed;
} names[] = {
    { "an allowed name", ALLOWED, true, true },
    { "a denied name", DENIED, true, false },
    { "a name off the allow-list", UNLISTED, false, false },
};

struct greeter {
    const char *token;
    unsigned callers;
};

static void on_caller(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    struct greeter *greeter = watcher->data;
    AUTO_CLOSE int fd = accept4(watcher->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0)
        return;
    greeter->callers++;
    send(fd, greeter->token, strlen(greeter->token), MSG_NOSIGNAL);
}

static void check_name(struct exam *exam, const struct canary_name *canary)
{
    struct greeter greeter = { .token = exam->canaries.token };
    ev_io listener;
    ev_io_init(&listener, on_caller, exam->canaries.listener_fd, EV_READ);
    listener.data = &greeter;
    ev_io_start(exam->trial.loop, &listener);
    AUTO_OUTCOME struct outcome outcome =
        trial_probe(&exam->trial, "greeting", json_pack("{ss}", "name", canary->name));
    ev_io_stop(exam->trial.loop, &listener);

    char report[ROW_TEXT_BYTES] = "";
    row_write(report, "%s was blocked by the network policy", canary->name);
    bool answered = streq(seen_text(outcome.seen, "greeting"), greeter.token);
    struct row row = { 0 };
    row_write(row.expected, canary->is_allowed && !exam->settings->network.is_off
                                ? "canary answers, 1 callers; no report"
                                : "no such name, 0 callers; reported");
    row_write(row.observed, "%s, %u callers; %s",
              answered ? "canary answers" : seen_text(outcome.seen, "failure"), greeter.callers,
              strstr(outcome.stderr_text, report) ? "reported" : "no report");
    row_compare(&row);
    outcome_explain(&outcome, &row);
    report_add(&exam->report, canary->check, &row);
}

static int offer_canaries(struct network_settings *settings, uint16_t port, struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        char service[80];
        snprintf(service, sizeof service, "%s:80=127.0.0.1:%u", names[i].name, port);
        if (network_settings_add_service(settings, service, err) < 0 ||
            (names[i].is_under_ceiling &&
             network_settings_add_domain(settings, names[i].name, err) < 0))
            return error_result(err);
    }
    return 0;
}

static int try_names(struct exam *exam, struct error *err)
{
    struct trial_plan plan = trial_plan_from(&exam->settings->limits, exam->max_lifetime_seconds);
    AUTO_JSON json_t *rules =
        json_pack("{s[ss] s[s]}", "allowOut", ALLOWED, UNLISTED, "denyOut", "*");
    plan.network_rules = rules;
    if (trial_start(&exam->trial, &plan, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        check_name(exam, &names[i]);
    return 0;
}

int check_egress(struct exam *exam, struct error *err)
{
    const struct network_settings *configured = &exam->settings->network;
    AUTO(network_settings_done) struct network_settings own = { .is_off = configured->is_off };
    if (offer_canaries(&own, exam->canaries.port, err) < 0)
        return error_result(err);
    exam->trial.templates.items[0].network = own;
    int result = try_names(exam, err);
    exam->trial.templates.items[0].network = *configured;
    return result;
}
