/* Inflates a gzip body piece by piece, so that a bomb costs no more than its reader takes. */
#pragma once

#include "common/buffer.h"
#include "common/error.h"

struct gunzip;

/* NULL if out of memory. */
struct gunzip *gunzip_new(void);
void gunzip_free(struct gunzip *gunzip);

/* Takes at least one byte of data and appends at most about 1 MiB. Returns how much it took. */
ssize_t gunzip_feed(struct gunzip *gunzip, const char *data, size_t size, struct buffer *out,
                    struct error *err);
/* Fails unless the input ended with a whole member whose checksum was right. */
int gunzip_finish(const struct gunzip *gunzip, struct error *err);
