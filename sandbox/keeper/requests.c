#include "sandbox/keeper/requests.h"

static const struct {
    size_t size, fd_count;
} shapes[] = {
    [KEEPER_PUBLISH_ENV] = { 0, 1 },
    [KEEPER_MOUNT_DISK] = { sizeof(struct keeper_mount), 1 },
    [KEEPER_REMOVE_DISK] = { sizeof(uint64_t), 0 },
    [KEEPER_SEAL_DISK] = { sizeof(uint64_t), 1 },
    [KEEPER_MAKE_VOLUME] = { sizeof(struct keeper_mount), 1 },
    [KEEPER_MOUNT_VOLUME] = { sizeof(struct keeper_mount), 1 },
};

_Static_assert(offsetof(struct keeper_mount, disk.id) == 0, "a removal is the start of a mount");

static bool is_sound(const struct keeper_setup *setup, const struct keeper_request *request)
{
    const struct keeper_mount *mount = &request->mount;
    bool has_slot = mount->slot >= 1 && mount->slot <= setup->identity.range_count;
    bool has_size = mount->disk_mb >= 1 && mount->disk_mb <= DISK_MAX_MB &&
                    mount->max_inodes >= DISK_MIN_INODES && mount->max_inodes <= DISK_MAX_INODES;
    if (request->type == KEEPER_MAKE_VOLUME)
        return mount->kind == MOUNT_BLANK && has_size;
    if (request->type == KEEPER_MOUNT_VOLUME)
        return mount->kind == MOUNT_EXISTING && has_slot;
    return mount->kind <= MOUNT_SHEDDING && has_slot && has_size &&
           mount->stack.count <= STACK_MAX_LAYERS &&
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
           (keeper_takes_only_id(out->type) || is_sound(setup, out));
}
