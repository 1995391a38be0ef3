#include "server/sandboxes/pool.h"

#include "server/base/log.h"
#include "server/base/tally.h"

/* The template clones one at a time, so a deeper queue would only hold resources. */
#define MAX_STARTING 8
#define RETRY_SECONDS 0.5
/* A sandbox's first cell usually follows at once, and should not compete with its replacement. */
#define LULL_SECONDS 0.03

struct instance_list {
    TAILQ_HEAD(, instance) items;
    size_t count;
};

struct pool {
    struct instance_supply *supply;
    const struct template_settings *settings;
    struct template_process *tpl;
    bool template_has_served;
    bool template_cannot_start, last_start_failed;
    struct error template_failure; /* its code is 0 if there is none */
    struct instance_list starting, ready;
    TAILQ_HEAD(, pool_waiter) waiters; /* for any instance */
    size_t waiter_count;
    TAILQ_HEAD(, pool_waiter) disk_waiters; /* whose own instance is yet to be started */
    size_t own_starting_count;
    uint64_t miss_count;
    ev_idle tend_soon;
    ev_timer retry; /* while it runs, instances are started only for waiters */
    ev_timer lull;  /* while it runs, the pool is kept only half full */
};

static void list_add(struct instance_list *list, struct instance *instance)
{
    TAILQ_INSERT_TAIL(&list->items, instance, link);
    list->count++;
}

static struct instance *list_remove(struct instance_list *list, struct instance *instance)
{
    TAILQ_REMOVE(&list->items, instance, link);
    list->count--;
    return instance;
}

/* Returns its own instance, if it has one. */
static struct instance *stop_waiting(struct pool_waiter *waiter)
{
    struct pool *pool = take_pointer(&waiter->pool);
    if (waiter->instance) {
        pool->own_starting_count--;
        ev_idle_start(pool->supply->loop, &pool->tend_soon);
    } else if (waiter->disk) {
        TAILQ_REMOVE(&pool->disk_waiters, waiter, link);
    } else {
        TAILQ_REMOVE(&pool->waiters, waiter, link);
        pool->waiter_count--;
    }
    return take_pointer(&waiter->instance);
}

static void refuse(struct pool_waiter *waiter, const struct error *err)
{
    pool_cancel(waiter);
    waiter->on_answer(waiter->owner, NULL, err);
}

/* Each failure costs one waiter its request, so that a lasting fault is reported, not waited on. */
static void note_failure(struct pool *pool, const struct error *cause)
{
    struct error err = *cause;
    error_prefix(&err, "a sandbox could not start");
    ev_timer_again(pool->supply->loop, &pool->retry);
    pool->last_start_failed = true;
    if (pool->waiter_count > 0)
        refuse(TAILQ_FIRST(&pool->waiters), &err);
    else
        log_error("%s", err.message);
}

static void on_instance_ready(void *owner, struct instance *instance)
{
    struct pool *pool = owner;
    pool->last_start_failed = false;
    list_add(&pool->ready, list_remove(&pool->starting, instance));
    ev_idle_start(pool->supply->loop, &pool->tend_soon);
}

static void on_instance_lost(void *owner, struct instance *instance, const struct error *err)
{
    struct pool *pool = owner;
    bool was_ready = instance->ready;
    instance_release(list_remove(was_ready ? &pool->ready : &pool->starting, instance));
    if (was_ready)
        log_error("a sandbox in the pool was lost: %s", err->message);
    else
        note_failure(pool, err);
    ev_idle_start(pool->supply->loop, &pool->tend_soon);
}

static size_t spares_wanted(const struct pool *pool)
{
    size_t size = pool->settings->pool_size;
    if (ev_is_active(&pool->retry) || pool->supply->is_on_trial)
        return 0;
    return ev_is_active(&pool->lull) ? size / 2 : size;
}

