/*
 * All that hutchd can ask of the keeper. Once hutchd has given up root the keeper does not trust
 * it, so requests carry numbers, never paths, and one that is malformed ends the keeper.
 */
#pragma once

#include "common/packet.h"
#include "sandbox/confine/cgroup.h"
#include "sandbox/confine/disk.h"

#include <limits.h>

#define KEEPER_CONTROL_FD STDIN_FILENO
#define KEEPER_IMAGE_FOLDER_COUNT 2
#define KEEPER_ENV_FILE "env"
#define KEEPER_STOPPED_ENV_FILE "env.stopped"
#define DISK_MAX_MB (1U << 24)
#define DISK_MIN_INODES 100U
#define DISK_MAX_INODES (1U << 28)

/* The first packet, sent while hutchd is still trusted. The keeper inherits what it names. */
struct keeper_setup {
    struct identity identity;
    struct cgroup_tree cgroups;
    int state_fd; /* -1 for a command that serves nothing */
    int disks_fd; /* -1 in the reduced mode, as are these: */
    int image_folder_fds[KEEPER_IMAGE_FOLDER_COUNT];
    char temporary_disks_dir[64]; /* unless it is empty, the disks' folder, removed at the end */
};

/* All but a removal come with a socket, on which the answer is READY or FAILED. */
enum keeper_request_type {
    KEEPER_PUBLISH_ENV = 1, /* once */
    KEEPER_MOUNT_DISK,      /* struct keeper_mount -> the mounts of enum disk_fd */
    KEEPER_REMOVE_DISK,     /* the uint64_t id */
    KEEPER_SEAL_DISK,       /* likewise */
    KEEPER_MAKE_VOLUME,     /* struct keeper_mount, of a blank */
    KEEPER_MOUNT_VOLUME, /* struct keeper_mount, of an existing disk -> VOLUME_MOUNT, not READY */
};

enum keeper_mount_kind {
    MOUNT_BLANK,
    MOUNT_EXISTING,
    MOUNT_SHEDDING, /* an existing one, which may have been used with another image */
};

struct keeper_mount {
    struct disk disk;
    uint32_t kind;
    uint32_t slot;
    uint32_t disk_mb, max_inodes; /* of a blank */
    struct stack stack;           /* with no image, its lowest layer is a pulled one */
};

struct keeper_request {
    enum keeper_request_type type;
    struct keeper_mount mount; /* to remove or seal a disk, only its id */
};

static inline bool keeper_takes_only_id(enum keeper_request_type type)
{
    return type == KEEPER_REMOVE_DISK || type == KEEPER_SEAL_DISK;
}

/* False unless the packet is a request that the setup allows, with every number in its range. */
bool keeper_read_request(const struct keeper_setup *setup, const struct packet *packet,
                         struct keeper_request *out);
