/*
 * What is stored of a sandbox, and so outlasts the server. It is a row of the store for as long as
 * it has a disk or an archive.
 */
#pragma once

#include "sandbox/confine/disk.h"
#include "server/config/options.h"
#include "server/sandboxes/layer.h"
#include "server/store/archive.h"

#define SANDBOX_ID_DIGITS 20 /* random, after the name of any node */
#define SANDBOX_ID_BYTES (NODE_NAME_MAX_LENGTH + SANDBOX_ID_DIGITS + 1)
#define SANDBOX_TOKEN_BYTES (48 + 1)
#define TEMPLATE_ID_BYTES (200 + 1)         /* a template's name or a snapshot's id */
#define KERNEL_METADATA_KEY "jupyterKernel" /* marks a sandbox that is a Jupyter kernel */
#define RECORD_ORPHAN_MESSAGE                                                                      \
    "is kept, but not offered: its key is missing from data/keys.json. Restore that, or delete "   \
    "what the key stored with: hutchd keys revoke %s"

enum sandbox_state {
    SANDBOX_NEW, /* never stored */
    SANDBOX_RUNNING,
    SANDBOX_PAUSED,
};

struct lifecycle {
    uint32_t timeout_seconds;   /* as at its creation */
    uint32_t retention_seconds; /* how long it may stay paused; 0 for ever */
    bool pauses_on_timeout;
    bool timeout_keeps_memory;
    bool resumes_on_use;
};

/* Of the create that made a sandbox, if that had an Idempotency-Key. */
struct origin_digests {
    char key[SECRET_HASH_BYTES], body[SECRET_HASH_BYTES];
};

struct sandbox_record {
    char id[SANDBOX_ID_BYTES];
    char envd_token[SANDBOX_TOKEN_BYTES];
    char traffic_token[SANDBOX_TOKEN_BYTES];
    char owner[SECRET_HASH_BYTES];       /* the hash of the key that made it */
    char template_id[TEMPLATE_ID_BYTES]; /* the name that its creator used */
    const struct template_settings *settings;
    json_t *profile; /* see profile.h */
    json_t *metadata;
    json_t *network_rules; /* from network_rules_read, or NULL */
    json_t *ports;         /* from port_settings_read, or NULL */
    json_t *volume_mounts; /* see volume_mounts.h; NULL if there are none */
    struct lifecycle lifecycle;
    struct origin_digests origin;

    enum sandbox_state state;
    double started_at, ends_at; /* Unix times of its present run, or if it is paused of its last */
    bool was_paused; /* ever, at a client's word or its timeout, and not only by a fault */

    struct disk disk;          /* has its files, if it has an id; otherwise the archive has them */
    struct layer *layer;       /* the top of the stack beneath its disk, or NULL */
    struct charge disk_charge; /* as of when it last stopped running */
    json_t *envs;              /* to start from the disk alone; NULL without one */

    struct archive *archive;
    json_t *not_carried;   /* what the archive lacks; NULL without one, or if that is not known */
    bool has_unsaved_work; /* it has run since any archive was made */
    /* Loading the archive onto the disk has begun, which writes to files and may be done only once.
     */
    bool was_loaded;
};

static inline bool record_is_stored(const struct sandbox_record *record)
{
    return record->archive || record->disk.id;
}

#define AUTO_RECORD AUTO(record_done)
void record_done(struct sandbox_record *record);

/* Fills a zeroed record, but for its layer. It needs record_done even after a failure. */
int record_read(struct store *store, const struct template_list *templates, json_t *row,
                struct sandbox_record *out, struct error *err);
/* The same for a sandbox that runs, and so needs neither a disk nor an archive. */
int record_read_live(struct store *store, const struct template_list *templates, json_t *row,
                     struct sandbox_record *out, struct error *err);
/* NULL if out of memory. */
json_t *record_make_row(const struct sandbox_record *record);
/* The waiter, which may be NULL, hears once it is durable, or at once if it is not stored. */
int record_write(struct store *store, const struct sandbox_record *record, struct waiter *waiter,
                 struct error *err);
/* For a new sandbox that has a disk. It outlasts the server even before the waiter hears. */
int record_write_first(struct store *store, const struct sandbox_record *record,
                       struct waiter *waiter, struct error *err);
int record_delete(struct store *store, const struct sandbox_record *record, struct waiter *waiter,
                  struct error *err);

/* For either table. The first takes over row, and returns it or NULL. A zero digest is no image. */
json_t *record_add_image(json_t *row, struct image_digest image);
/* These are false if the column is damaged, and give zero if it is empty. */
bool record_read_image(const json_t *row, struct image_digest *out);
bool record_read_disk_id(const json_t *row, uint64_t *out);

/* Serials follow the clock, in microseconds, so that one cursor serves the lists of all nodes. */
uint64_t record_serial_after(uint64_t previous, double unix_time);
