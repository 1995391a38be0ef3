#include "sandbox/keeper/layers.h"

#include "common/io.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#define IMAGE_ATTRIBUTE "trusted.hutch.image"
#define SHED_DIR "shed"
#define PREVIOUS (&SANDBOX_PREVIOUS_SYSTEM_DIR[1])

/* Every name in this file is a single component, so no link of the sandbox's is followed. */
static int open_folder(int parent, const char *name)
{
    return openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* As the image has / and /var: the user may add to them, but not take away what is root's. */
static int make_shared_folder(int parent, const char *name)
{
    if (mkdirat(parent, name, 0700) < 0 || fchownat(parent, name, 0, SANDBOX_UID, 0) < 0)
        return -1;
    return fchmodat(parent, name, 01775, 0);
}

/* A character device is the overlay's mark of a removal, which means nothing elsewhere. */
static int move_if_present(int from, int to, const char *name)
{
    struct stat status;
    if (fstatat(from, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : -1;
    if (S_ISCHR(status.st_mode))
        return unlinkat(from, name, 0);
    return renameat2(from, name, to, name, RENAME_NOREPLACE);
}

static bool is_users(int folder, const char *name)
{
    struct stat status;
    return fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && status.st_uid == SANDBOX_UID;
}

/* /var/tmp, and what the user has added to /var, are no part of the system. */
static int bring_back_var(int shed, int upper)
{
    AUTO_CLOSE int old_var = open_folder(shed, "var");
    if (old_var < 0)
        return 0;
    AUTO_CLOSE int var = make_shared_folder(upper, "var") < 0 ? -1 : open_folder(upper, "var");
    if (var < 0)
        return -1;
    AUTO_CLOSEDIR DIR *names = open_directory_at(old_var, ".");
    for (const struct dirent *entry; (entry = next_in_directory(names));)
        if ((streq(entry->d_name, "tmp") || is_users(old_var, entry->d_name)) &&
            move_if_present(old_var, var, entry->d_name) < 0)
            return -1;
    if (errno)
        return -1;
    unlinkat(shed, "var", AT_REMOVEDIR);
    return 0;
}

/* Nothing is deleted. After a crash it can be run again, and what it had moved is kept. */
static int shed_system(int top)
{
    static const char *const names[] = { PREVIOUS, SANDBOX_SYSTEM_FOLDERS };
    if (mkdirat(top, SHED_DIR, 0755) < 0 && errno != EEXIST)
        return -1;
    AUTO_CLOSE int shed = open_folder(top, SHED_DIR);
    AUTO_CLOSE int upper = open_folder(top, LAYER_UPPER);
    if (shed < 0 || upper < 0)
        return -1;
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (move_if_present(upper, shed, names[i]) < 0 && errno != EEXIST)
            return -1;
    if (faccessat(upper, "var", F_OK, AT_SYMLINK_NOFOLLOW) < 0 && bring_back_var(shed, upper) < 0)
        return -1;
    if (unlinkat(top, SHED_DIR, AT_REMOVEDIR) == 0)
        return 0;
    return renameat2(top, SHED_DIR, upper, PREVIOUS, RENAME_NOREPLACE);
}

int layers_prepare(int mount_fd, const struct keeper_mount *mount, struct error *err)
{
    char wanted[IMAGE_NAME_BYTES + DISK_NAME_BYTES], found[sizeof wanted] = "";
    image_name(mount->disk.image, wanted);
    if (mount->stack.count > 0)
        disk_name(mount->stack.ids[0], stpcpy(wanted + strlen(wanted), "+"));
    AUTO_CLOSE int top = open_folder(mount_fd, ".");
    if (top < 0 ||
        (fgetxattr(top, IMAGE_ATTRIBUTE, found, sizeof found - 1) < 0 && errno != ENODATA))
        return error_errno(err, "read the sandbox's disk");
    if (streq(found, wanted))
        return 0;

    /* A power cut can leave an existing disk blank, if nothing on it had been synced. */
    if (!*found) {
        if ((make_shared_folder(top, LAYER_UPPER) < 0 && errno != EEXIST) ||
            (mkdirat(top, LAYER_WORK, 0700) < 0 && errno != EEXIST))
            return error_errno(err, "lay out the sandbox's disk");
    } else if (mount->kind != MOUNT_SHEDDING) {
        return error_set(err, ESTALE, "the sandbox's disk belongs to the image %s, not to %s",
                         found, wanted);
    } else if (shed_system(top) < 0) {
        return error_errno(err, "move the disk's system changes to " SANDBOX_PREVIOUS_SYSTEM_DIR);
    }
    /* Its row is about to name the new image, and a power cut must not leave the two at odds. */
    if (fsetxattr(top, IMAGE_ATTRIBUTE, wanted, strlen(wanted), 0) < 0 ||
        (*found && fsync(top) < 0))
        return error_errno(err, "name the image of the sandbox's disk");
    return 0;
}
