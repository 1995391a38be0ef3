#include "server/sandboxes/stored_disks.h"

#include "common/buffer.h"
#include "server/base/log.h"
#include "server/host/disk_listing.h"
#include "server/host/disks.h"

struct sweep {
    const struct layers *layers;
    struct disks *disks;
    uint64_t *named_ids; /* sorted */
    size_t named_count;
};

struct deletion {
    struct disks *disks;
    uint64_t disk_id;
    struct waiter recording;
    struct waiters waiters;
};

int stored_disks_check_records(const struct registry *registry, int data_fd, struct error *err)
{
    if (!registry->supply.host->has_disks || records_exist(data_fd))
        return 0;
    int result = disks_exist(data_fd, err);
    if (result > 0)
        return error_set(err, EIO,
                         "data/store.db is missing or empty, but there are disks. Restore it, or "
                         "delete data/disks to start afresh");
    return result;
}

static int compare_ids(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

static void remove_unless_named(void *owner, uint64_t id)
{
    const struct sweep *sweep = owner;
    if (!bsearch(&id, sweep->named_ids, sweep->named_count, sizeof id, compare_ids) &&
        !layers_have_disk(sweep->layers, id))
        disks_remove(sweep->disks, id);
}

int stored_disks_remove_strays(const struct registry *registry, const json_t *rows,
                               struct error *err)
{
    if (!registry->supply.host->has_disks)
        return 0;
    size_t count = json_array_size(rows);
    AUTO_FREE uint64_t *ids = calloc(count + 1, sizeof *ids);
    if (!ids)
        return error_errno(err, "list the disks");
    for (size_t i = 0; i < count; i++) {
        if (!record_read_disk_id(json_array_get(rows, i), &ids[i])) {
            log_warning("disks that no record names are kept, since one may be a damaged record's");
            return 0;
        }
    }
    qsort(ids, count, sizeof *ids, compare_ids);
    struct sweep sweep = { &registry->layers, registry->supply.disks, ids, count };
    return disks_list(registry->store->data_fd, remove_unless_named, &sweep, err);
}

/* There are few images, however many rows name them. */
static int add_image(struct buffer *images, struct image_digest image, struct error *err)
{
    const struct image_digest *known = (const void *)images->memory;
    for (size_t i = 0; i < buffer_size(images) / sizeof image; i++)
        if (image_is_same(known[i], image))
            return 0;
    if (!image_is_none(image) && buffer_append(images, &image, sizeof image) < 0)
        return error_set(err, ENOMEM, "no memory to list the images");
    return 0;
}

static int add_images_of(struct buffer *images, sqlite3 *db, enum record_table table,
                         struct error *err)
{
    AUTO_JSON json_t *rows = NULL;
    if (records_read(db, table, &rows, err) < 0)
        return error_result(err);
    struct image_digest image;
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (record_read_image(json_array_get(rows, i), &image) && add_image(images, image, err) < 0)
            return error_result(err);
    return 0;
}

static int pin_images(const struct registry *registry, bool is_serving, struct error *err)
{
    const struct host *host = registry->supply.host;
    AUTO_BUFFER struct buffer images = { 0 };
    if (add_images_of(&images, registry->store->db, RECORDS_OF_SANDBOXES, err) < 0 ||
        add_images_of(&images, registry->store->db, RECORDS_OF_SNAPSHOTS, err) < 0 ||
        add_images_of(&images, registry->store->db, RECORDS_OF_LAYERS, err) < 0)
        return error_result(err);
    for (size_t i = 0; is_serving && i < host->view_count; i++)
        if (add_image(&images, host->views[i].view.image, err) < 0)
            return error_result(err);
    return images_pin(registry->store->data_fd, (const void *)images.memory,
                      buffer_size(&images) / sizeof(struct image_digest), err);
}

/* A server whose disk is full must still start, or nobody could make room. */
void stored_disks_pin_images(const struct registry *registry, bool is_serving)
{
    struct error err;
    if (pin_images(registry, is_serving, &err) < 0)
        log_warning("a rebuild may remove an image that the store needs: %s", err.message);
}

int stored_disk_charge(const struct registry *registry, const struct sandbox_record *record,
                       struct charge *charge, struct error *err)
{
    uint64_t bytes;
    if (!record->disk.id)
        return 0;
    if (disks_measure(registry->supply.disks, record->disk.id, &bytes, err) < 0)
        return error_result(err);
    return charge_set(charge, registry->store, record->owner, bytes, err);
}

static void on_deleted(void *owner, const struct error *err)
{
    AUTO_FREE struct deletion *deletion = owner;
    if (!err)
        disks_remove(deletion->disks, deletion->disk_id);
    else if (TAILQ_EMPTY(&deletion->waiters))
        log_error("a killed sandbox stays in the store: %s", err->message);
    waiters_finish(&deletion->waiters, err);
}

int stored_disk_delete(const struct registry *registry, const struct sandbox_record *record,
                       struct waiter *waiter, struct error *err)
{
    AUTO_FREE struct deletion *deletion = malloc(sizeof *deletion);
    if (!deletion)
        return error_set(err, ENOMEM, "no memory for a record");
    *deletion = (struct deletion){ .disks = registry->supply.disks,
                                   .disk_id = record->disk.id,
                                   .recording = { .on_done = on_deleted, .owner = deletion } };
    TAILQ_INIT(&deletion->waiters);
    if (record_delete(registry->store, record, &deletion->recording, err) < 0)
        return error_result(err);
    waiters_add(&take_pointer(&deletion)->waiters, waiter);
    return 0;
}
