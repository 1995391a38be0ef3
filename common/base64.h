/* Base64, in which Connect's JSON carries bytes. */
#pragma once

#include "common/buffer.h"

/* Appends the standard, padded form. Returns 0 or -ENOMEM. */
int base64_encode(struct buffer *out, const void *data, size_t size);
/* Takes the standard or the URL alphabet, padded or not. On -EINVAL or -ENOMEM, appends nothing. */
int base64_decode(struct buffer *out, const char *text, size_t size);
