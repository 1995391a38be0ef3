#include "server/builds/runner.h"

#include "server/builds/build_log.h"
#include "server/builds/steps.h"
#include "server/sandboxes/creation.h"
#include "server/sandboxes/profile.h"
#include "server/sandboxes/sealing.h"
#include "server/sandboxes/startup.h"

#define DESCRIPTION_BYTES 300
#define NOTES_MAX_BYTES (128 * KIB)
#define ROOM_RETRY_SECONDS 0.5
#define UNBIDDEN_MEMORY_MB 1024

struct runner {
    struct build *build;
    struct registry *registry;
    struct key key;
    struct recipe recipe; /* whose layer and profile follow the steps */
    json_t *notes;        /* of the steps so far, as in struct build */
    struct build_log log;
    ev_timer time_limit, next_step, room_retry;
    struct waiter recording;
    json_t *earlier_tags; /* the template's, before this build took its own */

    /* Of the step that is under way. After the last, the index is their count. */
    size_t index;
    char digest[SECRET_HASH_BYTES];
    struct sandbox *sandbox;
    struct upload_file *upload; /* until it is in the sandbox */
    struct errand errand;
    struct buffer output;
    json_t *result;
    struct sealing *sealing;
    struct startup startup;
};

static struct ev_loop *loop_of(const struct runner *runner)
{
    return runner->registry->supply.loop;
}

/* NULL after the last. */
static const struct step *current_step(const struct runner *runner)
{
    return runner->index < runner->recipe.step_count ? &runner->recipe.steps[runner->index] : NULL;
}

static void clear_step(struct runner *runner)
{
    ev_timer_stop(loop_of(runner), &runner->room_retry);
    errand_leave(&runner->errand);
    startup_cancel(&runner->startup);
    sealing_cancel(take_pointer(&runner->sealing));
    if (runner->sandbox)
        sandbox_free(take_pointer(&runner->sandbox));
    upload_file_release(&runner->upload);
    buffer_done(&runner->output);
    json_decref(take_pointer(&runner->result));
}

void runner_cancel(struct runner *runner)
{
    if (!runner)
        return;
    clear_step(runner);
    ev_timer_stop(loop_of(runner), &runner->time_limit);
    ev_timer_stop(loop_of(runner), &runner->next_step);
    waiter_cancel(&runner->recording);
    build_log_end_step(&runner->log, true);
    runner->build->runner = NULL;
    json_decref(runner->notes);
    json_decref(runner->earlier_tags);
    recipe_done(&runner->recipe);
    free(runner);
}

static void give_layers_to_build(const struct runner *runner)
{
    struct build *build = runner->build;
    if (build->profile)
        return;
    build->layer = layer_hold(runner->recipe.layer);
    build->profile = json_incref(runner->recipe.profile);
    build->steps = json_incref(runner->notes);
}

static void describe_current(const struct runner *runner, char out[DESCRIPTION_BYTES])
{
    step_describe(&runner->recipe, current_step(runner), out, DESCRIPTION_BYTES);
}

static void fail(struct runner *runner, const struct error *cause)
{
    struct build *build = runner->build;
    struct error err = *cause;
    char description[DESCRIPTION_BYTES], step[BUILD_STEP_BYTES];
    const char *last_line = build_log_flush(&runner->log);
    if (err.code == ECHILD && last_line)
        error_suffix(&err, "Its last line was: %.400s", last_line);
    if (current_step(runner)) {
        describe_current(runner, description);
        error_prefix(&err, "%s failed", description);
    }
    build_log_end_step(&runner->log, true);
    build_log_say(&runner->log, "error", "%s", err.message);
    memcpy(step, runner->log.step, sizeof step);
    if (runner->earlier_tags)
        library_give_tags_back(build, runner->earlier_tags);
    if (json_object_size(runner->notes) > 0)
        give_layers_to_build(runner);
    runner_cancel(runner);
    log_info("the build %s of the template %s failed at the step %s", build->id, build->tpl->id,
             step);
    library_fail_build(build, step, err.message);
    library_prune(build->tpl);
}

static void on_time_limit(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct runner *runner = timer->data;
    struct error err;
    fail(runner, error_format(&err, ETIMEDOUT, "the build took over %u s (--key-build-seconds)",
                              runner->registry->options->key_build_seconds));
}

static void on_recorded(void *owner, const struct error *err)
{
    struct runner *runner = owner;
    struct build *build = runner->build;
    if (err) {
        fail(runner, err);
        return;
    }
    runner_cancel(runner);
    log_info("the build %s of the template %s is ready", build->id, build->tpl->id);
    library_prune(build->tpl);
}

