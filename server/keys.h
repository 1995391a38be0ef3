/* API keys. data/keys.json holds their names and SHA-256 hashes, never the keys themselves. */
#pragma once

#include "server/secret.h"

#define KEY_PREFIX "e2b_" /* some SDK releases refuse any other form */
#define KEY_SECRET_BYTES (sizeof KEY_PREFIX + 48)
#define KEY_NAME_BYTES 65

struct key {
    char name[KEY_NAME_BYTES];
    char hash[SECRET_HASH_BYTES];
};

struct keys {
    int data_fd; /* borrowed */
    struct key *items;
    size_t count;
};

/* A missing file is an empty list. Call keys_done after a failure too. */
int keys_load(struct keys *keys, int data_fd, struct error *err);
void keys_done(struct keys *keys);

/* NULL if presented is NULL or no key. The result lasts until the keys next change. */
const struct key *keys_find(const struct keys *keys, const char *presented);
bool keys_has_name(const struct keys *keys, const char *name);
/* Makes a key and stores its hash. */
int keys_add(struct keys *keys, const char *name, char secret[KEY_SECRET_BYTES], struct error *err);
