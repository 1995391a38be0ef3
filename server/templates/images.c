#include "server/templates/images.h"

#include "common/io.h"
#include "server/base/installed.h"
#include "server/base/secret.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>

/* scripts/build-image knows these names too. */
#define CURRENT_LINK "current"
#define ROOTLESS_DIR "rootless"
#define STORES_DIR "stores"
#define PINS_FILE "pinned-images"
/* No longer an image, and not yet deleted. */
#define RETIRED_PREFIX ".old."
#define HOLD_TRIES 100
#define HOLD_RETRY_US 100000

static int join_path(char out[PATH_MAX], const char *folder, const char *name, struct error *err)
{
    if (snprintf(out, PATH_MAX, "%s/%s", folder, name) >= PATH_MAX)
        return error_set(err, ENAMETOOLONG, "the path %s is too long", folder);
    return 0;
}

static int find_part(const struct images *images, struct image_digest digest, const char *part,
                     char out[PATH_MAX], struct error *err)
{
    const char *const folders[] = { images->installed_dir, images->built_dir };
    char name[IMAGE_NAME_BYTES], relative[IMAGE_NAME_BYTES + NAME_MAX];
    snprintf(relative, sizeof relative, "%s/%s", image_name(digest, name), part);
    for (size_t i = 0; i < ARRAY_SIZE(folders); i++) {
        struct stat status;
        if (join_path(out, folders[i], relative, err) < 0)
            return error_result(err);
        if (stat(out, &status) == 0)
            return 0;
        if (errno != ENOENT)
            return error_errno(err, "find %s", out);
    }
    return error_set(err, ENOENT, "the image %s is in neither %s nor %s", name, folders[0],
                     folders[1]);
}

int images_find_root(const struct images *images, struct image_digest digest, char out[PATH_MAX],
                     struct error *err)
{
    return find_part(images, digest, IMAGE_ROOT_DIR, out, err);
}

/* Returns a descriptor of the file that is locked to hold the image. */
static int read_release(const struct images *images, struct image_digest digest,
                        char release[IMAGE_RELEASE_BYTES], struct error *err)
{
    char path[PATH_MAX];
    if (find_part(images, digest, IMAGE_RELEASE_FILE, path, err) < 0)
        return error_result(err);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read_text(fd, release, IMAGE_RELEASE_BYTES) < 0)
        return error_errno(err, "read %s", path);
    release[strcspn(release, "\n")] = '\0';
    return take_fd(&fd);
}

static size_t index_of(const struct images *images, struct image_digest digest)
{
    size_t i = 0;
    while (i < images->usable_count && !image_is_same(images->usable[i].digest, digest))
        i++;
    return i;
}

int images_find_hold(const struct images *images, struct image_digest digest)
{
    size_t i = index_of(images, digest);
    return i < images->usable_count ? images->usable[i].hold_fd : -1;
}

bool images_can_run(const struct images *images, struct image_digest digest)
{
    return index_of(images, digest) < images->usable_count;
}

/* -ESTALE if it is of another release. */
static int add_usable(struct images *images, struct image_digest digest, bool holds,
                      struct error *err)
{
    char name[IMAGE_NAME_BYTES], release[IMAGE_RELEASE_BYTES], path[PATH_MAX];
    size_t i = index_of(images, digest);
    if (i < images->usable_count && (!holds || images->usable[i].hold_fd >= 0))
        return 0;
    if (i == IMAGES_MAX)
        return error_set(err, ENOSPC, "there are more than %d images in %s and %s", IMAGES_MAX,
                         images->installed_dir, images->built_dir);

