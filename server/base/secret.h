/* Making, hashing and comparing keys and tokens. */
#pragma once

#include "common/error.h"

#define SECRET_DIGEST_BYTES 32     /* SHA-256 */
#define SECRET_HASH_BYTES (64 + 1) /* the same in hex */

/* Fills out with random lower-case hex digits and a NUL. */
int secret_generate(char *out, size_t capacity, struct error *err);
void secret_format_hash(const unsigned char digest[SECRET_DIGEST_BYTES],
                        char out[SECRET_HASH_BYTES]);
void secret_hash(const char *secret, char out[SECRET_HASH_BYTES]);
void secret_hash_bytes(const void *data, size_t size, char out[SECRET_HASH_BYTES]);
/* Takes the same time wherever they differ. presented may be NULL. */
bool secret_matches(const char *presented, const char *expected);
