/*
 * Which hutchd serves, and which is to follow it.
 *
 * A replacement: the successor starts beside the server, and says PREPARED once it has tried a
 * sandbox. The server finishes its short work, says RELEASED and stands still. The successor is
 * sent the holdings, opens the store and says SERVING. Until then it has changed nothing, so if it
 * fails the server goes on. Afterwards that one is retired, and only ends its open streams.
 *
 * A crash is the same with no server to wait for, and is tried again if it fails.
 */
#pragma once

#include "server/supervisor/child.h"
#include "server/supervisor/holdings.h"
#include "server/supervisor/reload_socket.h"

#define RETIRED_MAX 8
#define PARKED_MAX 256

struct succession {
    struct ev_loop *loop;
    char **command;
    int notify_fd;
    struct welcome welcome;
    struct holdings holdings;
    struct reload_socket reloads;

    struct child *server, *successor;   /* either may be NULL */
    struct child *retired[RETIRED_MAX]; /* the oldest first */
    size_t retired_count;
    int parked[PARKED_MAX]; /* clients' connections, from a retired server while none serves */
    size_t parked_count;
    bool has_served, is_replacing, is_replacement_due;
    bool successor_is_prepared, successor_has_holdings;
    struct error abandonment; /* why the successor was told to stop; its code is 0 if it was not */
    uint32_t stop_count;
    bool drains;

    ev_tstamp serving_since;
    unsigned failure_count; /* of restarts, in a row */
    ev_timer restart;
    bool is_over;
    int exit_status; /* as from wait */
};

/* command is the program's path, and then its whole argv. */
int succession_init(struct succession *succession, struct ev_loop *loop, char **command,
                    const struct supervisor_setup *setup, struct error *err);
void succession_stop(struct succession *succession);
void succession_drain(struct succession *succession);
void succession_replace(struct succession *succession);
/* Whether the last server has exited, and no other will be started. */
bool succession_has_ended(const struct succession *succession);