static bool wants_another(const struct pool *pool)
{
    size_t wanted = pool->waiter_count + spares_wanted(pool);
    return template_is_ready(pool->tpl) && pool->starting.count < MAX_STARTING &&
           pool->starting.count + pool->ready.count < wanted;
}

static void start_another(struct pool *pool)
{
    static const struct instance_ops ops = { .on_ready = on_instance_ready,
                                             .on_lost = on_instance_lost };
    struct instance *instance;
    struct error err;
    if (instance_new(pool->supply, pool->tpl, pool->settings, NULL, &ops, pool, &instance, &err) ==
        0)
        list_add(&pool->starting, instance);
    else
        note_failure(pool, &err);
}

static void on_own_ready(void *owner, UNUSED struct instance *instance)
{
    struct pool_waiter *waiter = owner;
    waiter->on_answer(waiter->owner, stop_waiting(waiter), NULL);
}

/* The fault may lie with its disk, so it says nothing of the pool. */
static void on_own_lost(void *owner, UNUSED struct instance *instance, const struct error *err)
{
    refuse(owner, err);
}

static bool can_start_own(const struct pool *pool)
{
    return template_is_ready(pool->tpl) && pool->own_starting_count < MAX_STARTING &&
           !TAILQ_EMPTY(&pool->disk_waiters);
}

static void start_own(struct pool *pool)
{
    static const struct instance_ops ops = { .on_ready = on_own_ready, .on_lost = on_own_lost };
    struct pool_waiter *waiter = TAILQ_FIRST(&pool->disk_waiters);
    struct error err;
    struct template_settings settings = *pool->settings;
    settings.limits = *waiter->limits;
    if (instance_new(pool->supply, pool->tpl, &settings, waiter->disk, &ops, waiter,
                     &waiter->instance, &err) < 0) {
        refuse(waiter, &err);
        return;
    }
    TAILQ_REMOVE(&pool->disk_waiters, waiter, link);
    pool->own_starting_count++;
}

static void hand_out(struct pool *pool)
{
    if (!ev_is_active(&pool->lull))
        ev_timer_again(pool->supply->loop, &pool->lull);
    struct pool_waiter *waiter = TAILQ_FIRST(&pool->waiters);
    stop_waiting(waiter);
    waiter->on_answer(waiter->owner, list_remove(&pool->ready, TAILQ_FIRST(&pool->ready.items)),
                      NULL);
}

/* One step for each turn of the loop, with handing out first, since a caller is waiting on that. */
static void on_tend(struct ev_loop *loop, ev_idle *watcher, UNUSED int events)
{
    struct pool *pool = watcher->data;
    if (pool->waiter_count > 0 && pool->ready.count > 0)
        hand_out(pool);
    else if (can_start_own(pool))
        start_own(pool);
    else if (wants_another(pool))
        start_another(pool);
    else
        ev_idle_stop(loop, watcher);
}

static void on_pause_over(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct pool *pool = timer->data;
    ev_timer_stop(loop, timer);
    ev_idle_start(loop, &pool->tend_soon);
}

static void on_template_ready(void *owner)
{
    struct pool *pool = owner;
    pool->template_has_served = true;
    pool->template_cannot_start = false;
    pool->template_failure = (struct error){ 0 };
    if (pool->settings->role != TEMPLATE_DEFAULT)
        log_info("the template '%s' is ready", pool->settings->name);
    ev_idle_start(pool->supply->loop, &pool->tend_soon);
}

/* A template that had been working is worth waiting for. One that cannot start is not. */
static void on_template_down(void *owner, const struct error *err)
{
    struct pool *pool = owner;
    bool will_recover = pool->template_has_served;
    tally.template_failures++;
    pool->template_has_served = false;
    pool->template_cannot_start = !will_recover;
    /* At start-up, the one who waits for the default template reports its failure. */
    bool is_reported = pool->waiter_count > 0 && pool->settings->role == TEMPLATE_DEFAULT;
    if (will_recover)
        log_error("%s; starting it again", err->message);
    else if (!is_reported && !streq(err->message, pool->template_failure.message))
        log_error("%s", err->message);
    pool->template_failure = *err;
    while (!will_recover && pool->waiter_count > pool->ready.count)
        refuse(TAILQ_FIRST(&pool->waiters), err);
    while (!will_recover && !TAILQ_EMPTY(&pool->disk_waiters))
        refuse(TAILQ_FIRST(&pool->disk_waiters), err);
}

