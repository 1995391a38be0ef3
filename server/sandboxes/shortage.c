#include "server/sandboxes/shortage.h"

#include "common/clock.h"
#include "server/sandboxes/host_memory.h"
#include "server/sandboxes/memory_use.h"
#include "server/sandboxes/payment.h"
#include "server/sandboxes/saving.h"

#include <sched.h>

#define MARGIN_MIN_BYTES (192 * MIB)
#define MARGIN_BYTES_PER_PROCESSOR (32 * MIB)
#define FASTEST_BYTES_PER_PROCESSOR_SECOND 4e9
#define LOOK_MIN_SECONDS 0.004
#define LOOK_MAX_SECONDS 1.0
#define LOOK_MAX_DUTY 0.5
#define GROWTH_BYTES (8 * MIB)
#define NOISE_BYTES MIB
/* For a killed process to exit, and for a whole sandbox. */
#define KILL_SECONDS 1.0
#define EXIT_SECONDS 20.0

struct shortage {
    ev_timer timer;
    unsigned processor_count;
    bool is_on, forbids_copies, any_is_forbidden;
    uint64_t available_bytes;          /* at the last look */
    uint64_t surveyed_bytes;           /* what was available at the last survey */
    uint64_t payer_serial;             /* of the instance whose memory is awaited, or 0 */
    double followed_at, awaited_until; /* monotonic */
};

uint64_t shortage_floor_bytes(const struct registry *registry)
{
    return MAX(registry->options->min_free_mb * (uint64_t)MIB,
               registry->memory_margin_bytes / 3 * 4);
}

bool shortage_is_critical(const struct registry *registry, uint64_t available_bytes)
{
    return available_bytes < registry->memory_margin_bytes / 2;
}

static bool is_critical(const struct registry *registry)
{
    return shortage_is_critical(registry, registry->shortage->available_bytes);
}

static bool is_braked(const struct sandbox *sandbox)
{
    return sandbox->instance && sandbox->instance->is_braked;
}

static bool has_grown(const struct sandbox *sandbox)
{
    uint64_t allowed_bytes = is_critical(sandbox->registry) ? NOISE_BYTES : GROWTH_BYTES;
    return sandbox->memory.charge.bytes > sandbox->memory.base_bytes + allowed_bytes;
}

static void survey_and_brake(struct registry *registry)
{
    memory_use_survey(registry);
    registry->shortage->surveyed_bytes = registry->shortage->available_bytes;
    struct sandbox *sandbox;
    TAILQ_FOREACH (sandbox, &registry->sandboxes, link) {
        uint64_t bytes = sandbox->memory.charge.bytes;
        sandbox->memory.base_bytes = MIN(sandbox->memory.base_bytes ?: bytes, bytes);
        if (has_grown(sandbox) && !sandbox->memory.is_paying)
            instance_set_braked(sandbox->instance, true);
    }
}

static size_t count_braked(const struct registry *registry)
{
    size_t count = 0;
    const struct sandbox *sandbox;
    TAILQ_FOREACH (sandbox, &registry->sandboxes, link)
        count += is_braked(sandbox);
    return count;
}

static struct sandbox *find_payer(const struct registry *registry)
{
    struct sandbox *sandbox;
    TAILQ_FOREACH (sandbox, &registry->sandboxes, link)
        if (sandbox->instance && sandbox->instance->serial == registry->shortage->payer_serial)
            return sandbox;
    return NULL;
}

/* A stop is about to save the idle ones, each in its turn. */
static bool may_pay(const struct sandbox *sandbox)
{
    return !sandbox->registry->is_stopping || is_braked(sandbox) || sandbox->memory.is_paying;
}

/* It must run to pay, so from here on its growth is watched rather than braked. */
static void begin_step(struct sandbox *payer)
{
    struct shortage *shortage = payer->registry->shortage;
    shortage->payer_serial = payer->instance->serial;
    shortage->followed_at = monotonic_seconds();
    shortage->awaited_until = shortage->followed_at + KILL_SECONDS;
    payer->memory.base_bytes = payer->memory.charge.bytes;
    payer->memory.is_paying = true;
}

