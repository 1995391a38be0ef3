/* All that sandboxes need from the host and that only start-up has the privilege to arrange. */
#pragma once

#include "sandbox/confine/cgroup.h"
#include "server/base/state_dir.h"
#include "server/config/options.h"
#include "server/host/keeper.h"
#include "server/host/supervision.h"
#include "server/templates/view.h"

#define HOST_CLAIM_FDS_MAX (5 + 2 * CGROUP_CONTROLLER_COUNT + 4 * CGROUP_GAUGE_LEVELS_MAX)

/* The part of struct host that a server's successors inherit. */
struct host_claims {
    struct identity identity;
    int state_fd, data_fd, disks_fd;
    struct cgroup_tree cgroups;
    struct keeper keeper;
    bool has_disks;
    char reduced_reason[ERROR_MESSAGE_MAX_BYTES];
};

struct host {
    struct supervision
        *supervision; /* NULL unless this is a server, and its supervisor has begun */
    struct identity identity;
    struct state_dir state;
    struct cgroup_tree cgroups;
    struct images images;
    struct keeper keeper;
    bool has_disks;                               /* the full mode */
    char reduced_reason[ERROR_MESSAGE_MAX_BYTES]; /* or else why not */
    int disks_fd;
    struct template_view views[TEMPLATES_MAX]; /* in the order of the template list */
    size_t view_count;
    int runtime_hold_fd;
    int egress_program_fd;           /* opened while its folder can still be reached */
    const struct share_list *shares; /* the first template's */
};

#define HOST_EMPTY                                                                                 \
    ((struct host){ .disks_fd = -1,                                                                \
                    .state = STATE_DIR_EMPTY,                                                      \
                    .keeper = KEEPER_NONE,                                                         \
                    .runtime_hold_fd = -1,                                                         \
                    .egress_program_fd = -1 })

/*
 * Blocks. Call host_done after a failure too. Unless owns_state, mounts are only checked against
 * the state directory, which is left untouched, and uids are claimed for only a few sandboxes.
 * Completes the templates' limits to suit the mode.
 */
int host_init(struct host *host, const struct host_options *options,
              struct template_list *templates, uint32_t max_sandboxes, bool owns_state,
              struct error *err);
/* For a successor, in place of host_init. */
int host_inherit(struct host *host, const struct host_claims *claims,
                 const struct host_options *options, struct template_list *templates,
                 uint32_t max_sandboxes, struct supervision *supervision, struct error *err);
struct host_claims host_get_claims(const struct host *host);
/* Returns how many. Some may be -1. */
size_t host_list_claim_fds(const struct host_claims *claims, int fds[HOST_CLAIM_FDS_MAX]);
/* From here on the process is the server's account, with no capability. */
int host_drop_privilege(const struct host *host, struct error *err);
void host_done(struct host *host);
