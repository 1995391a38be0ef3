#include "server/sandboxes/sampler.h"

#include <time.h>

#define FRESH_SECONDS 1.0
#define ANSWER_TIMEOUT_SECONDS 1.0
#define BUSY_INTERVAL_SECONDS 2.0
#define OPEN_REQUEST_INTERVAL_SECONDS 8.0 /* a cell that waits may get to work at any moment */
#define IDLE_INTERVAL_SECONDS 256.0
#define BUSY_CPU_SHARE 0.01
#define CHECK_INTERVAL_SECONDS 10.0
/* Idle sandboxes are checked at the same moments: waking up costs more than a check does. */
#define IDLE_GRID_SECONDS 0.5
#define ROUNDING_US 1

static struct ev_loop *loop_of(const struct sampler *sampler)
{
    return sampler->instance->supply->loop;
}

static void set_timer(struct sampler *sampler, double seconds)
{
    sampler->timer.repeat = seconds;
    ev_timer_again(loop_of(sampler), &sampler->timer);
}

static bool read_cgroup(const struct sampler *sampler, struct cgroup_usage *out)
{
    struct error ignored;
    return cgroup_read_usage(&sampler->instance->supply->host->cgroups, sampler->instance->serial,
                             out, &ignored) == 0;
}

/* With a constant offset: init ran for a moment before it was in the cgroup. */
static bool read_user_cpu_us(const struct sampler *sampler, int64_t *out)
{
    struct error ignored;
    uint64_t total_us;
    clockid_t clock;
    struct timespec own;
    if (!ev_is_active(&sampler->instance->process) ||
        cgroup_read_cpu_us(&sampler->instance->supply->host->cgroups, sampler->instance->serial,
                           &total_us, &ignored) < 0 ||
        clock_getcpuclockid(sampler->instance->pid, &clock) != 0 || clock_gettime(clock, &own) < 0)
        return false;
    *out = (int64_t)total_us - (own.tv_sec * 1000000 + own.tv_nsec / 1000);
    return true;
}

/* Memory and files change only if a process runs, or init serves a request. */
static bool is_unchanged(const struct sampler *sampler)
{
    int64_t user_cpu_us;
    return sampler->answer_is_current && !sampler->question &&
           sampler->instance->stream_count == 0 &&
           sampler->instance->closed_stream_count == sampler->closed_stream_count &&
           read_user_cpu_us(sampler, &user_cpu_us) &&
           llabs(user_cpu_us - sampler->user_cpu_us) <= ROUNDING_US;
}

static double seconds_until_due(const struct sampler *sampler)
{
    return sampler->span_began_at + sampler->interval_seconds - ev_now(loop_of(sampler));
}

static void await_next_check(struct sampler *sampler)
{
    double now = ev_now(loop_of(sampler));
    double seconds = MIN(seconds_until_due(sampler), CHECK_INTERVAL_SECONDS);
    if (sampler->interval_seconds > BUSY_INTERVAL_SECONDS)
        seconds = (double)(uint64_t)((now + seconds) / IDLE_GRID_SECONDS) * IDLE_GRID_SECONDS - now;
    set_timer(sampler, seconds);
}

/* Also begins the next span. */
static struct sample measure(struct sampler *sampler, bool has_answer)
{
    uint64_t claimed_bytes =
        MIN(sampler->answer.memory_bytes, sampler->instance->limits.memory_mb * MIB);
    struct cgroup_usage usage = { .cpu_us = sampler->answer.cpu_us, .memory_bytes = claimed_bytes };
    if (read_cgroup(sampler, &usage) ||
        !sampler->instance->supply->host->cgroups.has[CGROUP_CPUACCT])
        meter_note(sampler->meter, &usage);
    /* Only init knows what the limit excuses, such as standbys. */
    if (has_answer)
        usage.memory_bytes = claimed_bytes;

    double now = ev_now(loop_of(sampler));
    struct sample sample = {
        .time = now,
        /* The first may come at once, and holds what starting the sandbox took. */
        .span_seconds = (float)MAX(now - sampler->span_began_at, FRESH_SECONDS),
        .cpu_seconds = (float)(usage.cpu_us - MIN(sampler->cpu_us, usage.cpu_us)) / 1e6F,
        .memory_bytes = MIN(usage.memory_bytes, sampler->instance->limits.memory_mb * MIB),
        .cache_bytes = usage.cache_bytes,
        .disk_bytes = MIN(sampler->answer.disk_used_bytes, sampler->instance->limits.disk_mb * MIB),
    };
    sampler->span_began_at = now;
    sampler->cpu_us = usage.cpu_us;
    return sample;
}

/* The same, for a sandbox that is unchanged. */
static struct sample repeat_newest(struct sampler *sampler)
{
    struct sample sample = *history_newest(&sampler->history);
    sample.time = ev_now(loop_of(sampler));
    sample.span_seconds = (float)MAX(sample.time - sampler->span_began_at, FRESH_SECONDS);
    sample.cpu_seconds = 0;
    sampler->span_began_at = sample.time;
    return sample;
}

