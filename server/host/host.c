#include "server/host/host.h"

#include "sandbox/confine/privilege.h"
#include "server/base/installed.h"
#include "server/base/log.h"
#include "server/config/exposure.h"
#include "server/host/disk_listing.h"
#include "server/host/mode.h"
#include "server/host/scope.h"

#include <fcntl.h>

/* The doctor or a build has two sandboxes at most, and as many that are still exiting. */
#define VISITOR_SLOTS 4
/* Room for two visitors, and the rest for sandboxes that have been killed and are still exiting. */
#define SPARE_SLOTS 64
#define FULL_DISK_MB 10240
#define REDUCED_DISK_MB 2048
#define USUAL_INODES 100000
#define INODES_PER_MB 100 /* of a disk */

/*
 * A template that fails answers each request with its fault. The first may do so only after a
 * crash, when the running sandboxes have no other server.
 */
static int build_views(struct host *host, const struct host_options *options,
                       const struct template_list *templates, struct error *err)
{
    bool follows_crash = host->supervision && host->supervision->follows_crash;
    while (host->view_count < templates->count) {
        size_t i = host->view_count++;
        if (template_view_init(&host->views[i], &templates->items[i], options, &host->state,
                               &host->images, &host->identity) < 0 &&
            i == 0 && !follows_crash) {
            *err = host->views[i].fault;
            return error_result(err);
        }
    }
    return 0;
}

static int open_egress_program(struct host *host, struct error *err)
{
    char path[PATH_MAX];
    if (installed_find("hutch-egress", path, err) < 0)
        return error_result(err);
    if ((host->egress_program_fd = open(path, O_PATH | O_CLOEXEC)) < 0)
        return error_errno(err, "open %s", path);
    return 0;
}

/* Each sandbox and each request takes descriptors, far more than the usual soft limit. */
static int raise_open_file_limit(struct error *err)
{
    return privilege_lower_limit(RLIMIT_NOFILE, RLIM_INFINITY, err);
}

/* A visitor requires what a server would, so that the doctor finds the mode that a server gets. */
static int count_slots(const struct template_list *templates, uint32_t max_sandboxes,
                       bool is_server, struct slot_counts *out, struct error *err)
{
    uint32_t count = max_sandboxes + SPARE_SLOTS;
    for (size_t i = 0; i < templates->count; i++)
        count += templates->items[i].pool_size;
    if (count > IDENTITY_RANGE_MAX)
        return error_set(err, EINVAL, "--max-sandboxes and the pool sizes may add up to %d at most",
                         IDENTITY_RANGE_MAX - SPARE_SLOTS);
    *out = (struct slot_counts){ count, is_server ? count - 2 * VISITOR_SLOTS : VISITOR_SLOTS };
    return 0;
}

static int claim_single_uids(struct identity *identity, struct id_range range,
                             const struct template_list *templates, struct slot_counts slots,
                             struct error *err)
{
    /* Only root can map ids, so another user's sandboxes reach that user's files by being them. */
    for (size_t i = 0; i < templates->count; i++)
        if (!identity->started_as_root && templates->items[i].shares.count > 0 && range.count == 0)
            return 0;
    return identity_claim_range(identity, range, slots, err);
}

static int choose_mode(struct host *host, struct keeper_setup *setup,
                       const struct host_options *options, struct slot_counts slots,
                       struct error *err)
{
    struct error obstacle;
    error_format(&obstacle, EINVAL, "the server was started with --mode reduced");
    host->has_disks =
        options->mode != MODE_REDUCED && mode_try_full(setup, &host->state, &host->images,
                                                       options->uid_range, slots, &obstacle) == 0;
    if (host->has_disks)
        return 0;
    if (options->mode == MODE_FULL)
        return error_set(err, obstacle.code, "--mode full: %s", obstacle.message);
    if (host->state.data_fd >= 0 && disks_exist(host->state.data_fd, err) != 0)
        return error_set(err, obstacle.code,
                         "%s holds sandboxes' disks, which need the full mode, but %s",
                         host->state.path, obstacle.message);
    memcpy(host->reduced_reason, obstacle.message, sizeof host->reduced_reason);
    return 0;
}

