/* The groups of checks. Each adds rows to the report, and fails only if no sandbox would start. */
#pragma once

#include "server/doctor/canaries.h"
#include "server/doctor/report.h"
#include "server/doctor/trial.h"

struct exam {
    const struct template_settings *settings; /* as configured */
    uint32_t max_lifetime_seconds;
    struct host host;
    struct canaries canaries;
    struct vault vault;
    struct buffer canary_authority; /* PEM and a NUL: all that egress trusts besides the host's */
    struct layer layer;
    struct trial trial;
    struct report report;
};

/* Before the trial, whose egress needs the authority at its start. */
int prepare_credentials(struct exam *exam, struct error *err);

typedef int check_group_fn(struct exam *exam, struct error *err);
check_group_fn check_boundary, check_root, check_neighbour, check_egress, check_ports,
    check_credentials, check_mounts, check_volume, check_layer, check_limits;
