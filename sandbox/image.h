/*
 * The template's world: a user namespace, and a root that holds all a sandbox may see of the host.
 *
 * It is made once at start-up, while the server can still read every source, and is kept alive by
 * two descriptors. The server's account owns the user namespace, so it can start a template
 * there at any later time without privilege.
 */
#pragma once

#include "sandbox/identity.h"
#include "sandbox/share.h"

/* The empty folder of the image on which each sandbox assembles its own root. */
#define IMAGE_SCRATCH_DIR "/scratch"

struct image_sources {
    const char *kernel_dir;
    const char *runtime_dir;
    const struct share_list *shares;
    const char *scratch_dir; /* any folder that holds none of the sources */
};

struct image {
    int user_namespace_fd;
    int mount_namespace_fd;
};

#define IMAGE_EMPTY ((struct image){ -1, -1 })

/* Blocks. */
int image_init(struct image *image, const struct image_sources *sources,
               const struct identity *identity, struct error *err);
void image_done(struct image *image);

/* Moves a forked child in, as root of the user namespace and with no network. */
int image_enter(const struct image *image, struct error *err);