/* Its tags make it ready: a server that finds only the first two of these changes goes by them. */
static int record_as_ready(struct runner *runner, struct error *err)
{
    struct build *build = runner->build;
    ev_timer_stop(loop_of(runner), &runner->time_limit);
    give_layers_to_build(runner);
    runner->earlier_tags = json_incref(build->tpl->tags);
    if (library_write_build(build, NULL, err) < 0 ||
        library_set_tags(build->tpl, build->wanted_tags, build, NULL, err) < 0)
        return error_result(err);
    build_log_end_step(&runner->log, false);
    build_log_say(&runner->log, "info", "The template is ready");
    build->status = BUILD_READY;
    build->updated_at = ev_time();
    runner->recording = (struct waiter){ .on_done = on_recorded, .owner = runner };
    return library_write_build(build, &runner->recording, err);
}

static void on_started_up(void *owner, const struct error *failure)
{
    struct runner *runner = owner;
    struct error err;
    AUTO_JSON json_t *seen = json_pack("{ss*}", "awaits", runner->startup.seen);
    clear_step(runner);
    if (failure || step_apply_result(&runner->recipe.profile, seen, &err) < 0 ||
        record_as_ready(runner, &err) < 0)
        fail(runner, failure ?: &err);
}

/* Takes the step's result, the layer that it leaves, and when it was really done. */
static int finish_step(struct runner *runner, const json_t *result, struct layer *layer,
                       double done_at, struct error *err)
{
    AUTO_LAYER struct layer *held = layer_hold(layer);
    json_int_t depth = layer ? layer->depth : 0;
    if (step_apply_result(&runner->recipe.profile, result, err) < 0)
        return error_result(err);
    layer_release(&runner->recipe.layer);
    runner->recipe.layer = take_pointer(&held);
    /* A step without a note is merely not cached. */
    json_object_set_new(runner->notes, runner->digest,
                        json_pack("{sI sO sf}", "depth", depth, "result", result, "at", done_at));
    if (json_dumpb(runner->notes, NULL, 0, JSON_COMPACT) > NOTES_MAX_BYTES)
        json_object_del(runner->notes, runner->digest);
    clear_step(runner);
    build_log_end_step(&runner->log, false);
    runner->index++;
    ev_timer_start(loop_of(runner), &runner->next_step);
    return 0;
}

static void on_sealed(void *owner, struct layer *sealed, const struct error *failure)
{
    struct runner *runner = owner;
    AUTO_LAYER struct layer *layer = sealed;
    struct error err;
    runner->sealing = NULL;
    /* The row is written for its log, which then outlasts a crash. */
    if (failure || finish_step(runner, runner->result, layer, ev_time(), &err) < 0 ||
        library_write_build(runner->build, NULL, &err) < 0)
        fail(runner, failure ?: &err);
}

static int take_result(struct runner *runner, struct error *err)
{
    const struct step *step = current_step(runner);
    bool needs_layer;
    if (step_read_result(step, &runner->output, &runner->result, &needs_layer, err) < 0)
        return error_result(err);
    const char *user = profile_text(runner->result, "user");
    if (user && !streq(user, SANDBOX_USER) && !template_settings_has_root(runner->recipe.base))
        return error_set(err, EPERM,
                         "sandboxes of the template '%s' have only '" SANDBOX_USER "' (--root off)",
                         runner->recipe.base->name);
    if (!needs_layer)
        return finish_step(runner, runner->result, runner->recipe.layer, ev_time(), err);
    const struct seal_request request = { .is_pulled_image = step->type == STEP_PULL,
                                          .on_sealed = on_sealed,
                                          .owner = runner };
    if (sandbox_seal(runner->sandbox, &request, &runner->sealing, err) < 0)
        return error_result(err);
    runner->sandbox = NULL;
    return 0;
}

static void on_output(void *owner, bool is_stderr, const char *data, size_t size)
{
    struct runner *runner = owner;
    const struct step *step = current_step(runner);
    if (is_stderr || !step || !step_has_result(step))
        build_log_add_output(&runner->log, is_stderr, data, size);
    else if (buffer_size(&runner->output) <= STEP_RESULT_MAX_BYTES)
        buffer_append(&runner->output, data, size); /* if that fails, so does parsing it */
}

