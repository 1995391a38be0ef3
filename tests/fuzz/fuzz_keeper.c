/* What a hostile hutchd might send the keeper. The first three bytes set the scene. */
#include "sandbox/keeper/requests.h"
#include "tests/fuzz/fuzz.h"

#define SLOT_COUNT 100

/* Each number that reaches a path or an id must lead back to itself, and nowhere else. */
static void check_names(const struct keeper_mount *mount)
{
    char disk[DISK_NAME_BYTES], image[IMAGE_NAME_BYTES], blank[DISK_NAME_BYTES];
    uint64_t id;
    struct image_digest digest;
    REQUIRE(disk_parse_name(disk_name(mount->disk.id, disk), &id) && id == mount->disk.id);
    REQUIRE(image_parse_name(image_name(mount->disk.image, image), &digest));
    REQUIRE(image_is_same(digest, mount->disk.image));
    disk_blank_name(mount->disk_mb, mount->max_inodes, blank);
    REQUIRE(!strpbrk(disk, "/.") && !strpbrk(image, "/.") && !strpbrk(blank, "/."));
    REQUIRE(!disk_parse_name(blank, &id));
}

void fuzz_one(struct bytes input)
{
    static struct packet packet;
    uint8_t scene = take_byte(&input);
    struct keeper_setup setup = {
        .identity = { .range_count = SLOT_COUNT, .ids_per_slot = SANDBOX_ID_COUNT },
        .state_fd = scene & 1 ? 0 : -1,
        .disks_fd = scene & 2 ? 0 : -1,
    };
    packet.type = take_byte(&input);
    packet.fd_count = take_byte(&input) % 3;
    packet.size = MIN(input.size, sizeof packet.payload);
    memset(packet.payload, 0, sizeof(struct keeper_mount));
    if (packet.size > 0)
        memcpy(packet.payload, input.data, packet.size);
    if (scene & 4) /* a seed need not spell out a whole stack */
        packet.size = MAX(packet.size, sizeof(struct keeper_mount));

    struct keeper_request request;
    if (!keeper_read_request(&setup, &packet, &request))
        return;
    REQUIRE(packet.fd_count == (request.type != KEEPER_REMOVE_DISK));
    if (request.type == KEEPER_PUBLISH_ENV) {
        REQUIRE(setup.state_fd >= 0 && packet.size == 0);
        return;
    }
    REQUIRE(setup.disks_fd >= 0 && request.mount.disk.id != 0);
    check_names(&request.mount);
    if (request.type == KEEPER_MOUNT_DISK || request.type == KEEPER_MOUNT_VOLUME) {
        uint64_t offset = identity_slot_offset(&setup.identity, request.mount.slot);
        REQUIRE(offset + SANDBOX_ID_COUNT <= (uint64_t)SLOT_COUNT * SANDBOX_ID_COUNT);
    }
    if (request.type == KEEPER_MOUNT_DISK || request.type == KEEPER_MAKE_VOLUME)
        REQUIRE(request.mount.disk_mb > 0 && request.mount.disk_mb <= DISK_MAX_MB);
    if (request.type == KEEPER_MAKE_VOLUME || request.type == KEEPER_MOUNT_VOLUME)
        REQUIRE((request.mount.kind == MOUNT_BLANK) == (request.type == KEEPER_MAKE_VOLUME));
    if (request.type == KEEPER_MOUNT_DISK) {
        REQUIRE(request.mount.kind <= MOUNT_SHEDDING);
        REQUIRE(request.mount.stack.count <= ARRAY_SIZE(request.mount.stack.ids));
    }
}