static void end_step(struct sandbox *sandbox)
{
    sandbox->memory.base_bytes = 0;
    sandbox->memory.is_paying = false;
}

/* These end by themselves. A copy frees nothing, so it is not waited for. */
static bool is_finishing_change(const struct sandbox *sandbox)
{
    return sandbox->change != CHANGE_NONE && !sandbox->launch && !sandbox_is_being_copied(sandbox);
}

static void make_pay(struct sandbox *payer)
{
    bool is_growing = has_grown(payer);
    struct instance *instance = payer->instance;
    begin_step(payer);
    instance_set_braked(instance, false);
    if (payer->launch && count_braked(payer->registry) == 0 && !is_critical(payer->registry)) {
        /* What was moved to disk from within the margin must be able to come back. */
        payer->registry->shortage->payer_serial = 0;
        payer->memory.is_paying = false;
    } else if (!is_finishing_change(payer)) {
        payment_take(payer, is_growing);
    }
}

/* Returns false once the next step is due, which may be another sandbox's. */
static bool follow_payer(struct sandbox *payer)
{
    struct registry *registry = payer->registry;
    struct shortage *shortage = registry->shortage;
    /* Time in which others were paying does not count against it. */
    double now = monotonic_seconds();
    if (payer->memory.is_paying)
        payer->memory.payment.seconds += now - shortage->followed_at;
    shortage->followed_at = now;
    bool is_running_away = payer->memory.is_paying && is_critical(registry) &&
                           payer->memory.charge.bytes > payer->memory.base_bytes + GROWTH_BYTES;
    bool is_last_chance = shortage->available_bytes < registry->memory_margin_bytes / 8;
    if (payer->memory.is_paying &&
        ((is_running_away && is_last_chance) || payment_is_overdue(payer))) {
        payment_take_all(payer);
    } else if (is_running_away && sandbox_is_writing(payer)) {
        /* Saving variables copies the pages that it touches. */
        begin_step(payer);
        sandbox_give_up_save(payer);
    } else if (is_running_away && !is_finishing_change(payer)) {
        make_pay(payer);
    } else if (is_finishing_change(payer)) {
        return payer->memory.is_paying;
    } else if (now > shortage->awaited_until) {
        return false;
    }
    return true;
}

/* A killed sandbox's memory is free only once its cgroup is empty, and so removed. */
static bool is_exiting(const struct registry *registry)
{
    const struct shortage *shortage = registry->shortage;
    return shortage->payer_serial != 0 &&
           monotonic_seconds() < shortage->awaited_until + EXIT_SECONDS &&
           cgroup_read_charge(&registry->supply.host->cgroups, shortage->payer_serial,
                              &(struct cgroup_charge){ 0 }, &(struct error){ 0 }) == 0;
}

static bool awaits_payment(struct registry *registry)
{
    struct shortage *shortage = registry->shortage;
    struct sandbox *payer = find_payer(registry);
    if (payer && is_finishing_change(payer))
        shortage->awaited_until = monotonic_seconds();
    if (payer ? follow_payer(payer) : is_exiting(registry))
        return true;
    if (payer && payer->memory.is_paying)
        end_step(payer);
    shortage->payer_serial = 0;
    return false;
}

static void forget_payments(struct registry *registry)
{
    struct sandbox *sandbox;
    TAILQ_FOREACH (sandbox, &registry->sandboxes, link)
        sandbox->memory.payment = (struct payment){ 0 };
}

static void end_shortage(struct registry *registry)
{
    forget_payments(registry);
    registry->shortage->is_on = false;
    struct sandbox *sandbox;
    TAILQ_FOREACH (sandbox, &registry->sandboxes, link) {
        end_step(sandbox);
        if (sandbox->instance)
            instance_set_braked(sandbox->instance, false);
    }
}

