#include "server/builds/builds.h"

#include "server/builds/runner.h"

#define WAITING_MAX_SECONDS 7200.0
#define EXPIRY_INTERVAL_SECONDS 60.0

int builds_check_offered(const struct registry *registry, struct error *err)
{
    if (!registry->supply.host->has_disks)
        return error_set(err, ENOSYS,
                         "building templates over the API needs the full mode, and this server "
                         "runs in the reduced one");
    if (*registry->options->node)
        return error_set(err, ENOSYS,
                         "a cluster (--node) does not offer building templates over the API");
    if (registry->options->key_builds == 0)
        return error_set(
            err, ENOSYS,
            "this server does not offer building templates over the API (--key-builds)");
    return registry_check_open(registry, err);
}

static int check_room(const struct library *library, const struct key *key, struct error *err)
{
    uint32_t count = 0, max = library->registry->options->key_builds;
    const struct key_template *tpl;
    const struct build *build;
    TAILQ_FOREACH (tpl, &library->templates, link)
        if (streq(tpl->owner, key->hash))
            TAILQ_FOREACH (build, &tpl->builds, link)
                count += build->status == BUILD_BUILDING;
    if (count >= max)
        return error_set(err, EAGAIN,
                         "the API key '%s' is at its limit of %u builds at once (--key-builds)",
                         key->name, max);
    return 0;
}

int builds_start(struct build *build, const struct key *key, json_t *body, struct error *err)
{
    const struct library *library = build->tpl->library;
    AUTO_RECIPE struct recipe recipe = { 0 };
    if (build->status == BUILD_ERROR)
        return error_set(err, EALREADY, "the build has ended: %s",
                         json_string_value(json_object_get(build->reason, "message"))
                             ?: "it failed");
    if (build->status != BUILD_WAITING)
        return error_set(err, EALREADY, "the build has already been started");
    if (builds_check_offered(library->registry, err) == 0 && check_room(library, key, err) == 0 &&
        recipe_read(library, key->hash, body, &recipe, err) == 0 &&
        runner_start(build, key, &recipe, err) == 0)
        return 0;
    library_fail_build(build, NULL, err->message);
    library_prune(build->tpl);
    return error_result(err);
}

int builds_delete_template(struct key_template *tpl, struct waiter *waiter, struct error *err)
{
    struct build *build;
    TAILQ_FOREACH (build, &tpl->builds, link) {
        runner_cancel(build->runner);
        build->status = build_has_ended(build) ? build->status : BUILD_ERROR;
    }
    return library_delete(tpl, waiter, err);
}

static void end_unended(struct build *build, const char *cause)
{
    struct error err;
    runner_cancel(build->runner);
    if (build_has_ended(build) || build->tpl->library->registry->is_retired)
        return;
    if (build->profile && library_is_tagged(build))
        build->status = BUILD_READY;
    else
        library_fail_build(
            build, NULL,
            error_format(&err, EINTR, "the build was interrupted, because %s", cause)->message);
}

static void end_all(struct library *library, const char *cause)
{
    struct key_template *tpl;
    struct build *build;
    TAILQ_FOREACH (tpl, &library->templates, link)
        TAILQ_FOREACH (build, &tpl->builds, link)
            end_unended(build, cause);
}

static void on_expiry_due(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct library *library = timer->data;
    struct key_template *tpl;
    struct build *build;
    uploads_expire(&library->uploads);
    TAILQ_FOREACH (tpl, &library->templates, link)
        TAILQ_FOREACH (build, &tpl->builds, link)
            if (build->status == BUILD_WAITING &&
                ev_time() - build->created_at > WAITING_MAX_SECONDS)
                end_unended(build, "its client never sent the steps");
}

void builds_open(struct library *library, const char *cause)
{
    end_all(library, cause);
    ev_timer_init(&library->expiry, on_expiry_due, 0, EXPIRY_INTERVAL_SECONDS);
    library->expiry.data = library;
    ev_timer_again(library->registry->supply.loop, &library->expiry);
}

void builds_follow_keys(struct library *library, const struct keys *keys)
{
    struct error err;
    for (struct key_template *next = TAILQ_FIRST(&library->templates), *tpl; (tpl = next);) {
        next = TAILQ_NEXT(tpl, link);
        bool was_orphan = tpl->is_orphan;
        tpl->is_orphan = !keys_find_hash(keys, tpl->owner);
        if (tpl->is_orphan && keys_were_revoked(keys, tpl->owner)) {
            if (builds_delete_template(tpl, NULL, &err) < 0)
                log_error("a revoked key's template stays: %s", err.message);
        } else if (tpl->is_orphan && !was_orphan) {
            log_warning("the template %s " RECORD_ORPHAN_MESSAGE, tpl->id, tpl->owner);
        }
    }
}

void builds_close(struct library *library, const char *cause)
{
    ev_timer_stop(library->registry->supply.loop, &library->expiry);
    end_all(library, cause);
}

void builds_done(struct library *library)
{
    if (!library->registry)
        return;
    ev_timer_stop(library->registry->supply.loop, &library->expiry);
    library->registry->layers.removes_unheld = false;
    library_done(library);
}
