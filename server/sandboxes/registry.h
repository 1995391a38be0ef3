/* The sandboxes that clients own: ids, tokens and lifetimes, each on top of an instance. */
#pragma once

#include "server/keys.h"
#include "server/network/link.h"
#include "server/sandboxes/pool.h"

#define SANDBOX_ID_BYTES (20 + 1)
#define SANDBOX_TOKEN_BYTES (48 + 1)

struct registry {
    const struct options *options;
    struct instance_supply supply;
    struct egress_process *egress;
    struct pool *pools[TEMPLATES_MAX]; /* in the order of the options' templates */
    double started_at;
    TAILQ_HEAD(sandbox_list, sandbox) sandboxes; /* the running ones are in order of starting */
    void *by_id;                                 /* a tsearch tree */
    size_t count;
    uint64_t last_serial;
};

/* Gets the running sandbox, or NULL and an error. */
typedef void sandbox_started_fn(void *owner, struct sandbox *sandbox, const struct error *err);

struct sandbox {
    char id[SANDBOX_ID_BYTES]; /* first, so that an id can stand for a sandbox in the tree */
    char envd_token[SANDBOX_TOKEN_BYTES];
    char traffic_token[SANDBOX_TOKEN_BYTES];
    char owner[SECRET_HASH_BYTES]; /* the hash of the key that made it */
    const struct template_settings *settings;
    const char *template_id; /* the name that its creator used */
    json_t *metadata;
    json_t *network_rules; /* from network_rules_read, or NULL */
    struct sandbox_log log;

    struct registry *registry;
    uint64_t serial;            /* 0 until it runs, which is when clients can see it */
    double started_at, ends_at; /* Unix time */
    ev_timer deadline;
    struct instance *instance;
    struct network_link *network;
    LIST_HEAD(, stream) streams;
    size_t stream_count;
    TAILQ_ENTRY(sandbox) link;

    struct {
        struct pool_waiter waiter;
        struct stream *stream;
        json_t *envs, *tuning;
        uint32_t timeout_seconds;
        sandbox_started_fn *on_started;
        void *owner;
    } starting;
};

struct sandbox_request {
    const struct key *key;
    const struct template_settings *settings; /* one of the options' */
    const char *template_id;                  /* must outlive the sandbox */
    json_t *metadata, *envs;                  /* checked objects of strings, or NULL */
    json_t *network_rules;
    uint32_t timeout_seconds;
};

int registry_init(struct registry *registry, struct ev_loop *loop, const struct host *host,
                  const struct options *options, struct error *err);
/* Kills every sandbox, and runs the loop until they have gone. Accepts a zeroed registry. */
void registry_done(struct registry *registry);

/* Only running sandboxes are found. */
struct sandbox *registry_find(const struct registry *registry, const char *id);
/* on_started is called once, from the loop, unless sandbox_kill comes first. -EAGAIN when full. */
int registry_create(struct registry *registry, const struct sandbox_request *request,
                    sandbox_started_fn *on_started, void *owner, struct sandbox **out,
                    struct error *err);

/* Kills each sandbox whose key is no longer among these. */
void registry_end_revoked(struct registry *registry, const struct keys *keys);

static inline bool sandbox_is_running(const struct sandbox *sandbox)
{
    return sandbox->serial != 0;
}

/* Fails if that would pass the ceiling on a sandbox's life. */
int sandbox_set_timeout(struct sandbox *sandbox, uint32_t seconds, struct error *err);
/* on_applied is as for network_link_set_policy. */
int sandbox_set_network_rules(struct sandbox *sandbox, json_t *rules, policy_applied_fn *on_applied,
                              void *owner, struct error *err);
/* Each frees the sandbox and fails its streams. The second is for one that broke. */
void sandbox_kill(struct sandbox *sandbox, const char *reason);
void sandbox_lose(struct sandbox *sandbox, const struct error *cause);
/* The error, in the words that the SDKs look for, for a sandbox that is not running. */
int sandbox_not_found(struct error *err);