    AUTO_CLOSE int fd = read_release(images, digest, release, err);
    if (fd < 0)
        return fd;
    if (!streq(release, images->release))
        return error_set(err, ESTALE, "the image %s is of %s, and this server's is of %s",
                         image_name(digest, name), release, images->release);
    /* A builder locks an image only for as long as it takes to decide, and to rename it. */
    for (int tries = 0; holds && flock(fd, LOCK_SH | LOCK_NB) < 0; tries++)
        if (errno != EWOULDBLOCK || tries == HOLD_TRIES || usleep(HOLD_RETRY_US) < 0)
            return error_errno(err, "hold the image %s", image_name(digest, name));
    if (holds && images_find_root(images, digest, path, err) < 0)
        return error_result(err);

    images->usable[i] = (struct usable_image){ digest, holds ? take_fd(&fd) : -1 };
    images->usable_count += i == images->usable_count;
    return 0;
}

int images_hold(struct images *images, struct image_digest digest, struct error *err)
{
    return add_usable(images, digest, true, err);
}

/* The server's own account writes the list, and root reads it. One that cannot be read says yes. */
static bool is_pinned(const struct state_dir *state, const char *name)
{
    char path[PATH_MAX + sizeof "/" STATE_DATA_DIR "/" PINS_FILE], line[IMAGE_NAME_BYTES];
    snprintf(path, sizeof path, "%s/" STATE_DATA_DIR "/" PINS_FILE, state->path);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return errno != ENOENT;
    int result;
    while ((result = read_all(fd, line, sizeof line)) == 0)
        if (memcmp(line, name, sizeof line - 1) == 0)
            return true;
    return result != -EPIPE;
}

int images_pin(int data_fd, const struct image_digest *digests, size_t count, struct error *err)
{
    AUTO_FREE char(*lines)[IMAGE_NAME_BYTES] = calloc(count + 1, sizeof *lines);
    if (!lines)
        return error_errno(err, "list the images in use");
    for (size_t i = 0; i < count; i++) {
        image_name(digests[i], lines[i]);
        lines[i][IMAGE_NAME_BYTES - 1] = '\n';
    }
    return state_dir_replace_file(data_fd, PINS_FILE, lines, count * sizeof *lines, err);
}

static int add_folder(struct images *images, const char *path, const struct state_dir *state,
                      struct error *err)
{
    AUTO_CLOSEDIR DIR *folder = open_directory_at(AT_FDCWD, path);
    for (const struct dirent *entry; (entry = next_in_directory(folder));) {
        struct image_digest digest;
        if (!image_parse_name(entry->d_name, &digest))
            continue;
        int result = add_usable(images, digest, is_pinned(state, entry->d_name), err);
        if (result < 0 && result != -ESTALE && result != -ENOENT)
            return result;
    }
    return errno && errno != ENOENT ? error_errno(err, "list the images in %s", path) : 0;
}

static int hold_current(struct images *images, struct error *err)
{
    char path[PATH_MAX], name[NAME_MAX + 1] = "";
    if (join_path(path, images->installed_dir, CURRENT_LINK, err) < 0)
        return error_result(err);
    if (readlink(path, name, sizeof name - 1) < 0)
        return error_errno(err, "find the image %s", path);
    if (!image_parse_name(name, &images->current))
        return error_set(err, EINVAL, "%s does not name an image", path);
    AUTO_CLOSE int fd = read_release(images, images->current, images->release, err);
    return fd < 0 ? fd : images_hold(images, images->current, err);
}

int images_register_store(const struct images *images, const struct state_dir *state,
                          struct error *err)
{
    char stores[PATH_MAX], data[PATH_MAX], name[SECRET_HASH_BYTES];
    if (join_path(stores, images->installed_dir, STORES_DIR, err) < 0 ||
        join_path(data, state->path, STATE_DATA_DIR, err) < 0 ||
        make_directories(stores, 0755, err) < 0)
        return error_result(err);
    secret_hash(data, name);
    AUTO_CLOSE int fd = open(stores, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || (symlinkat(data, fd, name) < 0 ? errno != EEXIST : fsync(fd) < 0))
        return error_errno(err, "note this server's store in %s", stores);
    return 0;
}