static int run_command(struct runner *runner, struct error *err)
{
    const struct errand_command command = step_make_command(&runner->recipe, current_step(runner));
    return errand_run(&runner->errand, runner->sandbox->instance, &command, err);
}

static void on_errand_end(void *owner, const struct error *failure)
{
    struct runner *runner = owner;
    struct error err;
    bool was_upload = runner->upload;
    upload_file_release(&runner->upload);
    if (failure || (was_upload ? run_command : take_result)(runner, &err) < 0)
        fail(runner, failure ?: &err);
}

static int use_sandbox(struct runner *runner, struct error *err)
{
    static const struct errand_ops errand_ops = { on_output, on_errand_end };
    static const struct startup_ops startup_ops = { on_output, on_started_up };
    struct instance *instance = runner->sandbox->instance;
    runner->errand = (struct errand){ .ops = &errand_ops, .owner = runner };
    runner->startup = (struct startup){ .ops = &startup_ops, .owner = runner };
    if (runner->upload)
        return errand_upload(&runner->errand, instance, step_highest_user(&runner->recipe),
                             runner->upload->fd, STEP_UPLOAD_PATH, err);
    if (current_step(runner))
        return run_command(runner, err);
    if (!startup_is_needed(runner->recipe.profile)) {
        clear_step(runner);
        return record_as_ready(runner, err);
    }
    build_log_say(&runner->log, "info", "Trying the start and ready commands");
    return startup_begin(&runner->startup, instance, runner->sandbox->record.profile,
                         runner->registry->options->max_ready_seconds, err);
}

static void on_sandbox(void *owner, struct sandbox *sandbox, const struct error *failure)
{
    struct runner *runner = owner;
    struct error err;
    runner->sandbox = sandbox;
    if (failure || use_sandbox(runner, &err) < 0)
        fail(runner, failure ?: &err);
}

static int start_sandbox(struct runner *runner, struct error *err)
{
    const struct sandbox_request request = { .key = &runner->key,
                                             .settings = runner->recipe.base,
                                             .template_id = runner->build->tpl->id,
                                             .layer = runner->recipe.layer,
                                             .profile = runner->recipe.profile,
                                             .timeout_seconds = 1,
                                             .is_hidden = true };
    int result =
        sandbox_create(runner->registry, &request, on_sandbox, runner, &runner->sandbox, err);
    if (result != -EAGAIN) {
        ev_timer_stop(loop_of(runner), &runner->room_retry);
        return result;
    }
    /* Any create may take the place that the last step left, which must not end the build. */
    if (!ev_is_active(&runner->room_retry))
        build_log_say(&runner->log, "warn", "Waiting for a sandbox: %s", err->message);
    ev_timer_again(loop_of(runner), &runner->room_retry);
    return 0;
}

static void on_room_retry(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct error err;
    if (start_sandbox(timer->data, &err) < 0)
        fail(timer->data, &err);
}

/* Commands are inherited only if neither is given. */
static int complete_profile(struct runner *runner, struct error *err)
{
    struct recipe *recipe = &runner->recipe;
    const struct build *build = runner->build;
    AUTO_JSON json_t *last =
        json_pack("{ss ss sI sI ss* ss*}", "id", build->tpl->id, "name", build->tpl->name,
                  "cpuCount", (json_int_t)build->cpu_count, "memoryMB",
                  (json_int_t)build->memory_mb, "start", recipe->start, "ready", recipe->ready);
    AUTO_JSON json_t *profile = json_copy(recipe->profile);
    json_object_del(profile, "awaits");
    if (recipe->start || recipe->ready) {
        json_object_del(profile, "start");
        json_object_del(profile, "ready");
    }
    if (json_object_update(profile, last) < 0)
        return error_set(err, ENOMEM, "no memory for the template");
    json_decref(recipe->profile);
    recipe->profile = take_pointer(&profile);
    return 0;
}

static int find_upload(struct runner *runner, const struct step *step, struct error *err)
{
    struct key_template *tpl = runner->build->tpl;
    const struct upload *upload = uploads_find(&tpl->library->uploads, tpl, step->files_hash);
    runner->upload = upload_file_hold(upload ? upload->file : NULL);
    return runner->upload ? 0 : error_set(err, ENOENT, "its files have not been uploaded");
}

