/*
 * An archive's checksum, as text that names its method. It shows damage, and not forgery: whoever
 * can rewrite an archive can rewrite its row too.
 */
#pragma once

#include "server/base/secret.h"

#define CHECKSUM_TEXT_BYTES (sizeof "sha256:" - 1 + SECRET_HASH_BYTES)

struct checksum;

bool checksum_is_well_formed(const char *text);

#define AUTO_CHECKSUM AUTO(checksum_free)
/* It has the method of the text, or the present one if that is empty. NULL without memory. */
struct checksum *checksum_new(const char *like);
void checksum_free(struct checksum **address);

void checksum_add(struct checksum *checksum, const void *data, size_t size);
void checksum_finish(struct checksum *checksum, char out[CHECKSUM_TEXT_BYTES]);