int images_init(struct images *images, const char *runtime_dir, const struct state_dir *state,
                struct error *err)
{
    bool is_root = geteuid() == 0;
    *images = (struct images){ 0 };
    if (snprintf(images->installed_dir, PATH_MAX, "%s" IMAGES_SUFFIX "%s", runtime_dir,
                 is_root ? "" : "/" ROOTLESS_DIR) >= PATH_MAX)
        return error_set(err, ENAMETOOLONG, "the path of the runtime is too long");
    if (join_path(images->built_dir, state->path, IMAGES_BUILT_DIR, err) < 0)
        return error_result(err);
    if (hold_current(images, err) < 0)
        return installed_advise_image(runtime_dir, err);
    if (add_folder(images, images->installed_dir, state, err) < 0)
        return error_result(err);
    return add_folder(images, images->built_dir, state, err);
}

void images_done(struct images *images)
{
    while (images->usable_count > 0)
        close_fd(&images->usable[--images->usable_count].hold_fd);
}

static bool is_among(struct image_digest digest, const struct image_digest *digests, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (image_is_same(digest, digests[i]))
            return true;
    return false;
}

/* The lock comes first, as only a server that holds an image is sure to pin it in time. */
static int retire_if_unused(int folder_fd, const char *name, const struct state_dir *state,
                            struct error *err)
{
    char release[NAME_MAX + sizeof "/" IMAGE_RELEASE_FILE],
        retired[sizeof RETIRED_PREFIX + NAME_MAX];
    snprintf(release, sizeof release, "%s/" IMAGE_RELEASE_FILE, name);
    snprintf(retired, sizeof retired, RETIRED_PREFIX "%s", name);
    AUTO_CLOSE int fd = openat(folder_fd, release, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 || is_pinned(state, name))
        return 0;
    if (renameat(folder_fd, name, folder_fd, retired) < 0)
        return error_errno(err, "remove the image %s", name);
    return 0;
}

/* A build step may have left a tree too deep for a path to name, or folders that shut us out. */
static int delete_retired(const char *folder, struct error *err)
{
    static const char script[] = "for old in \"$0\"/" RETIRED_PREFIX "*; do [ ! -d \"$old\" ] || "
                                 "{ find \"$old\" -type d ! -perm -700 -execdir chmod u+rwx {} \\;"
                                 " && rm -rf \"$old\"; } || exit; done";
    char *const arguments[] = { "sh", "-c", (char *)script, (char *)folder, NULL };
    char *const variables[] = { "PATH=/usr/bin:/bin", NULL };
    char text[WAIT_STATUS_TEXT_BYTES];
    pid_t child;
    int status;
    errno = posix_spawn(&child, "/bin/sh", NULL, NULL, arguments, variables);
    if (errno || waitpid(child, &status, 0) < 0)
        return error_errno(err, "remove the old images in %s", folder);
    if (status != 0)
        return error_set(err, EIO, "removing the old images in %s ended with %s", folder,
                         describe_wait_status(status, text));
    return 0;
}

int images_remove_unused(const struct images *images, const struct state_dir *state,
                         const struct image_digest *keep, size_t count, struct error *err)
{
    /* What an interrupted removal left could be in the way. */
    if (delete_retired(images->built_dir, err) < 0)
        return error_result(err);
    AUTO_CLOSEDIR DIR *folder = open_directory_at(AT_FDCWD, images->built_dir);
    for (const struct dirent *entry; (entry = next_in_directory(folder));) {
        struct image_digest digest;
        if (image_parse_name(entry->d_name, &digest) && !is_among(digest, keep, count) &&
            retire_if_unused(dirfd(folder), entry->d_name, state, err) < 0)
            return error_result(err);
    }
    if (errno && errno != ENOENT)
        return error_errno(err, "list the images in %s", images->built_dir);
    return delete_retired(images->built_dir, err);
}
