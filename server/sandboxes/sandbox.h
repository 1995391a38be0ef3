/*
 * A sandbox that a client owns: an id, tokens and a lifetime, over an instance, what is stored of
 * it, or both. In the full mode it has a disk from its start, and that has its files in every
 * state.
 *
 *   state     instance   archive
 *   new       coming     no        no client can see it yet
 *   running   yes        perhaps   any archive is from an earlier pause or stop
 *   running   frozen     perhaps   overdue: its timeout should pause it, but saving has failed
 *   running   no         yes       saved at a stop or for want of memory; its next use wakes it
 *   running   no         perhaps   it or the server died, and it has a disk; it wakes likewise
 *   paused    frozen     yes
 *   paused    no         yes, unless it has a disk and its timeout came after it died
 *
 * Moving between these takes time. One such change runs at once, and requests wait for it.
 * The state machine is this file with its two changes, launch.c and saving.c.
 */
#pragma once

#include "server/base/keys.h"
#include "server/network/link.h"
#include "server/sandboxes/instance_stream.h"
#include "server/sandboxes/registry.h"
#include "server/sandboxes/sampler.h"

enum sandbox_change {
    CHANGE_NONE,
    CHANGE_STARTING, /* for the first time, or again */
    CHANGE_SAVING,   /* an archive, or only its record */
};

/* How its save is going while the server stops. */
struct stop_attempt {
    double began_at;                /* monotonic */
    uint64_t least_unflushed_bytes; /* seen since then; 0 before the first look */
    bool is_hurried;                /* its variables now get little time */
    bool is_files_only;             /* there was no memory to save them */
    bool has_failed;                /* once, after which it gets one more try */
};

/* What an instance holds of the server's memory, and its part in the present shortage. */
struct memory_standing {
    struct cgroup_charge charge; /* at the last survey */
    uint64_t key_bytes;          /* of all its owner's sandboxes, likewise */
    uint64_t base_bytes;         /* from which its growth is measured; 0 until it is surveyed */
    bool is_paying;
    struct payment {
        double seconds; /* for which its memory has been awaited */
        unsigned kill_count, eviction_count;
        bool work_was_ended;
    } payment;
};

struct sandbox;

/* Gets the running sandbox, or NULL and an error. */
typedef void sandbox_started_fn(void *owner, struct sandbox *sandbox, const struct error *err);

struct sandbox {
    struct sandbox_record record; /* first, so that an id can stand for a sandbox in a tree */
    struct registry *registry;
    TAILQ_ENTRY(sandbox) link;
    uint64_t serial;              /* from started_at */
    bool is_orphan;               /* its key is missing, but was not revoked */
    bool is_hidden;               /* see struct sandbox_request */
    bool is_utility;              /* likewise */
    double used_at;               /* of such a one; monotonic */
    double kernel_used_at;        /* as a Jupyter kernel; Unix time, or 0 */
    double pause_retry_at;        /* Unix time; 0 unless it is overdue */
    struct sandbox_limits limits; /* for its next instance */
    ev_timer deadline;
    struct sandbox_log log;
    struct logbook_page log_page;
    struct sampler sampler;
    struct meter meter;
    const char *wake_note; /* why it has no instance, for its next cell; static, or NULL */

    /* Its first cells need not wait for the row that names its disk, but other requests do. */
    bool disk_is_unrecorded;
    bool disk_record_has_failed;
    struct waiter disk_recording;
    struct waiters disk_waiters;

    /* These go with the instance. */
    bool holds_place; /* among --max-sandboxes: it has an instance, or awaits one */
    struct instance *instance;
    struct network_link *network;
    struct memory_standing memory;

    /* Of the change that is under way. */
    enum sandbox_change change;
    struct waiters waiters; /* for it to end, and with what outcome */
    struct waiter recording;
    struct launch *launch;
    struct saving *saving;
    struct stop_attempt stop;
    uint32_t resume_timeout_seconds;
    sandbox_started_fn *on_started; /* while it is new */
    void *creator;
};

/* Whether clients can see it. */
static inline bool sandbox_is_visible(const struct sandbox *sandbox)
{
    return sandbox->record.state != SANDBOX_NEW;
}

static inline bool sandbox_has_work_to_lose(const struct sandbox *sandbox)
{
    return sandbox->instance && sandbox->record.has_unsaved_work && !sandbox->launch;
}

/* Whether it holds memory that it could give back with nothing lost but its processes. */
static inline bool sandbox_can_give_way(const struct sandbox *sandbox)
{
    return sandbox->record.state == SANDBOX_PAUSED && sandbox->instance &&
           sandbox->change == CHANGE_NONE;
}

static inline bool sandbox_is_idle_utility(const struct sandbox *sandbox)
{
    return sandbox->is_utility && sandbox->change == CHANGE_NONE && sandbox->instance &&
           sandbox->instance->stream_count == 0;
}

/* Those of its instance, which an earlier server may have started under other settings. */
static inline const struct sandbox_limits *sandbox_get_limits(const struct sandbox *sandbox)
{
    return sandbox->instance ? &sandbox->instance->limits : &sandbox->limits;
}

/* A new sandbox is not found until it runs. */
struct sandbox *sandbox_find(const struct registry *registry, const char *id);
/* The error, in the words that the SDKs look for, for a sandbox that is not running. */
int sandbox_not_found(struct error *err);

