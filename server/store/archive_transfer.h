/*
 * Moves an archive between a sandbox and its file, on a thread, with flat memory.
 *
 * What the sandbox sends is hostile: frames are bounded, bytes are counted against the quota, and
 * the whole has a deadline. -EPROTO means that it broke the protocol. It can also stall, and so
 * hold a thread until then, which is why a key has only a share of the threads.
 */
#pragma once

#include "server/store/archive.h"

#define ARCHIVE_TRANSFERS_PER_KEY_MAX 32 /* at once; the rest wait their turn */

struct archive_transfer;

/* Our ends of a new stream to init, and of the socket that init hands to its archive program. */
struct archive_sockets {
    int stream, data;
};

#define ARCHIVE_SOCKETS_EMPTY ((struct archive_sockets){ -1, -1 })
#define AUTO_ARCHIVE_SOCKETS AUTO(archive_sockets_done)
struct archive_sockets archive_sockets_take(struct archive_sockets *sockets);
void archive_sockets_done(struct archive_sockets *sockets);

struct archive_transfer_request {
    struct archive *archive;
    const json_t *settings; /* the first frame; NULL means that memory ran out */
    bool has_no_deadline;   /* its owner watches its progress instead */
    /* For a restore whose settings ask to be told the envs: where they go on success, or NULL. */
    json_t **envs;
    /* not_carried is an array of strings, or NULL with an error. The transfer is already freed. */
    void (*on_done)(void *owner, json_t *not_carried, const struct error *err);
    void *owner;
};

/* Each takes over the sockets. */
int archive_transfer_save(struct archive_sockets sockets,
                          const struct archive_transfer_request *request,
                          struct archive_transfer **out, struct error *err);
/*
 * Any damage is reported as EBADMSG, and the sandbox must then be given up. A lasting archive is
 * also checked before any of it is sent.
 */
int archive_transfer_restore(struct archive_sockets sockets,
                             const struct archive_transfer_request *request,
                             struct archive_transfer **out, struct error *err);
/* on_done is not called. Accepts NULL. */
void archive_transfer_cancel(struct archive_transfer *transfer);
