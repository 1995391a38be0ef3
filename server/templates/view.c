#include "server/templates/view.h"

#include "sandbox/files/paths.h"
#include "server/base/installed.h"
#include "server/base/log.h"
#include "server/base/small_file.h"
#include "server/supervisor/protocol.h"
#include "server/templates/input_record.h"

#include <stdio.h>

#define SCRIPT_MAX_BYTES MIB
/* Covered only in a private mount namespace. No mount may come from there. */
#define STATELESS_SCRATCH_DIR "/sys/fs"

/* A sandbox may read none of the server's state, and write to nothing that it or others run. */
static int check_exposure(const struct view_sources *sources, const struct images *images,
                          const char *state_dir, struct error *err)
{
    char program[PATH_MAX], keeper[PATH_MAX], supervisor[PATH_MAX], ready_made[PATH_MAX];
    if (!realpath("/proc/self/exe", program))
        return error_errno(err, "find this program");
    if (installed_find("hutch-keeper", keeper, err) < 0 ||
        installed_find(SUPERVISOR_PROGRAM, supervisor, err) < 0 ||
        installed_name("templates", ready_made, err) < 0)
        return error_result(err);
    const char *const shown[] = { sources->kernel_dir, sources->runtime_dir,
                                  images->installed_dir };
    for (size_t i = 0; i < ARRAY_SIZE(shown); i++)
        if (path_is_within(state_dir, shown[i]))
            return error_set(err, EINVAL, "--state-dir: sandboxes can see all of %s", shown[i]);

    const char *const code[] = { "/usr",
                                 sources->kernel_dir,
                                 sources->runtime_dir,
                                 images->installed_dir,
                                 program,
                                 keeper,
                                 supervisor,
                                 ready_made };
    const struct share_list *shares = sources->shares;
    for (const struct share *share = shares->items; share < shares->items + shares->count;
         share++) {
        if (paths_overlap(share->host_path, state_dir))
            return error_set(err, EINVAL, "--mount %s overlaps the state directory %s",
                             share->host_path, state_dir);
        for (size_t i = 0; share->writable && i < ARRAY_SIZE(code); i++)
            if (paths_overlap(share->host_path, code[i]))
                return error_set(err, EINVAL,
                                 "--mount %s:rw would let code change %s, which the server runs",
                                 share->host_path, code[i]);
    }
    return 0;
}

static int check_inputs(struct template_build *build, const char *name, const char *state_dir,
                        struct error *err)
{
    AUTO(input_record_done) struct input_record record;
    if (input_record_check(&record, build, NULL, state_dir, err) < 0)
        return error_wrap(err, "check the local files of its build");
    if (*record.changed)
        log_warning("template %s: %s has changed since it was built", name, record.changed);
    return 0;
}

/* A server gets the folder even if the build is missing, and so can pick it up once it is made. */
static int hold_build(struct template_view *view, const struct template_build *build,
                      bool owns_state, struct error *err)
{
    if (owns_state && template_build_make_folder(build, err) < 0)
        return error_result(err);
    view->build_hold_fd = template_build_hold(build, owns_state, err);
    if (view->build_hold_fd == -ENOENT)
        return error_set(err, ENOPKG, VIEW_NOT_BUILT ". Run: %s", view->build_command);
    return view->build_hold_fd < 0 ? error_result(err) : 0;
}

/* Unlike packages, an image cannot be picked up later: only start-up may mount one. */
static int hold_own_image(const struct template_view *view, const struct template_build *build,
                          struct images *images, struct image_digest *out, struct error *err)
{
    int result = template_build_get_image(build, out, err);
    if (result == 0)
        result = images_hold(images, *out, err);
    if (result == -ENOENT)
        return error_set(err, ENOPKG,
                         "it is not built, or its settings, its local files, the image or the "
                         "runtime have changed since. Run this, and then reload the server: %s",
                         view->build_command);
    return result;
}

/* Installing a file again counts as a change, as it may stand for others beside it. */
static void describe_file(FILE *text, const char *folder, const char *name)
{
    char path[2 * PATH_MAX];
    struct stat status = { 0 };
    snprintf(path, sizeof path, "%s/%s", folder, name);
    stat(path, &status);
    fprintf(text, "%ju %jd.%ld\n", (uintmax_t)status.st_ino, (intmax_t)status.st_mtim.tv_sec,
            status.st_mtim.tv_nsec);
}

