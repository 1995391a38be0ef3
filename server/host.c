#include "server/host.h"

#include "sandbox/privilege.h"
#include "server/log.h"
#include "server/scope.h"

#include <fcntl.h>
#include <libgen.h>

/* Uids for sandboxes that have been killed and are still exiting. */
#define SPARE_UIDS 64
/* Covered only in a private mount namespace. No mount may come from there. */
#define STATELESS_SCRATCH_DIR "/sys/fs"

/* Our files lie in lib/hutch, beside the folder of this program, in a build tree and installed. */
static int find_installed(const char *name, char out[PATH_MAX], struct error *err)
{
    char program[PATH_MAX], path[2 * PATH_MAX];
    if (!realpath("/proc/self/exe", program))
        return error_errno(err, "find this program");
    snprintf(path, sizeof path, "%s/lib/hutch/%s", dirname(dirname(program)), name);
    if (!realpath(path, out))
        return error_errno(err, "find %s, which scripts/run builds", path);
    return 0;
}

/* A sandbox may read none of the server's state, and write to nothing that it or others run. */
static int check_exposure(const struct image_sources *sources, const char *state_dir,
                          struct error *err)
{
    char program[PATH_MAX];
    if (!realpath("/proc/self/exe", program))
        return error_errno(err, "find this program");
    const char *const code[] = { "/usr", sources->kernel_dir, sources->runtime_dir, program };
    for (size_t i = 0; i < ARRAY_SIZE(code); i++)
        if (path_is_within(state_dir, code[i]))
            return error_set(err, EINVAL, "--state-dir: sandboxes can see all of %s", code[i]);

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

static int build_image(struct host *host, const struct options *options, struct error *err)
{
    char kernel[PATH_MAX], runtime[PATH_MAX], scratch[2 * PATH_MAX] = STATELESS_SCRATCH_DIR;
    if (options->runtime_dir && !realpath(options->runtime_dir, runtime))
        return error_errno(err, "--runtime %s", options->runtime_dir);
    if ((!options->runtime_dir && find_installed("runtime", runtime, err) < 0) ||
        find_installed("kernel", kernel, err) < 0)
        return error_result(err);
    if (host->state.fd >= 0)
        snprintf(scratch, sizeof scratch, "%s/" STATE_SCRATCH_DIR, host->state.path);

    struct image_sources sources = { .kernel_dir = kernel,
                                     .runtime_dir = runtime,
                                     .shares = &options->shares,
                                     .scratch_dir = scratch };
    if (check_exposure(&sources, host->state.path, err) < 0)
        return error_result(err);
    return image_init(&host->image, &sources, &host->identity, err);
}

static int open_egress_program(struct host *host, const struct options *options, struct error *err)
{
    char path[PATH_MAX];
    if (find_installed("hutch-egress", path, err) < 0)
        return error_result(err);
    if ((host->egress_program_fd = open(path, O_PATH | O_CLOEXEC)) < 0)
        return error_errno(err, "open %s", path);
    network_settings_warn(&options->network);
    return 0;
}

/* Each sandbox and each request takes descriptors, far more than the usual soft limit. */
static int raise_open_file_limit(struct error *err)
{
    return privilege_lower_limit(RLIMIT_NOFILE, RLIM_INFINITY, err);
}

static int claim_uids(struct identity *identity, const struct options *options, struct error *err)
{
    /* Only root can map ids, so another user's sandboxes reach that user's files by being them. */
    if (!identity->started_as_root && options->shares.count > 0 && options->uid_range.count == 0)
        return 0;
    return identity_claim_range(identity, options->uid_range,
                                options->max_sandboxes + options->pool_size + SPARE_UIDS, err);
}

static int set_up_cgroups(struct host *host, const struct options *options, struct error *err)
{
    if (cgroup_tree_create(&host->cgroups, &host->identity, err) == 0)
        return 0;
    scope_try_reexec();
    if (options->allow_weak_limits) {
        log_warning("limits are weak: %s", err->message);
        return 0;
    }
    return error_advise(
        err,
        "Limits need a writable cgroup that the server has to itself: start it as root, from a "
        "systemd login or a unit with Delegate=yes, or in a container whose /sys/fs/cgroup is "
        "writable. "
        "Or accept weaker limits with --allow-weak-limits");
}

static int arrange(struct host *host, const struct options *options, bool owns_state,
                   struct error *err)
{
    *host = HOST_EMPTY;
    host->shares = &options->shares;
    if (raise_open_file_limit(err) < 0 || identity_init(&host->identity, options->user, err) < 0 ||
        (owns_state ? state_dir_open(&host->state, options->state_dir, &host->identity, err)
                    : state_dir_locate(&host->state, options->state_dir, err)) < 0 ||
        claim_uids(&host->identity, options, err) < 0 || set_up_cgroups(host, options, err) < 0)
        return error_result(err);

    if (janitor_start(&host->janitor, &host->identity, &host->cgroups, host->state.fd, err) < 0) {
        cgroup_tree_remove(&host->cgroups);
        return error_result(err);
    }
    return open_egress_program(host, options, err) < 0 ? error_result(err)
                                                       : build_image(host, options, err);
}

int host_init(struct host *host, const struct options *options, struct error *err)
{
    return arrange(host, options, true, err);
}

int host_init_stateless(struct host *host, const struct options *options, struct error *err)
{
    return arrange(host, options, false, err);
}

int host_drop_privilege(const struct host *host, struct error *err)
{
    if (chdir("/") < 0)
        return error_errno(err, "change to /");
    if ((host->identity.started_as_root && privilege_clear_bounding_set(err) < 0) ||
        identity_assume(&host->identity, err) < 0 || privilege_keep_capabilities(0, err) < 0)
        return error_result(err);
    return privilege_seal(err);
}

void host_done(struct host *host)
{
    image_done(&host->image);
    close_fd(&host->egress_program_fd);
    janitor_finish(&host->janitor);
    cgroup_tree_done(&host->cgroups);
    state_dir_done(&host->state);
    identity_done(&host->identity);
}
