#include "server/builds/steps.h"

#include "common/envs.h"
#include "server/sandboxes/profile.h"
#include "server/templates/pull.h"

#include <limits.h>
#include <stdio.h>

int step_digest(const struct recipe *recipe, const struct step *step,
                const struct template_view *base, char out[SECRET_HASH_BYTES], struct error *err)
{
    char image_text[IMAGE_NAME_BYTES], layer[DISK_NAME_BYTES];
    const json_t *profile = recipe->profile;
    /*
     * A layer's id stands for all the steps that made it, and a forced step makes a new one. The
     * origin stands for what a step sees beside the layers: the runtime, packages and settings.
     */
    AUTO_JSON json_t *inputs =
        step->type == STEP_PULL
            ? json_pack("[s]", recipe->origin)
            : json_pack("[s s s O? O? O? s O s?]", recipe->base->name, base->origin,
                        recipe->layer ? disk_name(recipe->layer->id, layer)
                                      : image_name(base->view.image, image_text),
                        json_get(profile, "user"), json_get(profile, "cwd"),
                        json_get(profile, "envs"), step_type_names[step->type], step->args,
                        step->files_hash);
    AUTO_FREE char *text = json_dumps(inputs, JSON_COMPACT | JSON_SORT_KEYS);
    if (!text)
        return error_set(err, ENOMEM, "no memory for a step");
    secret_hash(text, out);
    return 0;
}

void step_describe(const struct recipe *recipe, const struct step *step, char *out, size_t capacity)
{
    size_t count =
        step->type == STEP_ENV ? json_array_size(step->args) : 1U + (step->type == STEP_COPY);
    size_t length = (size_t)snprintf(out, capacity, "%s", step_type_names[step->type]);
    /* Only the names of variables, as their values may be secret. */
    for (size_t i = 0; i < count && length < capacity; i += 1U + (step->type == STEP_ENV))
        length += (size_t)snprintf(out + length, capacity - length, " %s",
                                   step->type == STEP_PULL ? recipe->origin : step_argument(step, i) ?: "");
}

const char *step_highest_user(const struct recipe *recipe)
{
    return template_settings_has_root(recipe->base) ? "root" : SANDBOX_USER;
}

static json_t *make_env_arguments(const struct step *step)
{
    AUTO_JSON json_t *args = json_pack("[s]", "env");
    return json_array_extend(args, step->args) < 0 ? NULL : take_pointer(&args);
}

struct errand_command step_make_command(const struct recipe *recipe, const struct step *step)
{
    const char *user = profile_text(recipe->profile, "user") ?: SANDBOX_USER;
    const char *cwd = profile_text(recipe->profile, "cwd") ?: "";
    const char *first = step_argument(step, 0);
    /* The program is told the working directory, which may be missing or closed to its user. */
    struct errand_command command = { .user = step_highest_user(recipe),
                                      .program = STEP_PROGRAM,
                                      .cwd = *cwd ? "/" : NULL };
    switch (step->type) {
    case STEP_PULL:
        return (struct errand_command){ "root", PULL_PROGRAM, json_array(),
                                        .envs = recipe->pull_envs };
    case STEP_RUN:
        command.user = step_argument(step, 1) ?: user;
        command.args = json_pack("[sss]", "run", first, cwd);
        break;
    case STEP_COPY:
        command.args = json_pack("[ssssssss]", "copy", user, cwd, STEP_UPLOAD_PATH, first,
                                 step_argument(step, 1) ?: ".", step_argument(step, 2) ?: user,
                                 step_argument(step, 3) ?: "");
        break;
    case STEP_ENV:
        command.user = user;
        command.args = make_env_arguments(step);
        break;
    case STEP_WORKDIR:
        command.args = json_pack("[ssss]", "workdir", user, cwd, first);
        break;
    case STEP_USER:
        command.args = json_pack("[ss]", "user", first);
        break;
    }
    return command;
}

bool step_has_result(const struct step *step)
{
    return step->type != STEP_RUN && step->type != STEP_COPY;
}

int step_read_result(const struct step *step, const struct buffer *output, json_t **out,
                     bool *needs_layer, struct error *err)
{
    AUTO_JSON json_t *given = NULL;
    const char *user = NULL, *cwd = NULL;
    if (buffer_size(output) > STEP_RESULT_MAX_BYTES)
        return error_set(err, E2BIG, "its variables are over the limit of %zu KiB",
                         STEP_RESULT_MAX_BYTES / KIB);
    if (step_has_result(step) &&
        json_parse_object(buffer_data(output), buffer_size(output), &given, err) < 0)
        return error_set(err, EIO, "it gave no result");
    json_t *envs = json_get(given, "envs");
    /* As at E2B, an image's own user and folder do not count. */
    if ((step->type == STEP_USER && json_get_text(given, "user", &user, err) < 0) ||
        (step->type == STEP_WORKDIR && json_get_text(given, "cwd", &cwd, err) < 0) ||
        (envs && envs_check(envs, "ENV", err) < 0))
        return error_result(err);
    if ((user && strlen(user) >= ACCOUNT_NAME_BYTES) || (cwd && strlen(cwd) >= PATH_MAX))
        return error_set(err, EIO, "its result is malformed");
    *needs_layer = !given || step->type == STEP_PULL || json_is_true(json_get(given, "wrote"));
    *out = json_pack("{ss* ss* sO*}", "user", user, "cwd", cwd, "envs", envs);
    return *out ? 0 : error_set(err, ENOMEM, "no memory for a step");
}

int step_apply_result(json_t **profile, const json_t *result, struct error *err)
{
    AUTO_JSON json_t *changed = json_deep_copy(*profile);
    AUTO_JSON json_t *more = json_deep_copy(result);
    if (json_object_update_recursive(changed, more) < 0)
        return error_set(err, ENOMEM, "no memory for a step");
    const json_t *envs = json_get(changed, "envs");
    if (envs && json_dumpb(envs, NULL, 0, JSON_COMPACT) > STEP_RESULT_MAX_BYTES)
        return error_set(err, E2BIG, "the template's variables are over the limit of %zu KiB",
                         STEP_RESULT_MAX_BYTES / KIB);
    json_decref(*profile);
    *profile = take_pointer(&changed);
    return 0;
}
