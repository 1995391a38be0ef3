/*
 * Layers: sealed disks, on which a key's sandboxes start. Each names the one below it, so a layer
 * stands for its whole stack, and holding it holds all of that.
 *
 * A layer has a row of its own, and counts once against its key. It goes when its last holder lets
 * go. So whoever stores a row that names one must hold it until that row's deletion has been asked
 * of the store, which makes its changes in order.
 */
#pragma once

#include "server/host/disks.h"
#include "server/store/quota.h"

struct layers {
    struct store *store;
    struct disks *disks; /* NULL in the reduced mode */
    void *by_id;         /* a tsearch tree */
    LIST_HEAD(, layer) list;
    /* False until every row is loaded, and once the server stops or is replaced. Nothing goes. */
    bool removes_unheld;
};

struct layer {
    uint64_t id; /* of its disk. First, so that an id can stand for it in the tree */
    struct layers *layers;
    struct layer *below;       /* or NULL */
    struct image_digest image; /* ours, beneath the stack; zero if that begins with a pulled one */
    unsigned depth;            /* of the stack: 1 to STACK_MAX_LAYERS. 0 if its row is damaged */
    char owner[SECRET_HASH_BYTES];
    struct charge charge;
    unsigned references;
    LIST_ENTRY(layer) link;
};

#define AUTO_LAYER AUTO(layer_release)
/* Both accept NULL. */
struct layer *layer_hold(struct layer *layer);
void layer_release(struct layer **address);

/* Takes over row, and returns it or NULL. It gets the column "layer", unless layer is NULL. */
json_t *layer_add_to_row(const struct layer *layer, json_t *row);
/* Holds the layer that the column names, or gives NULL if that is empty. For fleet_load. */
int layer_from_row(struct layers *layers, const json_t *row, struct layer **out, struct error *err);
/* For a row that stays in the store though it cannot be loaded. Its layer then stays too. */
void layers_keep_for_row(struct layers *layers, const json_t *row);

/* What the whole stack takes of the host's disk. Accepts NULL. */
uint64_t layer_stack_bytes(const struct layer *top);

/* The rest is for this folder. */

/* Accepts NULL. */
struct stack layer_list_stack(const struct layer *top);
/* A held layer that has no row yet. From now on the disk goes with it. */
int layer_new(struct layers *layers, const char *owner, struct disk disk, struct layer *below,
              struct layer **out, struct error *err);
/* Counts what it takes now against its key. */
int layer_charge(struct layer *layer, struct error *err);
int layer_write(const struct layer *layer, struct waiter *waiter, struct error *err);

/* Reads the rows. Blocks. */
int layers_load(struct layers *layers, struct store *store, struct disks *disks, struct error *err);
bool layers_have_disk(const struct layers *layers, uint64_t id);
/* Call once all that can hold a layer is loaded. Removes the rest. */
void layers_remove_unheld(struct layers *layers);
/* Leaves what is stored. */
void layers_free(struct layers *layers);
