/*
 * The state directory. It belongs to whoever starts the server, and is locked while one runs.
 *
 *   env          what a client sources; there only while the server is ready
 *   env.stopped  the same file at other times, which is how the next start knows the key
 *   reload       the socket on which a running server is asked to replace itself
 *   data/        what the server's own account may read and write
 *   data/disks/  except these, which are root's
 *   images/      the images of templates that change the system
 *   scratch/     an empty mount point
 *   templates/   the templates' builds
 */
#pragma once

#include "common/error.h"
#include "sandbox/keeper/requests.h"

#include <limits.h>

#define STATE_ENV_FILE KEEPER_ENV_FILE
#define STATE_STOPPED_ENV_FILE KEEPER_STOPPED_ENV_FILE
#define STATE_DISKS_DIR "disks"
#define STATE_DISKS_PATH STATE_DATA_DIR "/" STATE_DISKS_DIR
#define STATE_DATA_DIR "data"
#define STATE_SCRATCH_DIR "scratch"
#define STATE_TEMPLATES_DIR "templates"

struct state_dir {
    char path[PATH_MAX];
    int fd; /* holds the lock */
    int data_fd;
};

#define STATE_DIR_EMPTY ((struct state_dir){ .fd = -1, .data_fd = -1 })

/* Creates what is missing. Call state_dir_done after a failure too. */
int state_dir_open(struct state_dir *state, const char *path, const struct identity *identity,
                   struct error *err);
/*
 * Fills in only the path, as it is or would be once created. Locks, changes and creates nothing, so
 * a server may be using the folder.
 */
int state_dir_locate(struct state_dir *state, const char *path, struct error *err);
void state_dir_done(struct state_dir *state);

/* Replaces a file atomically and durably. It is private to the owner of its folder. */
int state_dir_replace_file(int dir_fd, const char *name, const void *data, size_t size,
                           struct error *err);
