#include "server/sandboxes/layer.h"

#include "common/json.h"

#include <search.h>

#define COLUMN "layer"

struct removal {
    struct disks *disks;
    uint64_t disk_id;
    struct waiter recording;
};

static int compare_ids(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

static struct layer *find(const struct layers *layers, uint64_t id)
{
    struct layer **slot = tfind(&id, &layers->by_id, compare_ids);
    return slot ? *slot : NULL;
}

static struct layer *find_named(const struct layers *layers, const json_t *name)
{
    uint64_t id;
    return disk_parse_name(json_plain_text(name) ?: "", &id) ? find(layers, id) : NULL;
}

static json_t *make_row(const struct layer *layer)
{
    char id[DISK_NAME_BYTES], below[DISK_NAME_BYTES], image[IMAGE_NAME_BYTES];
    /* clang-format off */
    return json_pack("{ss ss ss? ss?}",
        "owner", layer->owner,
        "id", disk_name(layer->id, id),
        "below", layer->below ? disk_name(layer->below->id, below) : NULL,
        "image", image_is_none(layer->image) ? NULL : image_name(layer->image, image));
    /* clang-format on */
}

static void on_row_deleted(void *owner, const struct error *err)
{
    AUTO_FREE struct removal *removal = owner;
    if (err)
        log_warning("a layer stays until the next start: %s", err->message);
    else
        disks_remove(removal->disks, removal->disk_id);
}

static void delete_stored(const struct layer *layer)
{
    struct error err;
    struct removal *removal = malloc(sizeof *removal);
    if (!removal) {
        log_warning("a layer stays until the next start: there was no memory to remove it");
        return;
    }
    *removal = (struct removal){ .disks = layer->layers->disks,
                                 .disk_id = layer->id,
                                 .recording = { .on_done = on_row_deleted, .owner = removal } };
    if (store_change(layer->layers->store, RECORDS_OF_LAYERS, RECORD_DELETE, make_row(layer),
                     &removal->recording, &err) < 0)
        on_row_deleted(removal, &err);
}

static void forget(struct layer *layer)
{
    tdelete(layer, &layer->layers->by_id, compare_ids);
    LIST_REMOVE(layer, link);
    charge_done(&layer->charge);
    free(layer);
}

/* Returns the layer below, whose reference is now the caller's. */
static struct layer *remove_layer(struct layer *layer)
{
    struct layer *below = layer->below;
    delete_stored(layer);
    forget(layer);
    return below;
}

struct layer *layer_hold(struct layer *layer)
{
    if (layer)
        layer->references++;
    return layer;
}

void layer_release(struct layer **address)
{
    struct layer *layer = take_pointer(address);
    while (layer && --layer->references == 0 && layer->layers->removes_unheld)
        layer = remove_layer(layer);
}

json_t *layer_add_to_row(const struct layer *layer, json_t *row)
{
    char name[DISK_NAME_BYTES];
    return layer ? json_merge(row, json_pack("{ss}", COLUMN, disk_name(layer->id, name))) : row;
}

int layer_from_row(struct layers *layers, const json_t *row, struct layer **out, struct error *err)
{
    const json_t *name = json_get(row, COLUMN);
    struct layer *layer = find_named(layers, name);
    if (name && !layers->disks)
        return error_set(err, ENOTSUP, "it has layers, which need the full mode");
    if (name && (!layer || layer->depth == 0))
        return error_set(err, EIO, "the record of one of its layers is missing or damaged");
    *out = layer_hold(layer);
    return 0;
}

void layers_keep_for_row(struct layers *layers, const json_t *row)
{
    layer_hold(find_named(layers, json_get(row, COLUMN)));
}

uint64_t layer_stack_bytes(const struct layer *top)
{
    uint64_t bytes = 0;
    for (; top; top = top->below)
        bytes += top->charge.bytes;
    return bytes;
}

struct stack layer_list_stack(const struct layer *top)
{
    struct stack stack = { 0 };
    for (; top; top = top->below)
        stack.ids[stack.count++] = top->id;
    return stack;
}

/* One whose file is missing says so when it is used, as a copy from a backup can mend it. */
int layer_charge(struct layer *layer, struct error *err)
{
    const struct layers *layers = layer->layers;
    uint64_t bytes = 0;
    if (layers->disks)
        disks_measure(layers->disks, layer->id, &bytes, err);
    return charge_set(&layer->charge, layers->store, layer->owner, bytes, err);
}

int layer_new(struct layers *layers, const char *owner, struct disk disk, struct layer *below,
              struct layer **out, struct error *err)
{
    AUTO_FREE struct layer *layer = malloc(sizeof *layer);
    if (!layer)
        return error_set(err, ENOMEM, "no memory for a layer");
    *layer = (struct layer){ .id = disk.id,
                             .layers = layers,
                             .image = disk.image,
                             .depth = below ? below->depth + 1 : 1,
                             .references = 1 };
    snprintf(layer->owner, sizeof layer->owner, "%s", owner);
    if (layer_charge(layer, err) < 0)
        return error_result(err);
    struct layer **slot = tsearch(layer, &layers->by_id, compare_ids);
    if (!slot || *slot != layer) {
        charge_done(&layer->charge);
        return error_set(err, ENOMEM, "cannot register a layer");
    }
    layer->below = layer_hold(below);
    LIST_INSERT_HEAD(&layers->list, layer, link);
    *out = take_pointer(&layer);
    return 0;
}

int layer_write(const struct layer *layer, struct waiter *waiter, struct error *err)
{
    return store_change(layer->layers->store, RECORDS_OF_LAYERS, RECORD_PUT, make_row(layer),
                        waiter, err);
}

/* A damaged one is kept, with what lies below it, for an operator to mend. */
static int load_row(struct layers *layers, const json_t *row, struct error *err)
{
    struct disk disk = { 0 };
    char owner[SECRET_HASH_BYTES] = "";
    if (!disk_parse_name(json_plain_text(json_get(row, "id")) ?: "", &disk.id))
        return error_set(err, EIO, "data/store.db: the id of a layer is damaged");
    const json_t *image = json_get(row, "image");
    struct layer *below = find_named(layers, json_get(row, "below")), *layer;
    bool is_sound =
        RECORD_COPY_TEXT(row, "owner", owner) &&
        (!image || image_parse_name(json_plain_text(image) ?: "", &disk.image)) &&
        (below ? below->depth > 0 && below->depth < STACK_MAX_LAYERS : !json_get(row, "below"));
    if (layer_new(layers, owner, disk, below, &layer, err) < 0)
        return error_result(err);
    if (is_sound)
        layer_release(&layer);
    else
        layer->depth = 0;
    return 0;
}

int layers_load(struct layers *layers, struct store *store, struct disks *disks, struct error *err)
{
    AUTO_JSON json_t *rows = NULL;
    *layers = (struct layers){ .store = store, .disks = disks };
    if (records_read(store->db, RECORDS_OF_LAYERS, &rows, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (load_row(layers, json_array_get(rows, i), err) < 0)
            return error_result(err);
    return 0;
}

bool layers_have_disk(const struct layers *layers, uint64_t id)
{
    return find(layers, id);
}

/* The newest come first in the list, so each is seen after all that lie on it. */
void layers_remove_unheld(struct layers *layers)
{
    if (!layers->disks)
        return;
    for (struct layer *next = LIST_FIRST(&layers->list), *layer; (layer = next);) {
        next = LIST_NEXT(layer, link);
        struct layer *below = layer->references == 0 ? remove_layer(layer) : NULL;
        layer_release(&below);
    }
    layers->removes_unheld = true;
}

void layers_free(struct layers *layers)
{
    for (struct layer *next = LIST_FIRST(&layers->list), *layer; (layer = next);) {
        next = LIST_NEXT(layer, link);
        forget(layer);
    }
}
