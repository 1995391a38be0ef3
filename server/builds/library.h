/*
 * The templates that keys have built, with their builds and tags. A change is in force at once, and
 * its rows follow. runner.h does the building.
 *
 * A build keeps the layers that it reached, even if it failed, with a note of each step. Those
 * notes are the cache, so dropping a build's layers is all that bounds it.
 */
#pragma once

#include "server/builds/names.h"
#include "server/builds/uploads.h"
#include "server/sandboxes/registry.h"

#define KEY_TEMPLATE_ID_BYTES (20 + 1)
#define TAGS_PER_TEMPLATE_MAX 64

enum build_status {
    BUILD_WAITING, /* for its client's files and steps */
    BUILD_BUILDING,
    BUILD_READY,
    BUILD_ERROR,
};

extern const char *const build_status_names[BUILD_ERROR + 1];

struct build {
    char id[BUILD_ID_BYTES];
    struct key_template *tpl;
    enum build_status status;
    double created_at, updated_at; /* Unix times */
    uint64_t serial;               /* from created_at */
    double asked_at;               /* monotonic; 0 if it is older than the server */
    json_t *wanted_tags;           /* an array, until it ends */
    uint32_t cpu_count, memory_mb; /* as asked for, or 0; once it starts, as granted */
    json_t *log;                   /* see build_log.h; empty once it is old */
    json_t *reason;                /* of an error: "message" and "step" */

    char base[TEMPLATE_NAME_BYTES]; /* the operator's template that its sandboxes are cloned from */
    struct layer *layer;            /* or NULL */
    json_t *profile;                /* see profile.h. NULL once its layers are dropped */
    /* By a digest of each one's inputs: the "depth" that it left, its "result", and "at". */
    json_t *steps;

    struct runner *runner; /* while it is building */
    struct charge charge;
    TAILQ_ENTRY(build) link;
};

struct key_template {
    struct library *library;
    char id[KEY_TEMPLATE_ID_BYTES];
    char owner[SECRET_HASH_BYTES];
    char name[KEY_TEMPLATE_NAME_BYTES];
    double created_at, updated_at;
    uint64_t serial;
    uint64_t build_count; /* ever */
    json_t *tags;         /* by tag: "build", its id, and "at". It is replaced, never changed */
    uint64_t spawn_count; /* since the server started */
    double last_spawned_at;
    bool is_orphan;                       /* its key is missing, but was not revoked */
    TAILQ_HEAD(build_list, build) builds; /* in order of serial */
    TAILQ_ENTRY(key_template) link;
};

struct library {
    struct registry *registry;
    TAILQ_HEAD(key_template_list, key_template) templates; /* in order of serial */
    struct uploads uploads;
    ev_timer expiry;
};

static inline bool build_has_ended(const struct build *build)
{
    return build->status >= BUILD_READY;
}

/* A build is not shown as ready until that is durable. */
static inline const char *build_shown_status(const struct build *build)
{
    return build_status_names[build->runner ? BUILD_BUILDING : build->status];
}

/* By name or id. These give NULL if there is none. */
struct key_template *library_find(const struct library *library, const char *owner,
                                  const char *name);
struct build *library_find_build(const struct key_template *tpl, const char *id);
struct build *library_find_tagged(const struct key_template *tpl, const char *tag);
bool library_is_tagged(const struct build *build);
/* By tag or by id, where an empty one is the default tag. It is ready, and has its layers. */
int library_find_usable(const struct key_template *tpl, const char *tag, struct build **out,
                        struct error *err);
/* When the step was done. A build that takes it from the cache keeps that time. */
double library_step_time(const json_t *note);
/* The note of the key's last doing of a step, and the layer that it left, which is borrowed. */
const json_t *library_find_step(const struct library *library, const char *owner,
                                const char *digest, struct layer **layer);

/* Adds a waiting build, and its template if that is new. It has no row yet. */
int library_add_build(struct library *library, const char *owner, const char *name,
                      struct build **out, struct error *err);
/* In these the waiter, which may be NULL, hears once the change is durable. */
int library_write_template(const struct key_template *tpl, struct waiter *waiter,
                           struct error *err);
int library_write_build(struct build *build, struct waiter *waiter, struct error *err);
/* Takes an array of checked tags, and moves them to the build, or with NULL removes them. */
int library_set_tags(struct key_template *tpl, const json_t *tags, const struct build *build,
                     struct waiter *waiter, struct error *err);
/* Undoes that for a build which then failed. earlier is what the template's tags were. */
void library_give_tags_back(const struct build *build, const json_t *earlier);
/* No build of it may have a runner. */
int library_delete(struct key_template *tpl, struct waiter *waiter, struct error *err);
/* Gives the build that status and writes it. step may be NULL. */
void library_fail_build(struct build *build, const char *step, const char *message);
/* Drops the builds, layers, logs and uploads that are no longer worth their room. */
void library_prune(struct key_template *tpl);

void library_init(struct library *library, struct registry *registry);
/* Reads the rows, once the layers are loaded. Blocks. Builds that were under way stay so. */
int library_load(struct library *library, struct error *err);
/* Leaves what is stored. */
void library_done(struct library *library);
