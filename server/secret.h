/* Making, hashing and comparing keys and tokens. */
#pragma once

#include "common/error.h"

#define SECRET_HASH_BYTES (64 + 1) /* SHA-256 in hex */

/* Fills out with random lower-case hex digits and a NUL. */
int secret_generate(char *out, size_t capacity, struct error *err);
void secret_hash(const char *secret, char out[SECRET_HASH_BYTES]);
/* Takes the same time wherever they differ. presented may be NULL. */
bool secret_matches(const char *presented, const char *expected);
