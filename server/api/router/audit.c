#include "server/api/router/audit.h"

#include "server/base/log.h"

#include <stdio.h>

#define SUMMARY_SECONDS 60
#define SUMMED_EVENTS_MAX 256 /* any further one gets a line each time */

static const struct {
    const char *name;
    bool is_summed;
} acts[] = {
    [ACT_LIST] = { "list", true },
    [ACT_INSPECT] = { "inspect", true },
    [ACT_READ_METRICS] = { "read_metrics", true },
    [ACT_READ_LOG] = { "read_log", true },
    [ACT_READ_HISTORY] = { "read_history", false },
    [ACT_READ_FILES] = { "read_files", false },
    [ACT_PAUSE] = { "pause", false },
    [ACT_KILL] = { "kill", false },
};

static bool write_event(const struct audit_event *event, struct log_field last)
{
    return log_always(LOG_FIELDS(LOG_TEXT("sandbox", event->sandbox),
                                 LOG_TEXT("act", acts[event->act].name),
                                 LOG_TEXT("admin", event->admin), LOG_TEXT("owner", event->owner),
                                 LOG_TEXT("route", event->route), last),
                      "audit");
}

/* Those that the log does not take are kept for the next time. */
static void tell_of_repeats(struct audit *audit)
{
    const char *name;
    json_t *entry;
    void *next;
    json_object_foreach_safe(audit->repeats, next, name, entry)
    {
        struct audit_event event;
        json_int_t count;
        int act;
        json_unpack(entry, "[Iissss]", &count, &act, &event.admin, &event.owner, &event.sandbox,
                    &event.route);
        event.act = (enum admin_act)act;
        if (count == 0 || write_event(&event, LOG_NUMBER("repeats", count)))
            json_object_del(audit->repeats, name);
    }
}

static void on_minute(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct audit *audit = timer->data;
    tell_of_repeats(audit);
    if (json_object_size(audit->repeats) == 0)
        ev_timer_stop(loop, timer);
}

/* Without room or memory, its repeats get lines of their own. */
static void await_repeats(struct audit *audit, const char *name, const struct audit_event *event)
{
    audit->repeats = audit->repeats ?: json_object();
    if (json_object_size(audit->repeats) < SUMMED_EVENTS_MAX)
        json_object_set_new(audit->repeats, name,
                            json_pack("[iissss]", 0, (int)event->act, event->admin, event->owner,
                                      event->sandbox, event->route));
    if (ev_is_active(&audit->minute))
        return;
    ev_timer_init(&audit->minute, on_minute, SUMMARY_SECONDS, SUMMARY_SECONDS);
    audit->minute.data = audit;
    ev_timer_start(audit->loop, &audit->minute);
}

int audit_record(struct audit *audit, const struct audit_event *event, struct error *err)
{
    char name[5 * LOG_NAME_BYTES];
    snprintf(name, sizeof name, "%d %s %s %s %s", (int)event->act, event->admin, event->owner,
             event->sandbox, event->route);
    json_t *count = json_array_get(json_object_get(audit->repeats, name), 0);
    if (count)
        return json_integer_set(count, json_integer_value(count) + 1);
    if (!write_event(event, (struct log_field){ 0 }))
        return error_set(err, ETIMEDOUT,
                         "the server's log is not being read, and an administrator's request is "
                         "served only once it is logged");
    if (acts[event->act].is_summed)
        await_repeats(audit, name, event);
    return 0;
}

void audit_done(struct audit *audit)
{
    if (ev_is_active(&audit->minute))
        ev_timer_stop(audit->loop, &audit->minute);
    tell_of_repeats(audit);
    json_decref(take_pointer(&audit->repeats));
}