static void finish_sample(struct sampler *sampler, struct sample sample)
{
    history_add(&sampler->history, &sample);

    double longest =
        sampler->instance->stream_count ? OPEN_REQUEST_INTERVAL_SECONDS : IDLE_INTERVAL_SECONDS;
    bool is_busy = sample.cpu_seconds > BUSY_CPU_SHARE * sample.span_seconds;
    sampler->interval_seconds =
        is_busy ? BUSY_INTERVAL_SECONDS : MIN(2 * sampler->interval_seconds, longest);
    sampler->is_sampling = false;
    await_next_check(sampler);
    waiters_finish(&sampler->waiters, NULL);
}

static void close_question(struct sampler *sampler, bool has_answer)
{
    channel_free(take_pointer(&sampler->question));
    sampler->answer_is_current &= has_answer && sampler->is_sampling;
    if (sampler->is_sampling)
        finish_sample(sampler, measure(sampler, has_answer));
}

static void on_frame(void *owner, const struct frame *frame)
{
    struct sampler *sampler = owner;
    struct sandbox_usage *answer = &sampler->answer;
    bool is_answer = frame->type == MESSAGE_ACCEPTED && frame->size == sizeof *answer;
    if (is_answer)
        memcpy(answer, frame->payload, sizeof *answer);
    close_question(sampler, is_answer);
}

static void on_close(void *owner, UNUSED int code)
{
    close_question(owner, false);
}

/* Not an instance_stream: nobody asked, so it must not use up requests or end the sandbox. */
static void ask_init(struct sampler *sampler)
{
    static const struct channel_ops ops = { .on_frame = on_frame, .on_close = on_close };
    struct error ignored;
    bool has_cpu_time = read_user_cpu_us(sampler, &sampler->user_cpu_us);
    sampler->closed_stream_count = sampler->instance->closed_stream_count;
    int fd = instance_connect(sampler->instance, &ignored);
    if (fd >= 0)
        sampler->question =
            channel_new(loop_of(sampler), fd, sizeof sampler->answer, &ops, sampler);
    if (sampler->question)
        channel_send(sampler->question, MESSAGE_USAGE, NULL, 0);
    sampler->answer_is_current = has_cpu_time && sampler->question;
}

static void begin_sample(struct sampler *sampler)
{
    sampler->is_sampling = true;
    set_timer(sampler, ANSWER_TIMEOUT_SECONDS);
    if (!sampler->question)
        ask_init(sampler);
}

static void on_timer(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct sampler *sampler = timer->data;
    if (sampler->is_sampling) {
        finish_sample(sampler, measure(sampler, false));
    } else if (!is_unchanged(sampler) || !history_newest(&sampler->history)) {
        begin_sample(sampler);
    } else {
        meter_note_unchanged(sampler->meter);
        if (seconds_until_due(sampler) < 2 * IDLE_GRID_SECONDS)
            finish_sample(sampler, repeat_newest(sampler));
        else
            await_next_check(sampler);
    }
}

static void stop(struct sampler *sampler)
{
    ev_timer_stop(loop_of(sampler), &sampler->timer);
    sampler->is_sampling = sampler->answer_is_current = false;
    waiters_finish(&sampler->waiters, NULL);
}

void sampler_init(struct sampler *sampler, struct meter *meter)
{
    sampler->meter = meter;
    ev_init(&sampler->timer, on_timer);
    sampler->timer.data = sampler;
    TAILQ_INIT(&sampler->waiters);
}

void sampler_begin_from_now(struct sampler *sampler, const struct instance *instance)
{
    cgroup_read_cpu_us(&instance->supply->host->cgroups, instance->serial, &sampler->cpu_us,
                       &(struct error){ 0 });
}

void sampler_follow(struct sampler *sampler, const struct instance *instance, bool runs)
{
    sampler->instance = instance;
    if (runs && !ev_is_active(&sampler->timer)) {
        sampler->span_began_at = ev_now(loop_of(sampler));
        set_timer(sampler, sampler->interval_seconds = BUSY_INTERVAL_SECONDS);
    } else if (!runs && ev_is_active(&sampler->timer)) {
        /* Work from before a pause must not be shown after it. */
        measure(sampler, false);
        stop(sampler);
    }
}

void sampler_forget_instance(struct sampler *sampler)
{
    if (!sampler->instance)
        return;
    channel_free(take_pointer(&sampler->question));
    sampler->answer = (struct sandbox_usage){ 0 };
    sampler->cpu_us = 0;
    stop(sampler);
    sampler->instance = NULL;
}

void sampler_expect_work(struct sampler *sampler)
{
    if (!ev_is_active(&sampler->timer) || sampler->interval_seconds == BUSY_INTERVAL_SECONDS)
        return;
    sampler->interval_seconds = BUSY_INTERVAL_SECONDS;
    if (sampler->is_sampling)
        return;
    /* A long idle span is closed first, or the work would be spread thinly over it. */
    if (ev_now(loop_of(sampler)) - sampler->span_began_at > BUSY_INTERVAL_SECONDS)
        begin_sample(sampler);
    else
        set_timer(sampler, BUSY_INTERVAL_SECONDS);
}

bool sampler_refresh(struct sampler *sampler, struct waiter *waiter)
{
    const struct sample *newest = history_newest(&sampler->history);
    if (!ev_is_active(&sampler->timer) ||
        (newest && ev_now(loop_of(sampler)) - newest->time < FRESH_SECONDS))
        return false;
    waiters_add(&sampler->waiters, waiter);
    if (!sampler->is_sampling)
        begin_sample(sampler);
    return true;
}
