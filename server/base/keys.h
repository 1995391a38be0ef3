/*
 * API keys. data/keys.json holds their names, quotas and SHA-256 hashes, never the keys themselves.
 * A key is 192 random bits, so a slow hash would add nothing.
 *
 * It also lists the hashes of revoked keys, since only a revocation may delete what a key stored:
 * a key can go missing by accident, as with a lost file or an old backup.
 *
 * Writers lock data/ and replace the file whole; readers need no lock. Root may be either, in a
 * folder that the server's account controls, so no link is followed and nothing read is trusted.
 */
#pragma once

#include "common/buffer.h"
#include "server/base/secret.h"

#include <sys/stat.h>

#define KEY_PREFIX "e2b_" /* some SDK releases refuse any other form */
#define KEY_SECRET_BYTES (sizeof KEY_PREFIX + 48)
#define KEY_NAME_BYTES 65

struct key {
    char name[KEY_NAME_BYTES];
    char hash[SECRET_HASH_BYTES];
    uint32_t max_sandboxes; /* 0 for no quota */
    uint32_t created_at;    /* Unix time; 0 if unknown */
    bool is_admin;
};

/* The key that --metrics-key names, which may be NULL, never is one. */
static inline bool key_is_admin(const struct key *key, const char *metrics_key)
{
    return key->is_admin && !(metrics_key && streq(metrics_key, key->name));
}

struct keys {
    int data_fd; /* borrowed */
    struct key *items;
    size_t count;
    json_t *revoked; /* an object whose members' names are hashes, the oldest first; may be NULL */
    int file_fd;     /* what was read, held open so that its inode number is not reused; else -1 */
    struct stat file_status;
};

#define KEYS_EMPTY ((struct keys){ .data_fd = -1, .file_fd = -1 })

/* Replaces what keys held. A missing file is an empty list, and a failure leaves one too. */
int keys_load(struct keys *keys, int data_fd, struct error *err);
void keys_done(struct keys *keys);
/* Whether the file is still the one that was loaded. Costs one system call. */
bool keys_are_current(const struct keys *keys);

/* These give NULL if there is none. A result lasts until the keys are next loaded or changed. */
const struct key *keys_find(const struct keys *keys, const char *presented);
const struct key *keys_find_name(const struct keys *keys, const char *name);
const struct key *keys_find_hash(const struct keys *keys, const char *hash);
/* For a hash that no key has now. */
bool keys_were_revoked(const struct keys *keys, const char *hash);

/* Appends the text of an export, which is the file without its revocations. */
int keys_encode(const struct keys *keys, struct buffer *out, struct error *err);

int keys_check_name(const char *name, struct error *err);
/* These block: each takes the lock, loads the keys again, changes them and saves them. */
/* Of rights, only max_sandboxes and is_admin count. */
int keys_add(struct keys *keys, const char *name, struct key rights, char secret[KEY_SECRET_BYTES],
             struct error *err);
/* name may also be the hash of a key that is missing. */
int keys_revoke(struct keys *keys, const char *name, struct error *err);
/* Blocks too. Replaces all the keys, even damaged ones, with an export's, and revokes the rest. */
int keys_import(struct keys *keys, const char *path, struct error *err);
