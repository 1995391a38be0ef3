/*
 * What a server's sandboxes share: the pools, egress, the store, the limits, and the list in which
 * each enters itself. fleet.h sets it up.
 */
#pragma once

#include "server/network/egress.h"
#include "server/network/last_report.h"
#include "server/sandboxes/logbook.h"
#include "server/sandboxes/pool.h"
#include "server/sandboxes/snapshot.h"
#include "server/sandboxes/volume.h"
#include "server/secrets/secrets.h"
#include "server/store/usage.h"

#define REGISTRY_DRAINING_MESSAGE "the server is draining, and takes no new sandboxes"
#define REGISTRY_ENDINGS_MAX 64

struct registry {
    const struct registry_options *options;
    const struct template_list *templates;
    struct instance_supply supply;
    struct egress_process *egress;
    struct pool *pools[TEMPLATES_MAX];    /* in the order of the templates */
    uint64_t spawn_counts[TEMPLATES_MAX]; /* likewise; since the server started */
    struct store *store;                  /* NULL until fleet_open_store */
    double started_at;
    uint64_t mb_available_at_start;
    TAILQ_HEAD(sandbox_list, sandbox) sandboxes; /* in order of serial */
    void *by_id;                                 /* a tsearch tree of the sandboxes */
    struct logbook logbook;
    struct snapshots snapshots;
    struct secrets secrets; /* its vault is for whoever starts the fleet to set */
    struct usage usage;
    struct last_reports last_reports;
    ev_timer usage_tick, usage_save; /* see metering.h */
    struct layers layers;
    struct volumes volumes;
    struct library *library;                  /* of keys' templates; NULL outside a server */
    void (*on_cell)(struct sandbox *sandbox); /* it has accepted one from an SDK; may be NULL */
    size_t places_held;
    size_t tenant_count;
    struct shortage *shortage;
    struct disk_shortage *disk_shortage; /* NULL without disks */
    uint64_t memory_margin_bytes;        /* with less available, memory is short */
    char ended_ids[REGISTRY_ENDINGS_MAX][SANDBOX_ID_BYTES]; /* the last to be ended for memory */
    size_t ended_count;
    ev_timer outdated_look; /* see outdated.h */
    size_t outdated_bytes;
    bool is_draining, is_stopping;
    bool is_retired; /* a successor has the sandboxes and the store, so neither may be changed */
    size_t stop_loss_count; /* sandboxes that have lost work since it began to stop */
};

/* -ESHUTDOWN once a successor serves. */
int registry_check_serving(const struct registry *registry, struct error *err);
/* The same, and also during a drain. */
int registry_check_open(const struct registry *registry, struct error *err);
/* For a run that is about to begin. */
int registry_check_timeout(const struct registry *registry, uint32_t seconds, struct error *err);

/* For a sandbox that is ended for want of memory. */
void registry_remember_ending(struct registry *registry, const char id[SANDBOX_ID_BYTES]);
/* Adds to the error for a sandbox that was not found why it has gone, if that was for memory. */
int registry_explain_absence(const struct registry *registry, const char *id, struct error *err);
