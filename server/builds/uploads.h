/*
 * The files that clients upload for COPY steps. The server never looks inside one. Each is a file
 * without a name, so none outlasts the server, and each counts against its key's store.
 */
#pragma once

#include "server/store/quota.h"

#define UPLOAD_HASH_BYTES (128 + 1)
#define UPLOAD_TOKEN_BYTES (48 + 1)

struct uploads {
    TAILQ_HEAD(, upload) list; /* the longest unused first */
};

struct upload {
    char owner[SECRET_HASH_BYTES];
    const void *scope;              /* the template that it is for */
    char hash[UPLOAD_HASH_BYTES];   /* the client's name for it */
    char token[UPLOAD_TOKEN_BYTES]; /* which its URL carries */
    double offered_at, used_at;     /* monotonic */
    struct upload_file *file;       /* NULL until it has arrived */
    TAILQ_ENTRY(upload) link;
};

struct upload_file {
    struct store *store;
    int fd;
    struct charge charge;
    unsigned references;
    struct job closing;
};

struct upload *uploads_find(struct uploads *uploads, const void *scope, const char *hash);
/* NULL unless an offer with that token still stands. */
struct upload *uploads_find_offer(const struct uploads *uploads, const char *token);
/* Finds or adds one, whose token then works for an hour. */
int uploads_offer(struct uploads *uploads, const char *owner, const void *scope, const char *hash,
                  struct upload **out, struct error *err);
/* Those last used before that monotonic time. */
void uploads_drop_scope(struct uploads *uploads, const void *scope, double unused_since);
/* Drops those that have gone unused for an hour. */
void uploads_expire(struct uploads *uploads);

/* An empty file, charged for the bytes that are to come. -EDQUOT if there is no room. */
int upload_file_new(struct store *store, const char *owner, uint64_t bytes,
                    struct upload_file **out, struct error *err);
/* Both accept NULL. */
struct upload_file *upload_file_hold(struct upload_file *file);
void upload_file_release(struct upload_file **address);
