/*
 * The secrets that keys have stored. Only the latest version of each is kept, and it stays sealed
 * until a sandbox's policy needs it. A change shows here once it is durable.
 */
#pragma once

#include "server/base/keys.h"
#include "server/secrets/vault.h"
#include "server/store/store.h"

#define SECRETS_PER_KEY_MAX 500
#define SECRET_VALUE_MAX_BYTES (8 * KIB)
#define SECRET_NAME_BYTES (128 + 1)
#define SECRET_ID_PREFIX "sec_"
#define SECRET_ID_BYTES (sizeof SECRET_ID_PREFIX + 24)
/* A placeholder is this, a reference, and "}". A reference is a name, or random after its mark. */
#define PLACEHOLDER_START "${e2b.secrets."
#define RANDOM_REFERENCE_MARK "v2."

struct secret {
    char owner[SECRET_HASH_BYTES];
    char id[SECRET_ID_BYTES];
    char name[SECRET_NAME_BYTES], reference[SECRET_NAME_BYTES];
    uint32_t version;
    double created_at, updated_at;
    json_t *metadata, *sealed_value;
    uint64_t serial;
    TAILQ_ENTRY(secret) link;
};

struct secrets {
    const struct vault *vault;
    struct store *store;                  /* NULL in a trial, which has no stored secrets */
    TAILQ_HEAD(secret_list, secret) list; /* oldest first */
    LIST_HEAD(, secret_edit) edits;       /* not yet durable; the newest first */
    /* Finishes the waiter once the owner's sandboxes use the secrets as they now are. */
    void (*on_change)(void *context, const char *owner, struct waiter *waiter);
    void *context;
};

struct secret_request {
    const char *owner, *value;
    json_t *metadata; /* NULL leaves it as it is */
};

/* Blocks. A row that is damaged is logged and left out. */
int secrets_load(struct secrets *secrets, struct store *store, struct error *err);
void secrets_done(struct secrets *secrets);
/* Deletes those of revoked keys. */
void secrets_follow_keys(struct secrets *secrets, const struct keys *keys);

/* Lower-cases a name, and refuses one that is not valid. */
int secret_read_name(const char *text, size_t size, char out[SECRET_NAME_BYTES], struct error *err);
/* By id or by name; NULL if there is none. */
const struct secret *secrets_find(const struct secrets *secrets, const char *owner,
                                  const char *text);
/* The value that a placeholder stands for, for the caller to free. Errors name no random reference.
 */
int secrets_resolve(const struct secrets *secrets, const char *owner, const char *reference,
                    char **out, struct error *err);

/* The waiter hears once the change is durable and in force. *out is a copy of the new state. */
int secrets_create(struct secrets *secrets, const char *name, bool is_randomised,
                   const struct secret_request *request, struct secret *out, struct waiter *waiter,
                   struct error *err);
int secrets_update(struct secrets *secrets, const struct secret *secret,
                   const struct secret_request *request, struct secret *out, struct waiter *waiter,
                   struct error *err);
int secrets_delete(struct secrets *secrets, const struct secret *secret, struct waiter *waiter,
                   struct error *err);
/* For such a copy. */
void secret_done(struct secret *secret);
