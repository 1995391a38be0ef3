#include "sandbox/archive/changes.h"

#include "common/protocol.h"
#include "sandbox/files/proc.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

/*
 * The overlay lists the inode numbers of its layers, and adds the layer's index: above 32 bits if
 * all numbers fit in those, and otherwise at the top. An image of several layers is an overlay too,
 * which adds the same index, and only that tells two layers' files apart.
 */
#define INODE_MASK (~(UINT64_C(7) << 32 | UINT64_C(7) << 61))
#define IS_CHANGED (-1)

int changes_init(struct changes *changes, struct error *err)
{
    AUTO_CLOSE int upper = ARCHIVER_CHANGES_FD;
    AUTO_CLOSE int image = ARCHIVER_IMAGE_FD;
    struct statfs below;
    if (fstatfs(image, &below) < 0 || cursor_init(&changes->upper, fd_path(upper).text, 0) < 0 ||
        cursor_init(&changes->image, fd_path(image).text, 0) < 0)
        return error_errno(err, "open the disk's layers");
    changes->inode_mask = below.f_type == OVERLAYFS_SUPER_MAGIC ? UINT64_MAX : INODE_MASK;
    return 0;
}

void changes_done(struct changes *changes)
{
    cursor_done(&changes->upper);
    cursor_done(&changes->image);
}

static DIR *open_in_layer(struct cursor *layer, const char *path)
{
    struct stat status;
    AUTO_CLOSE int handle = cursor_open(layer, path, &status);
    return handle < 0 ? NULL : open_directory_at(handle, ".");
}

static bool is_absent(int code)
{
    return code == ENOENT || code == ENOTDIR;
}

static json_int_t inode_of(const struct changes *changes, const struct dirent *entry)
{
    return (json_int_t)(entry->d_ino & changes->inode_mask);
}

/* Sets each name of the image's folder to its inode, or to IS_CHANGED if the upper layer has it. */
static int read_layers(struct changes *changes, const char *path, DIR *image, json_t *inodes,
                       struct error *err)
{
    AUTO_CLOSEDIR DIR *upper = open_in_layer(&changes->upper, path);
    /* The user has closed this folder, and no permission can be borrowed on a read-only layer. */
    bool is_unknown = !upper && errno == EACCES;
    if (!upper && !is_unknown && !is_absent(errno))
        return error_errno(err, "list its changes");
    for (const struct dirent *entry; (entry = next_in_directory(image));)
        if (json_object_set_new_nocheck(
                inodes, entry->d_name,
                json_integer(is_unknown ? IS_CHANGED : inode_of(changes, entry))) < 0)
            return error_set(err, ENOMEM, "no memory to list it");
    if (errno)
        return error_errno(err, "list it in the image");
    if (!upper)
        return 0;
    for (const struct dirent *entry; (entry = next_in_directory(upper));)
        json_integer_set(json_object_get(inodes, entry->d_name), IS_CHANGED);
    return errno ? error_errno(err, "list its changes") : 0;
}

static bool is_folder(DIR *parent, const char *name, unsigned char type)
{
    struct stat status;
    if (type != DT_UNKNOWN)
        return type == DT_DIR;
    return fstatat(dirfd(parent), name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           S_ISDIR(status.st_mode);
}

static int add_name(struct buffer *names, const char *name, struct error *err)
{
    return buffer_append(names, name, strlen(name) + 1) < 0
               ? error_set(err, ENOMEM, "no memory to list it")
               : 0;
}

int changes_list(struct changes *changes, const char *path, DIR *folder, struct buffer *changed,
                 struct buffer *removed, struct error *err)
{
    AUTO_CLOSEDIR DIR *image = changes ? open_in_layer(&changes->image, path) : NULL;
    if (changes && !image && !is_absent(errno) && errno != EACCES)
        return error_errno(err, "list it in the image");
    AUTO_JSON json_t *inodes = image ? json_object() : NULL;
    if (image && !inodes)
        return error_set(err, ENOMEM, "no memory to list it");
    if (image && read_layers(changes, path, image, inodes, err) < 0)
        return error_result(err);

    for (const struct dirent *entry; (entry = next_in_directory(folder));) {
        const char *name = entry->d_name;
        const json_t *inode = image ? json_object_get(inodes, name) : NULL;
        bool is_same = inode && json_integer_value(inode) == inode_of(changes, entry);
        if (!is_same && add_name(changed, name, err) < 0)
            return error_result(err);
        /* A file takes the place of a file as it is unpacked, and a folder joins a folder. */
        if (is_same ||
            (inode && is_folder(folder, name, entry->d_type) == is_folder(image, name, DT_UNKNOWN)))
            json_object_del(inodes, name);
    }
    if (errno)
        return error_errno(err, "list it");

    const char *name;
    json_t *unused;
    json_object_foreach (inodes, name, unused)
        if (add_name(removed, name, err) < 0)
            return error_result(err);
    return 0;
}
