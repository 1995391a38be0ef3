#include "server/builds/recipe.h"

#include "common/json.h"
#include "server/templates/pull.h"

#include <strings.h>

#define STEPS_MAX 256
#define COMMAND_MAX_BYTES (16 * KIB) /* of a start or ready command, which each sandbox keeps */

const char *const step_type_names[] = { "FROM", "RUN", "COPY", "ENV", "WORKDIR", "USER" };

static const size_t least_arguments[] = {
    [STEP_RUN] = 1, [STEP_COPY] = 2, [STEP_ENV] = 2, [STEP_WORKDIR] = 1, [STEP_USER] = 1,
};

/* What E2B's own templates are built from. Our default template stands for them, with any tag. */
static const char *const base_images[] = { "e2bdev/base", "e2bdev/code-interpreter" };

const char *step_argument(const struct step *step, size_t index)
{
    const char *text = json_string_value(json_array_get(step->args, index));
    return text && *text ? text : NULL;
}

static int check_arguments(const struct step *step, struct error *err)
{
    size_t count = json_array_size(step->args);
    for (size_t i = 0; i < count; i++)
        if (!json_plain_text(json_array_get(step->args, i)))
            return error_set(err, EINVAL, "args must be strings without NUL");
    if (count < least_arguments[step->type] || !step_argument(step, 0) ||
        (step->type == STEP_ENV && count % 2))
        return error_set(err, EINVAL, "%s lacks an argument", step_type_names[step->type]);
    const char *user = step->type == STEP_RUN ? step_argument(step, 1) : NULL;
    if (user && strlen(user) >= ACCOUNT_NAME_BYTES)
        return error_set(err, EINVAL, "a user's name has at most %d bytes", ACCOUNT_NAME_BYTES - 1);
    if (step->type == STEP_COPY && !step->files_hash)
        return error_set(err, EINVAL, "COPY needs a filesHash");
    return 0;
}

static int read_step(const json_t *json, struct step *out, struct error *err)
{
    const char *type = "";
    *out = (struct step){ .type = STEP_RUN, .args = json_get(json, "args") };
    if (json_get_text(json, "type", &type, err) < 0 ||
        json_get_text(json, "filesHash", &out->files_hash, err) < 0 ||
        json_get_bool(json, "force", &out->is_forced, err) < 0)
        return error_result(err);
    while (strcasecmp(type, step_type_names[out->type]) != 0)
        if (out->type++ == STEP_USER)
            return error_set(err, EINVAL, "type must be RUN, COPY, ENV, WORKDIR or USER");
    return check_arguments(out, err);
}

static int read_steps(struct recipe *recipe, struct error *err)
{
    const json_t *steps = json_get(recipe->body, "steps");
    size_t count = json_array_size(steps);
    bool is_forced = false;
    if ((steps && !json_is_array(steps)) || count > STEPS_MAX)
        return error_set(err, EINVAL, "steps must be an array of at most %d", STEPS_MAX);
    if (json_get_bool(recipe->body, "force", &is_forced, err) < 0)
        return error_result(err);
    if (!(recipe->steps = calloc(count + 1, sizeof *recipe->steps)))
        return error_errno(err, "read the steps");
    if (recipe->pull_envs)
        recipe->steps[recipe->step_count++] = (struct step){ STEP_PULL, .is_forced = is_forced };
    for (size_t i = 0; i < count; i++) {
        struct step *step = &recipe->steps[recipe->step_count++];
        if (read_step(json_array_get(steps, i), step, err) < 0)
            return error_wrap(err, "step %zu", i + 1);
        step->is_forced = is_forced = is_forced || step->is_forced;
    }
    return 0;
}

static bool is_base_image(const char *image)
{
    image = skip_prefix(image, "docker.io/") ?: image;
    for (size_t i = 0; i < ARRAY_SIZE(base_images); i++) {
        const char *rest = skip_prefix(image, base_images[i]);
        if (rest && (!*rest || *rest == ':'))
            return true;
    }
    return false;
}

static int start_from_template(const struct library *library, const char *owner,
                               struct recipe *recipe, struct error *err)
{
    const struct template_list *templates = library->registry->templates;
    struct template_reference reference;
    if ((recipe->base = template_list_get(templates, recipe->origin)))
        return 0;
    if (names_read_reference(recipe->origin, strlen(recipe->origin), &reference, err) < 0)
        return error_result(err);
    const struct key_template *tpl = library_find(library, owner, reference.name);
    if (!tpl && (!*reference.tag || streq(reference.tag, TAG_DEFAULT)))
        return template_list_find(templates, reference.name, &recipe->base, err);
    if (!tpl)
        return error_set(err, ENOENT, "this key has no template '%s'", reference.name);
    struct build *build;
    if (library_find_usable(tpl, reference.tag, &build, err) < 0)
        return error_result(err);
    recipe->layer = layer_hold(build->layer);
    if (json_object_update(recipe->profile, build->profile) < 0)
        return error_set(err, ENOMEM, "no memory for the build");
    return template_list_find_stored(templates, build->base, &recipe->base, err);
}

static int read_origin(const struct library *library, const char *owner, struct recipe *recipe,
                       struct error *err)
{
    const char *image = "", *name = "";
    if (json_get_text(recipe->body, "fromImage", &image, err) < 0 ||
        json_get_text(recipe->body, "fromTemplate", &name, err) < 0)
        return error_result(err);
    if (!*image == !*name)
        return error_set(err, EINVAL, "give either fromImage or fromTemplate");
    recipe->origin = *name ? name : image;
    if (*name)
        return start_from_template(library, owner, recipe, err) < 0
                   ? error_wrap(err, "fromTemplate")
                   : 0;
    recipe->base = &library->registry->templates->items[0];
    if (is_base_image(image))
        return 0;
    return pull_make_envs(library->registry->options, image,
                          json_get(recipe->body, "fromImageRegistry"), &recipe->pull_envs, err);
}

static int read_command(const json_t *body, const char *name, const char **out, struct error *err)
{
    if (json_get_text(body, name, out, err) < 0)
        return error_result(err);
    if (*out && strlen(*out) > COMMAND_MAX_BYTES)
        return error_set(err, EINVAL, "%s is over the limit of %zu KiB", name,
                         COMMAND_MAX_BYTES / KIB);
    *out = *out && **out ? *out : NULL;
    return 0;
}

int recipe_read(const struct library *library, const char *owner, json_t *body, struct recipe *out,
                struct error *err)
{
    out->body = json_incref(body);
    if (!(out->profile = json_object()))
        return error_set(err, ENOMEM, "no memory for the build");
    if (read_origin(library, owner, out, err) < 0 || read_steps(out, err) < 0 ||
        read_command(body, "startCmd", &out->start, err) < 0)
        return error_result(err);
    return read_command(body, "readyCmd", &out->ready, err);
}

void recipe_done(struct recipe *recipe)
{
    json_decref(recipe->body);
    json_decref(recipe->profile);
    json_decref(recipe->pull_envs);
    layer_release(&recipe->layer);
    free(recipe->steps);
}