static int start_keeper(struct host *host, const struct host_options *options,
                        const struct template_list *templates, struct slot_counts slots,
                        struct error *err)
{
    AUTO(mode_close_folders)
    struct keeper_setup setup = { .identity = host->identity,
                                  .cgroups = host->cgroups,
                                  .state_fd = host->state.fd,
                                  .disks_fd = -1,
                                  .image_folder_fds = { -1, -1 } };
    if (choose_mode(host, &setup, options, slots, err) < 0 ||
        (!host->has_disks &&
         claim_single_uids(&setup.identity, options->uid_range, templates, slots, err) < 0))
        return error_result(err);
    host->identity = setup.identity;
    if (keeper_start(&host->keeper, &setup, err) < 0)
        return error_result(err);
    host->disks_fd = take_fd(&setup.disks_fd);
    return 0;
}

static void complete_limits(struct sandbox_limits *limits, bool has_disk)
{
    limits->has_disk = has_disk;
    if (limits->disk_mb == 0)
        limits->disk_mb = has_disk ? FULL_DISK_MB : REDUCED_DISK_MB;
    uint32_t suitable = has_disk ? MIN(limits->disk_mb * INODES_PER_MB, DISK_MAX_INODES) : 0;
    if (limits->max_inodes == 0)
        limits->max_inodes = MAX(suitable, USUAL_INODES);
}

static int set_up_cgroups(struct host *host, const struct host_options *options, struct error *err)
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

static int arrange_templates(struct host *host, const struct host_options *options,
                             struct template_list *templates, struct error *err)
{
    for (size_t i = 0; i < templates->count; i++)
        complete_limits(&templates->items[i].limits, host->has_disks);
    /* The server works all the same where the images' folder is read-only. */
    if (host->has_disks && host->state.fd >= 0 &&
        images_register_store(&host->images, &host->state, err) < 0)
        log_warning("%s; hutch-build-image may remove an image that stored sandboxes need",
                    err->message);
    exposure_warn(templates);
    network_settings_warn(&templates->inherited.network);
    return open_egress_program(host, err) < 0 ? error_result(err)
                                              : build_views(host, options, templates, err);
}

int host_init(struct host *host, const struct host_options *options,
              struct template_list *templates, uint32_t max_sandboxes, bool owns_state,
              struct error *err)
{
    *host = HOST_EMPTY;
    host->shares = &templates->items[0].shares;
    char runtime[PATH_MAX];
    struct slot_counts slots;
    if ((host->runtime_hold_fd = installed_hold_runtime(options->runtime_dir, runtime, err)) < 0 ||
        raise_open_file_limit(err) < 0 || identity_init(&host->identity, options->user, err) < 0 ||
        (owns_state ? state_dir_open(&host->state, options->state_dir, &host->identity, err)
                    : state_dir_locate(&host->state, options->state_dir, err)) < 0 ||
        images_init(&host->images, runtime, &host->state, err) < 0 ||
        count_slots(templates, max_sandboxes, owns_state, &slots, err) < 0 ||
        set_up_cgroups(host, options, err) < 0)
        return error_result(err);

    if (start_keeper(host, options, templates, slots, err) < 0) {
        cgroup_tree_remove(&host->cgroups);
        return error_result(err);
    }
    if (arrange_templates(host, options, templates, err) < 0)
        return error_result(err);
    return cgroup_tree_detach(&host->cgroups, err);
}

