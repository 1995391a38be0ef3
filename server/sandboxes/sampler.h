/*
 * Fills a running sandbox's history: often while it works, and ever more rarely while it is idle.
 *
 * CPU time comes from its cgroup. Memory and disk come from init, which may lie or never answer:
 * its figures are held to the sandbox's limits, and one question at most is ever open.
 *
 * A question also makes init check the memory limit, which an idle init leaves to this. So it is
 * asked within 10 s of any other process's running, and not woken at all while none runs.
 */
#pragma once

#include "common/channel.h"
#include "common/protocol.h"
#include "server/base/waiter.h"
#include "server/sandboxes/history.h"
#include "server/sandboxes/instance.h"
#include "server/sandboxes/meter.h"

struct sampler {
    const struct instance *instance; /* NULL until one runs */
    struct history history;
    struct meter *meter; /* which hears of each reading */
    ev_timer timer; /* active while the sandbox runs: for the next sample, or for init's answer */
    bool is_sampling;
    double interval_seconds;
    double span_began_at;
    uint64_t cpu_us; /* the instance's total at that time */
    struct channel *question;
    struct sandbox_usage answer;  /* the last that came */
    bool answer_is_current;       /* the last question has not failed */
    int64_t user_cpu_us;          /* of all but init, when it was asked */
    uint64_t closed_stream_count; /* likewise */
    struct waiters waiters;
};

void sampler_init(struct sampler *sampler, struct meter *meter);
/* For an instance whose CPU time so far an earlier server has counted. */
void sampler_begin_from_now(struct sampler *sampler, const struct instance *instance);
/* Starts or stops, as its sandbox resumes or pauses. */
void sampler_follow(struct sampler *sampler, const struct instance *instance, bool runs);
/* Call as its instance goes. The history stays. */
void sampler_forget_instance(struct sampler *sampler);
/* A client has given it something to do. */
void sampler_expect_work(struct sampler *sampler);
/*
 * Returns false if the history is as fresh as it can be. Otherwise the waiter hears, from the loop,
 * once there is a new sample or the sandbox has stopped running.
 */
bool sampler_refresh(struct sampler *sampler, struct waiter *waiter);
