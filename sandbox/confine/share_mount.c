#include "sandbox/confine/share_mount.h"

#include "common/io.h"
#include "sandbox/confine/id_mapping.h"
#include "sandbox/confine/mounts.h"
#include "sandbox/files/paths.h"

#include <fcntl.h>
#include <fts.h>
#include <stdio.h>
#include <sys/stat.h>

#define VIEW_PATH_BYTES 48
#define GID_THAT_OWNS_NOTHING (UINT32_MAX - 1)
#define SCAN_MAX_ENTRIES 1000000

static const char *view_path(uint32_t slot, size_t index, char out[VIEW_PATH_BYTES])
{
    snprintf(out, VIEW_PATH_BYTES, VIEW_PRIVATE_DIR "/shares/%u/%zu", slot, index);
    return out;
}

static uint64_t attributes_of(const struct share *share)
{
    return share->writable ? MOUNT_WRITABLE : MOUNT_READ_ONLY;
}

/* -EOPNOTSUPP if the file system cannot be id-mapped. */
static int mount_mapped(const struct share *share, const char *target, uid_t uid, gid_t gid,
                        struct error *err)
{
    struct stat status;
    AUTO_CLOSE int tree =
        open_tree(AT_FDCWD, share->host_path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE);
    if (tree < 0 || fstat(tree, &status) < 0)
        return error_errno(err, "bind it");

    /*
     * Sockets and FIFOs can be written through a read-only mount. But Linux refuses write access
     * to anything whose group is unmapped, so a read-only share maps no real group.
     */
    gid_t owners_gid = share->writable ? status.st_gid : GID_THAT_OWNS_NOTHING;
    AUTO_CLOSE int mapping = id_mapping_open((struct id_shift){ status.st_uid, uid, 1 },
                                             (struct id_shift){ owners_gid, gid, 1 }, err);
    if (mapping < 0)
        return error_result(err);
    struct mount_attr attr = { .attr_set = attributes_of(share) | MOUNT_ATTR_IDMAP,
                               .userns_fd = (unsigned)mapping };
    if (mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &attr, sizeof attr) < 0)
        return error_set(
            err, EOPNOTSUPP,
            "its file system cannot be id-mapped (%s), so files would belong to "
            "recycled uids. Use ext4, XFS or Btrfs, or run the server as the folder's owner",
            strerror(errno));
    return mounts_attach(tree, target, err);
}

/* For read-only shares that no mapping protects. It cannot see what is created later. */
static int refuse_sockets(const struct share *share, struct error *err)
{
    char *roots[] = { share->host_path, NULL };
    FTS *walk = fts_open(roots, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    if (!walk)
        return error_errno(err, "look through it");
    int result = 0;
    size_t seen = 0;
    for (const FTSENT *entry; result == 0 && (entry = next_in_tree(walk));) {
        mode_t mode = entry->fts_info == FTS_DEFAULT ? entry->fts_statp->st_mode : 0;
        if (S_ISSOCK(mode) || S_ISFIFO(mode))
            result = error_set(err, EPERM,
                               "it holds the socket or FIFO %s, which code could write to despite "
                               "the read-only mount",
                               entry->fts_path);
        else if (entry->fts_info != FTS_DP && ++seen > SCAN_MAX_ENTRIES)
            result = error_set(err, E2BIG, "it has over %d entries, too many to check for sockets",
                               SCAN_MAX_ENTRIES);
    }
    if (result == 0 && errno)
        result = error_errno(err, "look through it");
    fts_close(walk);
    return result;
}

static int mount_for_every_slot(const struct share *share, size_t index,
                                const struct identity *identity, struct error *err)
{
    char target[VIEW_PATH_BYTES];
    uint32_t last = identity->range_count, first = last ? 1 : 0, slot = first;
    int result = identity->started_as_root ? 0 : -EOPNOTSUPP;
    for (; result == 0 && slot <= last; slot++) {
        uint32_t offset = identity_user_offset(identity, slot);
        result = mount_mapped(share, view_path(slot, index, target), identity->first_uid + offset,
                              identity->first_gid + offset, err);
    }
    if (result != -EOPNOTSUPP || (share->writable && identity->started_as_root))
        return result;

    /* Unmapped, a sandbox with a uid of its own reads only what everyone may. */
    if (!share->writable && refuse_sockets(share, err) < 0)
        return error_result(err);
    for (slot = first; slot <= last; slot++)
        if (mounts_bind(share->host_path, view_path(slot, index, target), attributes_of(share),
                        err) < 0)
            return error_result(err);
    return 0;
}

int shares_mount_in_view(const struct share_list *list, const struct identity *identity,
                         struct error *err)
{
    for (size_t i = 0; i < list->count; i++)
        if (mount_for_every_slot(&list->items[i], i, identity, err) < 0)
            return error_wrap(err, "--mount %s", list->items[i].host_path);
    return 0;
}

int shares_mount_for_script(const struct share_list *list, const struct identity *identity,
                            struct error *err)
{
    for (size_t i = 0; i < list->count; i++) {
        struct share share = list->items[i];
        /* Python and its libraries take code and settings from there, which a sandbox could plant.
         */
        if (share.writable && paths_overlap(share.guest_path, SANDBOX_HOME))
            continue;
        share.writable = false;
        int result = identity->started_as_root
                         ? mount_mapped(&share, share.guest_path, identity->server_uid,
                                        identity->server_gid, err)
                         : -EOPNOTSUPP;
        if (result == -EOPNOTSUPP)
            result = mounts_bind(share.host_path, share.guest_path, MOUNT_READ_ONLY, err);
        if (result < 0)
            return error_wrap(err, "--mount %s", share.host_path);
    }
    return 0;
}

int shares_mount_in_sandbox(const struct sandbox_spec *spec, const struct mount_point *points,
                            struct error *err)
{
    char source[VIEW_PATH_BYTES];
    /* A read-only one stays so: the flag came with it and is locked. */
    for (size_t i = 0; i < spec->share_count; i++)
        if (mounts_bind(view_path(spec->slot, i, source), points[i].path, MOUNT_WRITABLE, err) < 0)
            return error_result(err);
    return 0;
}