int host_inherit(struct host *host, const struct host_claims *claims,
                 const struct host_options *options, struct template_list *templates,
                 uint32_t max_sandboxes, struct supervision *supervision, struct error *err)
{
    *host = HOST_EMPTY;
    host->supervision = supervision;
    host->shares = &templates->items[0].shares;
    if (state_dir_locate(&host->state, options->state_dir, err) < 0)
        return error_result(err);
    host->identity = claims->identity;
    host->state.fd = claims->state_fd;
    host->state.data_fd = claims->data_fd;
    host->disks_fd = claims->disks_fd;
    host->cgroups = claims->cgroups;
    host->keeper = claims->keeper;
    host->has_disks = claims->has_disks;
    memcpy(host->reduced_reason, claims->reduced_reason, sizeof host->reduced_reason);

    char runtime[PATH_MAX];
    struct slot_counts slots;
    if ((host->runtime_hold_fd = installed_hold_runtime(options->runtime_dir, runtime, err)) < 0 ||
        images_init(&host->images, runtime, &host->state, err) < 0 ||
        count_slots(templates, max_sandboxes, true, &slots, err) < 0)
        return error_result(err);
    /* A new template's pool may have some of the spare ones. */
    if (host->identity.range_count > 0 &&
        slots.claimed > host->identity.range_count + SPARE_SLOTS / 2)
        return error_set(err, EINVAL,
                         "raising --max-sandboxes or the pool sizes by more than %d in all needs "
                         "a stop and start, to claim more uids",
                         SPARE_SLOTS / 2);
    return arrange_templates(host, options, templates, err);
}

struct host_claims host_get_claims(const struct host *host)
{
    struct host_claims claims = { .identity = host->identity,
                                  .state_fd = host->state.fd,
                                  .data_fd = host->state.data_fd,
                                  .disks_fd = host->disks_fd,
                                  .cgroups = host->cgroups,
                                  .keeper = host->keeper,
                                  .has_disks = host->has_disks };
    memcpy(claims.reduced_reason, host->reduced_reason, sizeof claims.reduced_reason);
    return claims;
}

size_t host_list_claim_fds(const struct host_claims *claims, int fds[HOST_CLAIM_FDS_MAX])
{
    size_t count = 0;
    fds[count++] = claims->identity.claim_fd;
    fds[count++] = claims->state_fd;
    fds[count++] = claims->data_fd;
    fds[count++] = claims->disks_fd;
    fds[count++] = claims->keeper.fd;
    for (size_t i = 0; i < claims->cgroups.hierarchy_count; i++) {
        fds[count++] = claims->cgroups.hierarchies[i].own_fd;
        fds[count++] = claims->cgroups.hierarchies[i].tree_fd;
    }
    for (size_t i = 0; i < claims->cgroups.gauge.level_count; i++) {
        const struct gauge_files *files = &claims->cgroups.gauge.levels[i];
        fds[count++] = files->usage_fd;
        fds[count++] = files->limit_fd;
        fds[count++] = files->high_fd;
        fds[count++] = files->stat_fd;
    }
    return count;
}

int host_drop_privilege(const struct host *host, struct error *err)
{
    if (chdir("/") < 0)
        return error_errno(err, "change to /");
    if ((host->identity.started_as_root && privilege_clear_bounding_set(err) < 0) ||
        identity_assume(&host->identity, err) < 0 || privilege_keep_capabilities(0, err) < 0)
        return error_result(err);
    if (privilege_seal(err) < 0)
        return error_result(err);
    return host->supervision ? supervision_tie(host->supervision, err) : 0;
}

void host_done(struct host *host)
{
    while (host->view_count > 0)
        template_view_done(&host->views[--host->view_count]);
    close_fd(&host->egress_program_fd);
    close_fd(&host->runtime_hold_fd);
    if (host->supervision) /* which ends the keeper after the last server */
        close_fd(&host->keeper.fd);
    keeper_finish(&host->keeper);
    close_fd(&host->disks_fd);
    images_done(&host->images);
    cgroup_tree_done(&host->cgroups);
    state_dir_done(&host->state);
    identity_done(&host->identity);
}
