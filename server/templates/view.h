/* What start-up arranges for one template, while it can still read the operator's files. */
#pragma once

#include "sandbox/confine/view.h"
#include "server/base/secret.h"
#include "server/base/state_dir.h"
#include "server/config/options.h"
#include "server/templates/images.h"

struct template_view {
    struct view view;
    int build_hold_fd;
    char origin[SECRET_HASH_BYTES]; /* a digest of the code and the boundary that it gives */
    char *build_command;            /* for the operator, should the build be missing */
    struct error fault;             /* unless its code is 0, why there is no view */
};

/* Blocks. A failure is also kept as the fault. Call template_view_done in either case. */
int template_view_init(struct template_view *view, const struct template_settings *settings,
                       const struct host_options *options, const struct state_dir *state,
                       struct images *images, const struct identity *identity);
void template_view_done(struct template_view *view);