/* For one that has an instance. Using an overdue sandbox begins a new run. */
int sandbox_open_stream(struct sandbox *sandbox, const struct instance_stream_ops *ops, void *owner,
                        struct instance_stream **out, struct error *err);
/* Host tools' answers have places of their own, as the cells that wait may hold the rest. */
int sandbox_open_answer_stream(struct sandbox *sandbox, const struct instance_stream_ops *ops,
                               void *owner, struct instance_stream **out, struct error *err);
/* So do connections to its ports. A pause fails them. */
int sandbox_open_port_stream(struct sandbox *sandbox, const struct instance_stream_ops *ops,
                             void *owner, struct instance_stream **out, struct error *err);

/* For a run that a request begins without naming a timeout. */
uint32_t sandbox_timeout_on_use(const struct sandbox *sandbox);
/*
 * Cut to what is left of the ceiling on a run. Fails if it is above the whole ceiling. The store
 * follows, which sandbox_await_record waits for.
 */
int sandbox_set_timeout(struct sandbox *sandbox, uint32_t seconds, struct error *err);
/* The same, but it never brings the deadline nearer. */
int sandbox_extend(struct sandbox *sandbox, uint32_t seconds, struct error *err);
/* Extends a running one by the timeout that it was created with. Accepts NULL. */
void sandbox_keep_alive(struct sandbox *sandbox);
/* The waiter hears once the store is up to date, or has failed to be, which the log then says. */
void sandbox_await_record(struct sandbox *sandbox, struct waiter *waiter);
/* on_applied is as for network_link_set_policy. New rules need sandbox_update_record too. */
int sandbox_set_network_rules(struct sandbox *sandbox, json_t *rules, policy_applied_fn *on_applied,
                              void *owner, struct error *err);
/* Unix time at which a paused sandbox is deleted, or 0. */
double sandbox_expires_at(const struct sandbox *sandbox);
/* The waiter hears once it is durable. */
int sandbox_set_retention(struct sandbox *sandbox, uint32_t seconds, struct waiter *waiter,
                          struct error *err);
/* Stores a client's new setting. It is a change, so no client can queue writes without end. */
int sandbox_update_record(struct sandbox *sandbox, struct waiter *waiter, struct error *err);

/*
 * Frees it, fails its streams and deletes what is stored of it, but for its log. Its owner reads
 * the reason, which is a clause such as "its timeout passed".
 */
void sandbox_kill(struct sandbox *sandbox, const char *reason);
/* The same. The waiter hears once the deletion is durable. */
int sandbox_kill_durably(struct sandbox *sandbox, const char *reason, struct waiter *waiter,
                         struct error *err);
/*
 * For one that broke. With a disk it stays as it is, without an instance. With only an archive it
 * stays as paused. Otherwise it is freed.
 */
void sandbox_lose(struct sandbox *sandbox, const struct error *cause);

/* The rest is for this folder. */

/* Enters it in the registry, without an instance. On success the record is moved into it. */
int sandbox_new(struct registry *registry, struct sandbox_record *record, struct sandbox **out,
                struct error *err);
/* For a new one whose key is to blame. Only its creator hears why, as that may quote its output. */
void sandbox_refuse(struct sandbox *sandbox, const struct error *cause);
/* Frees it, and leaves what is stored. */
void sandbox_free(struct sandbox *sandbox);
/*
 * Writes the first row of one that has a disk, without waiting for it. If code syncs a file
 * meanwhile, no client hears from the sandbox until the row is as durable as that file.
 */
void sandbox_record_new(struct sandbox *sandbox);
/*
 * Tries again to write the row that names its disk, unless that is on its way. The waiter, which
 * may be NULL, hears from the loop once it is durable, or without an error if the sandbox ends.
 */
int sandbox_record_disk(struct sandbox *sandbox, struct waiter *waiter, struct error *err);
void sandbox_take_instance(struct sandbox *sandbox, struct instance *instance);
int sandbox_connect_network(struct sandbox *sandbox, struct error *err);
/* Its samples change all the time, so only a planned replacement carries them. */
int sandbox_write_live_record(const struct sandbox *sandbox, bool with_samples, struct error *err);
/* Leaves it to a successor. Its open streams go on. */
void sandbox_let_go(struct sandbox *sandbox);
/* Ends its processes and streams, and gives up its place. */
void sandbox_drop_instance(struct sandbox *sandbox);
/* For one that is paused and has an archive. */
void sandbox_give_memory_back(struct sandbox *sandbox);
void sandbox_begin_run(struct sandbox *sandbox, uint32_t timeout_seconds);
void sandbox_end_run(struct sandbox *sandbox);
/* Ends the change, acts on a deadline that has passed, which may free it, and tells the waiters. */
void sandbox_settle(struct sandbox *sandbox, const struct error *outcome);
/* Keeps the codes that tell a client what to do. Whatever else went wrong is not its doing. */
struct error sandbox_public_error(const struct error *cause);
/* For one that clients can see. During the server's start, it gets back what its log held. */
void sandbox_keep_log(struct sandbox *sandbox);
void sandbox_log_not_carried(struct sandbox *sandbox, const json_t *sentences);
