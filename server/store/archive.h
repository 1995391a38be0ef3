/* One archive file of the store: who holds it, and what it costs against the quota. */
#pragma once

#include "server/store/checksum.h"
#include "server/store/quota.h"

#define ARCHIVE_NAME_BYTES (sizeof ARCHIVE_PREFIX + 32)
/* Charged beside an archive's size, so that the quota also bounds the number of records. */
#define ARCHIVE_OVERHEAD_BYTES (256 * KIB)

struct archive {
    struct store *store;
    struct account *account;
    char name[ARCHIVE_NAME_BYTES];
    char checksum[CHECKSUM_TEXT_BYTES]; /* empty until it is written */
    uint64_t bytes;
    bool is_lasting; /* a record names it, or will. Otherwise it is only passing through */
    bool has_variables;
    bool is_partial;   /* an interpreter failed to save its own. Known only until a restart */
    bool holds_volume; /* as in the report of its save. Likewise */
    struct quota_terms terms; /* while it is written */
    unsigned references;
    struct job removal;
};

/*
 * An empty archive that has no file yet. -EDQUOT if there is no room. The key gives back
 * replaced_bytes once this one is recorded. No quota applies to the first exempt_bytes.
 */
int archive_new(struct store *store, const char *owner, uint64_t replaced_bytes,
                uint64_t exempt_bytes, struct archive **out, struct error *err);
/* The one that a record names. */
int archive_from_row(struct store *store, json_t *row, struct archive **out, struct error *err);
/* Takes over row and returns it with the archive's columns, or NULL. */
json_t *archive_add_to_row(const struct archive *archive, json_t *row);
/* What it counts against the quota. Accepts NULL. */
uint64_t archive_cost_bytes(const struct archive *archive);
/* Whether it fits on its terms together with other bytes, which are already charged. */
int archive_check_quota(const struct archive *archive, uint64_t other_bytes, struct error *err);
/* Counts more bytes, or fails with -EDQUOT. For the thread that is writing it. */
int archive_grow(struct archive *archive, uint64_t bytes, struct error *err);

#define AUTO_ARCHIVE AUTO(archive_release)
/* Both accept NULL. With the last reference the file goes, unless a record names it. */
struct archive *archive_hold(struct archive *archive);
void archive_release(struct archive **address);