static int digest_origin(const struct view_sources *sources,
                         const struct template_settings *settings, char out[SECRET_HASH_BYTES],
                         struct error *err)
{
    AUTO_FREE char *bytes = NULL;
    size_t size = 0;
    FILE *text = open_memstream(&bytes, &size);
    if (!text)
        return error_set(err, ENOMEM, "no memory for the template");
    const struct sandbox_limits *limits = sources->limits;
    describe_file(text, sources->kernel_dir, "hutch-template");
    describe_file(text, sources->runtime_dir, "stamp");
    fprintf(text, "%s %s %d %u %u %u %u %u %u %u %u\n", sources->image_root,
            sources->build_name ?: "", template_settings_has_root(settings), limits->disk_mb,
            limits->max_inodes, limits->memory_mb, limits->millicpus, limits->max_pids,
            limits->max_open_files, limits->max_output_mb, limits->max_cell_seconds);
    fprintf(text, "%d %s %s\n", settings->no_usual_preload, settings->network.pip_index ?: "",
            sources->apt_sources ?: "");
    AUTO_JSON json_t *lists = json_pack("[O? O?]", settings->preload, settings->envs);
    bool is_whole = json_dumpf(lists, text, JSON_SORT_KEYS) == 0;
    for (size_t i = 0; i < sources->shares->count; i++) {
        const struct share *share = &sources->shares->items[i];
        fprintf(text, "%s:%s:%d\n", share->host_path, share->guest_path, share->writable);
    }
    fwrite(sources->script ?: "", 1, sources->script_size, text);
    if (fclose(text) != 0 || !is_whole)
        return error_set(err, ENOMEM, "no memory for the template");
    secret_hash_bytes(bytes, size, out);
    return 0;
}

static int arrange(struct template_view *view, const struct template_settings *settings,
                   const struct host_options *options, const struct state_dir *state,
                   struct images *images, const struct identity *identity, struct error *err)
{
    char image_root[PATH_MAX], kernel[PATH_MAX], runtime[PATH_MAX],
        scratch[2 * PATH_MAX] = STATELESS_SCRATCH_DIR;
    if (state->fd >= 0)
        snprintf(scratch, sizeof scratch, "%s/" STATE_SCRATCH_DIR, state->path);
    struct view_sources sources = { .image = images->current,
                                    .image_root = image_root,
                                    .kernel_dir = kernel,
                                    .runtime_dir = runtime,
                                    .shares = &settings->shares,
                                    .limits = &settings->limits,
                                    .apt_sources = settings->network.apt_sources,
                                    .scratch_dir = scratch };
    if (installed_find_runtime(options->runtime_dir, runtime, err) < 0 ||
        installed_find("kernel", kernel, err) < 0 ||
        check_exposure(&sources, images, state->path, err) < 0)
        return error_result(err);

    AUTO(small_file_done) struct small_file script = { 0 };
    if (settings->startup_script) {
        if (small_file_load(&script, settings->startup_script, SCRIPT_MAX_BYTES, err) < 0)
            return error_wrap(err, "startup-script");
        sources.script = script.bytes;
        sources.script_size = script.size;
    }

    /* Without a disk, a sandbox shows only some of its image's folders. */
    if (template_settings_changes_system(settings) && !settings->limits.has_disk)
        return error_set(err, EOPNOTSUPP, TEMPLATE_NEEDS_FULL_MODE);
    struct template_build build;
    if (template_settings_needs_build(settings)) {
        view->build_command = options_build_command(options, settings->name);
        if (!view->build_command)
            return error_set(err, ENOMEM, "no memory for the template");
        if (template_build_locate(&build, settings, state->path, runtime, images->current, err) <
                0 ||
            check_inputs(&build, settings->name, state->path, err) < 0 ||
            hold_build(view, &build, state->fd >= 0, err) < 0 ||
            (template_settings_changes_system(settings) &&
             hold_own_image(view, &build, images, &sources.image, err) < 0))
            return error_result(err);
        sources.builds_dir = build.folder;
        sources.build_name = build.digest;
    }
    if (images_find_root(images, sources.image, image_root, err) < 0 ||
        digest_origin(&sources, settings, view->origin, err) < 0)
        return error_result(err);
    return view_init(&view->view, &sources, identity, err);
}

int template_view_init(struct template_view *view, const struct template_settings *settings,
                       const struct host_options *options, const struct state_dir *state,
                       struct images *images, const struct identity *identity)
{
    *view =
        (struct template_view){ .view = VIEW_EMPTY, .build_hold_fd = -1, .fault = settings->fault };
    struct error err;
    if (!view->fault.code && arrange(view, settings, options, state, images, identity, &err) < 0)
        view->fault = err;
    return -view->fault.code;
}

void template_view_done(struct template_view *view)
{
    view_done(&view->view);
    close_fd(&view->build_hold_fd);
    free(take_pointer(&view->build_command));
}
