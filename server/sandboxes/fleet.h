/* What is done to all of a server's sandboxes at once, from its start to its end. */
#pragma once

#include "server/sandboxes/adoption.h"

/* Sets up the registry, and starts the pools, egress and the watch on memory. */
int fleet_start(struct registry *registry, struct ev_loop *loop, const struct host *host,
                const struct registry_options *options, const struct template_list *templates,
                struct error *err);
/* Runs the loop until every layer of the boundary has been set up once, or a stop is requested. */
int fleet_try_default(struct registry *registry, const unsigned *stop_requests, struct error *err);

/* What a server finds at its start. */
struct fleet_stock {
    json_t *sandboxes, *snapshots; /* rows */
    json_t *volumes;
    struct adoption adoption;
};

/*
 * Opens the store in data/, and reads it and the live records. It changes nothing that a server
 * which is being replaced relies on. Call fleet_stock_done after a failure too.
 */
int fleet_open_store(struct registry *registry, int data_fd, struct fleet_stock *stock,
                     struct error *err);
/* Takes in those sandboxes and snapshots, and removes what belongs to none. */
int fleet_load(struct registry *registry, struct fleet_stock *stock, struct error *err);
void fleet_stock_done(struct fleet_stock *stock);

/*
 * Call once the store is open, and whenever the keys change. Kills each sandbox, and deletes each
 * snapshot, whose key was revoked. Those of a key that is merely missing are kept.
 */
void fleet_follow_keys(struct registry *registry, const struct keys *keys);
/* Whether every sandbox is paused or overdue, and none is changing. */
bool fleet_is_at_rest(const struct registry *registry);

/* Whether a sandbox is in a change that has gone on for at least so long. */
bool fleet_is_changing(const struct registry *registry, double seconds);
/* Those that serve a client's request. */
size_t fleet_count_streams(const struct registry *registry);
/* Blocks until the store has every change. */
void fleet_flush(struct registry *registry);
/* Gives a successor what a crash would lose. If none takes over, this has changed nothing. */
int fleet_prepare_handover(struct registry *registry, struct error *err);
/* Leaves the sandboxes and the store to the successor, and ends the pools and the templates. */
void fleet_let_go(struct registry *registry);
/* Whether those have gone, and egress has finished. */
bool fleet_has_let_go(const struct registry *registry);

/* Ends every instance, and runs the loop until they have gone. Accepts a zeroed registry. */
void fleet_end(struct registry *registry);