static void look(struct registry *registry, uint64_t available_bytes)
{
    struct shortage *shortage = registry->shortage;
    bool is_easing = available_bytes > shortage->available_bytes + NOISE_BYTES;
    shortage->available_bytes = available_bytes;
    if (available_bytes >= registry->memory_margin_bytes) {
        if (shortage->is_on)
            end_shortage(registry);
        return;
    }

    bool has_begun = !shortage->is_on;
    shortage->is_on = true;
    uint64_t change_bytes = MAX(available_bytes, shortage->surveyed_bytes) -
                            MIN(available_bytes, shortage->surveyed_bytes);
    if (has_begun || change_bytes > NOISE_BYTES)
        survey_and_brake(registry);
    if (has_begun || awaits_payment(registry) || is_easing)
        return;
    if (count_braked(registry) == 0 && !is_critical(registry)) {
        forget_payments(registry);
        return;
    }
    survey_and_brake(registry);
    struct sandbox *payer = memory_use_find_largest(registry, may_pay);
    if (payer)
        make_pay(payer);
}

static void tell_of_copies(struct registry *registry)
{
    struct shortage *shortage = registry->shortage;
    shortage->any_is_forbidden = false;
    const struct sandbox *sandbox;
    TAILQ_FOREACH (sandbox, &registry->sandboxes, link) {
        struct instance *instance = sandbox->instance;
        if (instance && instance->ready && !instance->is_frozen)
            instance_forbid_copies(instance, shortage->forbids_copies);
        shortage->any_is_forbidden |= instance && instance->forbids_copies;
    }
}

/*
 * The pages that kernels copy ahead go first, and long before anyone must pay: a kernel cannot give
 * them back in the middle of a cell. Returns how much must be available for them to be kept.
 */
static uint64_t ration_copies(struct registry *registry, struct memory_level memory)
{
    struct shortage *shortage = registry->shortage;
    uint64_t plenty_bytes = shortage_floor_bytes(registry) + memory.total_bytes / 4;
    uint64_t slack_bytes = shortage->forbids_copies ? memory.total_bytes / 32 : 0;
    shortage->forbids_copies = memory.available_bytes < plenty_bytes + slack_bytes;
    if (shortage->forbids_copies || shortage->any_is_forbidden)
        tell_of_copies(registry);
    return shortage->forbids_copies ? 0 : plenty_bytes;
}

/* More processors can take more memory between two looks. */
static uint64_t choose_margin(const struct shortage *shortage, uint64_t total_bytes)
{
    return MAX(MIN(MARGIN_MIN_BYTES, total_bytes / 4),
               MIN(shortage->processor_count * MARGIN_BYTES_PER_PROCESSOR, total_bytes / 16));
}

static void on_timer(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct registry *registry = timer->data;
    struct shortage *shortage = registry->shortage;
    double began_at = monotonic_seconds();
    struct memory_level memory;
    uint64_t plenty_bytes = 0;
    if (host_memory_read(&registry->supply.host->cgroups, &memory)) {
        registry->memory_margin_bytes = choose_margin(shortage, memory.total_bytes);
        plenty_bytes = ration_copies(registry, memory);
        look(registry, memory.available_bytes);
    }
    double room_bytes = (double)shortage->available_bytes -
                        (double)MAX(registry->memory_margin_bytes, plenty_bytes / 2);
    double seconds = room_bytes / (FASTEST_BYTES_PER_PROCESSOR_SECOND * shortage->processor_count);
    double shortest = MAX(LOOK_MIN_SECONDS, (monotonic_seconds() - began_at) / LOOK_MAX_DUTY);
    timer->repeat = MIN(MAX(seconds, MIN(shortest, 10 * LOOK_MIN_SECONDS)), LOOK_MAX_SECONDS);
    ev_timer_again(loop, timer);
}

int shortage_start(struct registry *registry, struct error *err)
{
    struct shortage *shortage = registry->shortage = calloc(1, sizeof *shortage);
    if (!shortage)
        return error_errno(err, "watch the memory");
    cpu_set_t processors;
    bool is_known = sched_getaffinity(0, sizeof processors, &processors) == 0;
    shortage->processor_count = is_known ? (unsigned)CPU_COUNT(&processors) : CPU_SETSIZE;
    ev_init(&shortage->timer, on_timer);
    shortage->timer.data = registry;
    on_timer(registry->supply.loop, &shortage->timer, 0);
    return 0;
}

void shortage_stop(struct registry *registry)
{
    if (registry->shortage)
        ev_timer_stop(registry->supply.loop, &registry->shortage->timer);
    free(take_pointer(&registry->shortage));
}