static int begin_step(struct runner *runner, const struct step *step, struct error *err)
{
    const struct registry *registry = runner->registry;
    const struct recipe *recipe = &runner->recipe;
    size_t first = recipe->steps[0].type == STEP_PULL;
    char description[DESCRIPTION_BYTES];
    describe_current(runner, description);
    snprintf(runner->log.step, sizeof runner->log.step, "%u",
             (unsigned)(runner->index + 1 - first));
    if (step->type == STEP_PULL)
        snprintf(runner->log.step, sizeof runner->log.step, "base");

    const struct template_view *view =
        &registry->supply.host->views[recipe->base - registry->templates->items];
    if (step_digest(recipe, step, view, runner->digest, err) < 0)
        return error_result(err);
    struct layer *layer = NULL;
    const json_t *note = step->is_forced
                             ? NULL
                             : library_find_step(runner->build->tpl->library, runner->key.hash,
                                                 runner->digest, &layer);
    build_log_say(&runner->log, "info", "%s[%zu/%zu] %s", note ? "CACHED " : "",
                  runner->index + 1 - first, recipe->step_count - first, description);
    if (note)
        return finish_step(runner, json_get(note, "result"), layer, library_step_time(note), err);
    if (step->type == STEP_COPY && find_upload(runner, step, err) < 0)
        return error_result(err);
    return start_sandbox(runner, err);
}

static int begin_trial(struct runner *runner, struct error *err)
{
    snprintf(runner->log.step, sizeof runner->log.step, "finalize");
    return complete_profile(runner, err) < 0 ? error_result(err) : start_sandbox(runner, err);
}

static void on_next_step(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct runner *runner = timer->data;
    const struct step *step = current_step(runner);
    struct error err;
    if ((step ? begin_step(runner, step, &err) : begin_trial(runner, &err)) < 0)
        fail(runner, &err);
}

/* The CLI and older SDKs ask for two processors and 1024 MB unbidden, so those are only cut. */
static int grant_size(struct runner *runner, const struct template_settings *base,
                      struct error *err)
{
    struct build *build = runner->build;
    uint32_t cpu_count = (base->limits.millicpus + 999) / 1000;
    if (build->memory_mb > base->limits.memory_mb && build->memory_mb != UNBIDDEN_MEMORY_MB)
        return error_set(
            err, EINVAL,
            "memoryMB is over the %u that the server's template '%s' allows (--memory-mb)",
            base->limits.memory_mb, base->name);
    if (build->cpu_count > cpu_count)
        build_log_say(&runner->log, "warn",
                      "cpuCount is cut to the %u that the server allows (--cpus)", cpu_count);
    if (build->memory_mb > base->limits.memory_mb)
        build_log_say(&runner->log, "warn",
                      "memoryMB is cut to the %u that the server allows (--memory-mb)",
                      base->limits.memory_mb);
    build->cpu_count = MIN(build->cpu_count ?: cpu_count, cpu_count);
    build->memory_mb = MIN(build->memory_mb ?: UINT32_MAX, base->limits.memory_mb);
    return 0;
}

int runner_start(struct build *build, const struct key *key, struct recipe *recipe,
                 struct error *err)
{
    struct registry *registry = build->tpl->library->registry;
    AUTO_FREE struct runner *runner = malloc(sizeof *runner);
    AUTO_JSON json_t *notes = json_object();
    if (!runner || !notes)
        return error_set(err, ENOMEM, "no memory for the build");
    *runner = (struct runner){ .build = build,
                               .registry = registry,
                               .key = *key,
                               .log = { .entries = build->log, .step = "base" } };
    if (grant_size(runner, recipe->base, err) < 0)
        return error_result(err);
    if (!recipe->pull_envs)
        build_log_say(&runner->log, "info", "FROM %s", recipe->origin);
    /* The steps have the whole size of the operator's template. */
    json_object_del(recipe->profile, "cpuCount");
    json_object_del(recipe->profile, "memoryMB");
    snprintf(build->base, sizeof build->base, "%s", recipe->base->name);
    runner->notes = take_pointer(&notes);
    runner->recipe = *recipe;
    *recipe = (struct recipe){ 0 };
    ev_timer_init(&runner->time_limit, on_time_limit, registry->options->key_build_seconds, 0);
    ev_timer_init(&runner->next_step, on_next_step, 0, 0);
    ev_timer_init(&runner->room_retry, on_room_retry, 0, ROOM_RETRY_SECONDS);
    runner->time_limit.data = runner->next_step.data = runner->room_retry.data = runner;
    ev_timer_start(loop_of(runner), &runner->time_limit);
    ev_timer_start(loop_of(runner), &runner->next_step);
    build->status = BUILD_BUILDING;
    build->updated_at = ev_time();
    build->runner = take_pointer(&runner);
    return 0;
}
