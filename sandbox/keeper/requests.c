#include "sandbox/keeper/requests.h"

static const struct {
    size_t size, fd_count;
} shapes[] = {
    [KEEPER_PUBLISH_ENV] = { 0, 1 },
    [KEEPER_MOUNT_DISK] = { sizeof(struct keeper_mount), 1 },
    [KEEPER_REMOVE_DISK] = { sizeof(uint64_t), 0 },
    [KEEPER_SEAL_DISK] = { sizeof(uint64_t), 1 },
};

_Static_assert(offsetof(struct keeper_mount, disk.id) == 0, "a removal is the start of a mount");

static bool is_sound(const struct keeper_setup *setup, const struct keeper_mount *mount)
{
    return mount->kind <= MOUNT_SHEDDING && mount->slot >= 1 &&
           mount->slot <= setup->identity.range_count && mount->disk_mb >= 1 &&
           mount->disk_mb <= DISK_MAX_MB && mount->max_inodes >= DISK_MIN_INODES &&
           mount->max_inodes <= DISK_MAX_INODES && mount->stack.count <= STACK_MAX_LAYERS &&
           (mount->stack.count > 0 || !image_is_none(mount->disk.image));
}

bool keeper_read_request(const struct keeper_setup *setup, const struct packet *packet,
                         struct keeper_request *out)
{
    if (packet->type < KEEPER_PUBLISH_ENV || packet->type >= ARRAY_SIZE(shapes) ||
        packet->size != shapes[packet->type].size ||
        packet->fd_count != shapes[packet->type].fd_count)
        return false;
    *out = (struct keeper_request){ .type = packet->type };
    memcpy(&out->mount, packet->payload, packet->size);
    if (out->type == KEEPER_PUBLISH_ENV)
        return setup->state_fd >= 0;
    return setup->disks_fd >= 0 && out->mount.disk.id != 0 &&
           (out->type != KEEPER_MOUNT_DISK || is_sound(setup, &out->mount));
}
