/*
 * Where images are kept. Each is a folder named by its digest, which never changes:
 *
 *   RUNTIME.images/DIGEST/   made by hutch-build-image; `current` is a link to the one to use
 *   STATE/images/DIGEST/     made by `hutchd template build`, from apt-package and build-step
 *
 * An image has folders that the sandboxes' user may write to, so only root may enter these. A
 * server that is not root uses RUNTIME.images/rootless, which has the same layout.
 *
 * A builder removes only an image that no server holds and that no store has pinned.
 */
#pragma once

#include "common/error.h"
#include "sandbox/confine/disk.h"
#include "server/base/state_dir.h"

#define IMAGES_SUFFIX ".images"
#define IMAGES_BUILT_DIR "images"
#define IMAGES_MAX 256
#define IMAGE_RELEASE_BYTES 128

struct usable_image {
    struct image_digest digest;
    int hold_fd; /* or -1 */
};

struct images {
    char installed_dir[PATH_MAX], built_dir[PATH_MAX];
    struct image_digest current;
    char release[IMAGE_RELEASE_BYTES];
    struct usable_image usable[IMAGES_MAX];
    size_t usable_count;
};

/*
 * Holds the current image and those that the store has pinned. Blocks. The runtime's path is a real
 * one. Call images_done after a failure too; it accepts a zeroed struct.
 */
int images_init(struct images *images, const char *runtime_dir, const struct state_dir *state,
                struct error *err);
void images_done(struct images *images);

/* Tells hutch-build-image where this store's pins are. Needs the privilege of start-up. */
int images_register_store(const struct images *images, const struct state_dir *state,
                          struct error *err);

/* The folder of an image's files. Needs the privilege of start-up. */
int images_find_root(const struct images *images, struct image_digest digest, char out[PATH_MAX],
                     struct error *err);
/* Keeps builders from removing it until images_done. Needs the privilege of start-up. */
int images_hold(struct images *images, struct image_digest digest, struct error *err);
/* The descriptor that holds it, which stays this struct's own, or -1. */
int images_find_hold(const struct images *images, struct image_digest digest);
/* Whether it was there at start-up or has been held since, and is of the current one's release. */
bool images_can_run(const struct images *images, struct image_digest digest);
/*
 * Names, durably, every image that the store in data/ uses or may come to use before the next call,
 * and so keeps builders from removing them. Blocks.
 */
int images_pin(int data_fd, const struct image_digest *digests, size_t count, struct error *err);
/* Removes the images in STATE/images that are not among keep, held or pinned. Blocks. */
int images_remove_unused(const struct images *images, const struct state_dir *state,
                         const struct image_digest *keep, size_t count, struct error *err);
