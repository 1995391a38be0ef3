/*
 * The server's key for secrets, and what is done with it. It is the file secrets.key in the state
 * directory. That is outside data/, so a copy of the store gives no value away.
 */
#pragma once

#include "common/buffer.h"
#include "server/base/secret.h"

#define VAULT_FILE "secrets.key"
#define VAULT_KEY_BYTES 32

struct vault {
    unsigned char key[VAULT_KEY_BYTES];
    bool has_key;
    struct error fault; /* why it has none */
};

/* While the server has privilege. Makes the file if it is missing. Every use repeats a failure. */
int vault_open(struct vault *vault, int state_fd, struct error *err);
/* With a new key, which lasts only as long as the process. */
int vault_improvise(struct vault *vault, struct error *err);
void vault_done(struct vault *vault);

/* Encrypts text so that it opens only for the same owner and id. Gives a JSON string. */
int vault_seal(const struct vault *vault, const char *owner, const char *id, const char *text,
               json_t **out, struct error *err);
/* Gives text for the caller to free. -ENOKEY if it was not sealed so, under this key. */
int vault_unseal(const struct vault *vault, const char *owner, const char *id, const json_t *sealed,
                 char **out, struct error *err);
/* A digest of text that only the key's holder can compute, and that differs for each purpose. */
int vault_derive(const struct vault *vault, const char *purpose, const char *text,
                 char out[SECRET_HASH_BYTES], struct error *err);
