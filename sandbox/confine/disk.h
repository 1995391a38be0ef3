/* A sandbox's disk and the image beneath it, as hutchd, the keeper and init all name them. */
#pragma once

#include "common/base.h"

#define IMAGE_NAME_BYTES (32 + 1)
#define DISK_NAME_BYTES 40
#define DISK_BLANK_PREFIX "blank-"
#define STACK_MAX_LAYERS 127
/* In an image's folder: its files, and a line that names its distribution and Python. */
#define IMAGE_ROOT_DIR "root"
#define IMAGE_RELEASE_FILE "release"

/* Of an image's contents. Zero means none. */
struct image_digest {
    uint64_t high, low;
};

/* The id is random, and 0 means no disk. */
struct disk {
    uint64_t id;
    struct image_digest image;
};

/* The sealed disks between a sandbox's own and its image, topmost first. */
struct stack {
    uint64_t count;
    uint64_t ids[STACK_MAX_LAYERS];
};

/* What the keeper sends to init: a mount, and two read-only folders that have no path. */
enum disk_fd {
    DISK_FD_ROOT,    /* the overlay of the other two */
    DISK_FD_CHANGES, /* its upper layer */
    DISK_FD_IMAGE,   /* all that lies below that */
    DISK_FD_COUNT,
};

/* Where init keeps those two. */
#define INIT_CHANGES_FD 7
#define INIT_IMAGE_FD 8

/* What a disk has besides its size, and init withholds: see sandbox/init/core/ballast.h. */
static inline uint64_t disk_margin_bytes(uint32_t disk_mb)
{
    return 128 * KIB + (uint64_t)disk_mb * MIB / 4096;
}

static inline bool image_is_same(struct image_digest a, struct image_digest b)
{
    return a.high == b.high && a.low == b.low;
}

static inline bool image_is_none(struct image_digest image)
{
    return image.high == 0 && image.low == 0;
}

/* Each returns out. */
const char *image_name(struct image_digest digest, char out[IMAGE_NAME_BYTES]);
const char *disk_name(uint64_t id, char out[DISK_NAME_BYTES]);
const char *disk_blank_name(uint32_t disk_mb, uint32_t max_inodes, char out[DISK_NAME_BYTES]);

/* False for anything but what the first two write. */
bool image_parse_name(const char *name, struct image_digest *out);
bool disk_parse_name(const char *name, uint64_t *out);