struct pool *pool_new(struct instance_supply *supply, const struct template_view *view,
                      const struct template_settings *settings)
{
    static const struct template_ops ops = { on_template_ready, on_template_down };
    AUTO_FREE struct pool *pool = malloc(sizeof *pool);
    if (!pool)
        return NULL;
    *pool = (struct pool){ .supply = supply, .settings = settings };
    TAILQ_INIT(&pool->starting.items);
    TAILQ_INIT(&pool->ready.items);
    TAILQ_INIT(&pool->waiters);
    TAILQ_INIT(&pool->disk_waiters);
    ev_idle_init(&pool->tend_soon, on_tend);
    ev_set_priority(&pool->tend_soon, EV_MAXPRI);
    ev_timer_init(&pool->retry, on_pause_over, 0, RETRY_SECONDS);
    ev_timer_init(&pool->lull, on_pause_over, 0, LULL_SECONDS);
    pool->tend_soon.data = pool->retry.data = pool->lull.data = pool;
    pool->tpl = template_new(supply->loop, view, settings, &ops, pool);
    return pool->tpl ? take_pointer(&pool) : NULL;
}

void pool_free(struct pool *pool)
{
    if (!pool)
        return;
    while (pool->starting.count > 0)
        instance_release(list_remove(&pool->starting, TAILQ_FIRST(&pool->starting.items)));
    while (pool->ready.count > 0)
        instance_release(list_remove(&pool->ready, TAILQ_FIRST(&pool->ready.items)));
    template_free(pool->tpl);
    ev_idle_stop(pool->supply->loop, &pool->tend_soon);
    ev_timer_stop(pool->supply->loop, &pool->retry);
    ev_timer_stop(pool->supply->loop, &pool->lull);
    free(pool);
}

void pool_tend(struct pool *pool)
{
    ev_idle_start(pool->supply->loop, &pool->tend_soon);
}

bool pool_is_serving(const struct pool *pool)
{
    return template_is_ready(pool->tpl);
}

bool pool_is_failing(const struct pool *pool)
{
    /* With no spares to make, only a client's request could show that the fault has passed. */
    bool is_known = pool->settings->pool_size > 0 || ev_is_active(&pool->retry);
    return pool->ready.count == 0 &&
           (pool->template_cannot_start || (pool->last_start_failed && is_known));
}

size_t pool_ready_count(const struct pool *pool)
{
    return pool->ready.count;
}

uint64_t pool_miss_count(const struct pool *pool)
{
    return pool->miss_count;
}

const struct error *pool_failure(const struct pool *pool)
{
    return pool->template_failure.code ? &pool->template_failure : NULL;
}

void pool_wait(struct pool *pool, struct pool_waiter *waiter)
{
    waiter->pool = pool;
    if (waiter->disk) {
        TAILQ_INSERT_TAIL(&pool->disk_waiters, waiter, link);
    } else {
        pool->miss_count += pool->supply->last_serial > 0 && !pool->supply->is_on_trial &&
                            pool->ready.count <= pool->waiter_count;
        TAILQ_INSERT_TAIL(&pool->waiters, waiter, link);
        pool->waiter_count++;
    }
    template_hurry(pool->tpl);
    ev_idle_start(pool->supply->loop, &pool->tend_soon);
}

void pool_cancel(struct pool_waiter *waiter)
{
    if (waiter->pool)
        instance_release(stop_waiting(waiter));
}
