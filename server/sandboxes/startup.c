#include "server/sandboxes/startup.h"

#include "server/sandboxes/profile.h"

#define UNSPECIFIC_READY_COMMAND "sleep 20"
#define UNSPECIFIC_SECONDS 20.0
#define RETRY_FIRST_SECONDS 0.02
#define RETRY_MAX_SECONDS 0.5

bool startup_is_needed(const json_t *profile)
{
    return profile_text(profile, "start") || profile_text(profile, "ready");
}

static bool is_unspecific(const json_t *profile)
{
    const char *ready = profile_text(profile, "ready");
    return !ready || (profile_text(profile, "start") && streq(ready, UNSPECIFIC_READY_COMMAND));
}

static bool awaits(const struct startup *startup, const char *what)
{
    return is_unspecific(startup->profile) &&
           streq(profile_text(startup->profile, "awaits") ?: "port", what);
}

void startup_cancel(struct startup *startup)
{
    if (!startup->instance)
        return;
    struct ev_loop *loop = take_pointer(&startup->instance)->supply->loop;
    errand_leave(&startup->start);
    errand_leave(&startup->ready);
    ev_timer_stop(loop, &startup->deadline);
    ev_timer_stop(loop, &startup->retry);
}

static void finish(struct startup *startup, struct error *err)
{
    if (err && *startup->tail)
        error_suffix(err, "The last output was: %s", startup->tail);
    startup_cancel(startup);
    startup->ops->on_done(startup->owner, err);
}

static void on_output(void *owner, bool is_stderr, const char *data, size_t size)
{
    struct startup *startup = owner;
    size_t length = strlen(startup->tail), added = MIN(size, STARTUP_TAIL_BYTES);
    size_t kept = MIN(length, STARTUP_TAIL_BYTES - added);
    memmove(startup->tail, startup->tail + length - kept, kept);
    for (const char *at = data + size - added; at < data + size; at++)
        startup->tail[kept++] = (char)((unsigned char)*at < ' ' ? ' ' : *at);
    startup->tail[kept] = '\0';
    if (startup->ops->on_output)
        startup->ops->on_output(startup->owner, is_stderr, data, size);
}

static void on_start_end(void *owner, const struct error *failure)
{
    struct startup *startup = owner;
    struct error err;
    startup->seen = "exit";
    if (failure)
        finish(startup, error_format(&err, EINVAL, "the template's start command failed: %s",
                                     failure->message));
    else if (awaits(startup, "exit"))
        finish(startup, NULL);
}

static void on_ready_end(void *owner, const struct error *failure)
{
    struct startup *startup = owner;
    struct error err;
    if (!failure) {
        startup->seen = "port";
        finish(startup, NULL);
    } else if (failure->code == ECHILD || failure->code == ETIME) {
        startup->retry.repeat = MIN(startup->retry.repeat * 1.5, RETRY_MAX_SECONDS);
        ev_timer_again(startup->instance->supply->loop, &startup->retry);
    } else {
        finish(startup, error_format(&err, EINVAL, "the template's ready command could not run: %s",
                                     failure->message));
    }
}

static void try_ready(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct startup *startup = timer->data;
    ev_timer_stop(loop, timer);
    if (awaits(startup, "nothing")) {
        /* Only a command that init has accepted is sure to run. */
        if (startup->start.is_accepted)
            finish(startup, NULL);
        else
            ev_timer_again(loop, timer);
        return;
    }
    const struct errand_command command = {
        .user = "",
        .program = STEP_PROGRAM,
        .args = awaits(startup, "port")
                    ? json_pack("[s]", "listens")
                    : json_pack("[ss]", "shell", profile_text(startup->profile, "ready")),
        .timeout_seconds = startup->seconds + 1,
    };
    struct error err;
    if (errand_run(&startup->ready, startup->instance, &command, &err) < 0)
        finish(startup, &err);
}

static void on_deadline(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct startup *startup = timer->data;
    struct error err;
    error_format(&err, EINVAL,
                 "the template's ready command did not pass within %g s (--max-ready-seconds)",
                 startup->seconds);
    finish(startup, is_unspecific(startup->profile) ? NULL : &err);
}

int startup_begin(struct startup *startup, struct instance *instance, const json_t *profile,
                  double max_seconds, struct error *err)
{
    static const struct errand_ops start_ops = { on_output, on_start_end };
    static const struct errand_ops ready_ops = { on_output, on_ready_end };
    *startup = (struct startup){
        .ops = startup->ops,
        .owner = startup->owner,
        .profile = profile,
        .start = { .ops = &start_ops, .owner = startup },
        .ready = { .ops = &ready_ops, .owner = startup },
        .seconds = is_unspecific(profile) ? MIN(max_seconds, UNSPECIFIC_SECONDS) : max_seconds,
        .seen = "nothing",
    };
    const char *start = profile_text(profile, "start");
    if (start) {
        const struct errand_command command = { .user = "",
                                                .program = STEP_PROGRAM,
                                                .args = json_pack("[ss]", "shell", start),
                                                .tag = "start" };
        if (errand_run(&startup->start, instance, &command, err) < 0)
            return error_result(err);
    }
    startup->instance = instance;
    ev_timer_init(&startup->deadline, on_deadline, startup->seconds, 0);
    ev_timer_init(&startup->retry, try_ready, RETRY_FIRST_SECONDS, RETRY_FIRST_SECONDS);
    startup->deadline.data = startup->retry.data = startup;
    ev_timer_start(instance->supply->loop, &startup->deadline);
    if (!awaits(startup, "exit"))
        ev_timer_start(instance->supply->loop, &startup->retry);
    return 0;
}
