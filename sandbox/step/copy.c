/*
 * COPY: unpacks the tar that a client uploaded, whose names start at the client's own folder. The
 * tar can reach only this sandbox, in which its sender may run anything, so links are followed.
 */
#include "common/io.h"
#include "sandbox/files/paths.h"
#include "sandbox/step/places.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <stdio.h>

#define WILDCARDS "*?[{"
#define BLOCK_BYTES (256 * KIB)

struct copy {
    struct archive *archive;
    /* Both start with a slash, as the entries' names are made to. */
    char source[PATH_MAX], before_wildcard[PATH_MAX];
    char destination[PATH_MAX];
    bool is_into_folder;
    bool matches_in_one_folder; /* only the source's last part has a wildcard */
    struct owner owner;
    long mode; /* negative to keep each entry's own */
};

static void copy_done(struct copy *copy)
{
    archive_read_free(copy->archive);
}

static int describe_damage(const struct copy *copy, struct error *err)
{
    return error_set(err, EINVAL, "the uploaded files are not a sound tar: %.500s",
                     archive_error_string(copy->archive) ?: "it ends early");
}

static int make_rooted(const char *name, char out[PATH_MAX], struct error *err)
{
    char rooted[PATH_MAX + 1];
    snprintf(rooted, sizeof rooted, "/%s", name);
    return path_absolute_from("/", rooted, strlen(rooted), out, err);
}

/* What is left of path beneath the folder, or NULL if it is not there. */
static const char *beneath(const char *path, const char *folder)
{
    const char *rest = streq(folder, "/") ? path + streq(path, "/") : skip_prefix(path, folder);
    return rest && (!*rest || *rest == '/') ? rest : NULL;
}

static int find_target(const struct copy *copy, const char *name, bool is_folder,
                       char out[PATH_MAX], struct error *err)
{
    char path[PATH_MAX];
    if (make_rooted(name, path, err) < 0)
        return error_result(err);
    const char *rest = beneath(path, copy->source) ?: beneath(path, copy->before_wildcard);
    if (!rest)
        return error_set(err, EINVAL, "the uploaded file %.300s is outside %.300s", name,
                         copy->source + 1);
    if (!*rest && !is_folder && copy->is_into_folder)
        rest = strrchr(path, '/');
    AUTO_FREE char *joined = NULL;
    if (asprintf(&joined, "%s%s", copy->destination, rest) < 0)
        return error_errno(err, "copy %.500s", name);
    return path_absolute_from("/", joined, strlen(joined), out, err);
}

static int write_file(const struct copy *copy, const char *target, struct error *err)
{
    static char block[BLOCK_BYTES];
    AUTO_CLOSE int fd = open(target, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_errno(err, "create %.500s", target);
    la_ssize_t size;
    while ((size = archive_read_data(copy->archive, block, sizeof block)) > 0)
        if (write_all(fd, block, (size_t)size) < 0)
            return error_errno(err, "write %.500s", target);
    return size < 0 ? describe_damage(copy, err) : 0;
}

static int make_node(const struct copy *copy, struct archive_entry *entry, const char *target,
                     struct error *err)
{
    char parent[PATH_MAX], first[PATH_MAX];
    snprintf(parent, sizeof parent, "%.*s", (int)(strrchr(target, '/') - target), target);
    if (places_make_folders(parent, copy->owner, err) < 0)
        return error_result(err);
    if (unlink(target) < 0 && errno != ENOENT)
        return error_errno(err, "replace %.500s", target);
    if (archive_entry_hardlink(entry)) {
        if (find_target(copy, archive_entry_hardlink(entry), false, first, err) < 0)
            return error_result(err);
        return link(first, target) < 0 ? error_errno(err, "link %.500s", target) : 0;
    }
    if (archive_entry_filetype(entry) == S_IFREG)
        return write_file(copy, target, err);
    if (archive_entry_filetype(entry) == S_IFDIR)
        return mkdir(target, 0700) < 0 ? error_errno(err, "make the folder %.500s", target) : 0;
    if (archive_entry_filetype(entry) != S_IFLNK || !archive_entry_symlink(entry))
        return error_set(err, EINVAL, "%.500s is not a file, a folder or a link",
                         archive_entry_pathname(entry));
    return symlink(archive_entry_symlink(entry), target) < 0
               ? error_errno(err, "link %.500s", target)
               : 0;
}

static bool is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

/* A folder that exists keeps its owner and mode, or copying into / could give /usr away. */
static int copy_entry(const struct copy *copy, struct archive_entry *entry, struct error *err)
{
    char target[PATH_MAX];
    mode_t type = archive_entry_filetype(entry);
    if (find_target(copy, archive_entry_pathname(entry), type == S_IFDIR, target, err) < 0)
        return error_result(err);
    if (type == S_IFDIR && is_folder(target))
        return 0;
    if (make_node(copy, entry, target, err) < 0)
        return error_result(err);
    if (archive_entry_hardlink(entry))
        return 0;
    mode_t mode = copy->mode < 0 ? archive_entry_perm(entry) & ALLPERMS : (mode_t)copy->mode;
    /* The destination itself is not among what is copied. */
    if (type == S_IFDIR && streq(target, copy->destination))
        mode = 0755;
    const struct timespec time = { archive_entry_mtime(entry), archive_entry_mtime_nsec(entry) };
    if (lchown(target, copy->owner.uid, copy->owner.gid) < 0 ||
        (type != S_IFLNK && chmod(target, mode) < 0) ||
        utimensat(AT_FDCWD, target, (struct timespec[]){ time, time }, AT_SYMLINK_NOFOLLOW) < 0)
        return error_errno(err, "set the owner, mode and time of %.500s", target);
    return 0;
}

static int read_arguments(struct copy *copy, char **args, struct error *err)
{
    const char *source = args[0], *destination = args[1], *owner = args[2], *mode = args[3];
    if (make_rooted(source, copy->source, err) < 0 ||
        places_resolve(destination, copy->destination, err) < 0 ||
        places_find_owner(owner, &copy->owner, err) < 0)
        return error_result(err);
    memcpy(copy->before_wildcard, copy->source, sizeof copy->source);
    char *wildcard = strpbrk(copy->before_wildcard, WILDCARDS);
    if (wildcard) {
        copy->matches_in_one_folder = !strchr(wildcard, '/');
        *wildcard = '\0';
        char *slash = strrchr(copy->before_wildcard, '/');
        slash[slash == copy->before_wildcard] = '\0';
    }
    copy->is_into_folder = is_folder(copy->destination) ||
                           (*destination && destination[strlen(destination) - 1] == '/');
    char *end = NULL;
    copy->mode = *mode ? strtol(mode, &end, 8) : -1;
    if (end && (*end || copy->mode < 0 || copy->mode > ALLPERMS))
        return error_set(err, EINVAL, "the mode '%.20s' is not octal, as 0644 is", mode);
    return 0;
}

static int open_archive(struct copy *copy, int fd, struct error *err)
{
    archive_read_free(copy->archive);
    if (!(copy->archive = archive_read_new()) || lseek(fd, 0, SEEK_SET) < 0)
        return error_errno(err, "read the uploaded files");
    if (archive_read_support_format_tar(copy->archive) != ARCHIVE_OK ||
        archive_read_support_filter_gzip(copy->archive) != ARCHIVE_OK ||
        archive_read_open_fd(copy->archive, fd, BLOCK_BYTES) != ARCHIVE_OK)
        return describe_damage(copy, err);
    return 0;
}

/* 1, or 0 at the end. */
static int read_entry(const struct copy *copy, struct archive_entry **out, struct error *err)
{
    int result = archive_read_next_header(copy->archive, out);
    if (result == ARCHIVE_EOF)
        return 0;
    if ((result != ARCHIVE_OK && result != ARCHIVE_WARN) || !archive_entry_pathname(*out))
        return describe_damage(copy, err);
    return 1;
}

/* As in "COPY app-*.jar app.jar", a wildcard that matches one file stands for its name. */
static int name_only_match(struct copy *copy, int fd, struct error *err)
{
    char name[PATH_MAX];
    struct archive_entry *entry;
    if (copy->is_into_folder || !copy->matches_in_one_folder)
        return 0;
    int result = open_archive(copy, fd, err) ?: read_entry(copy, &entry, err);
    if (result <= 0 || archive_entry_filetype(entry) == S_IFDIR)
        return result;
    result = make_rooted(archive_entry_pathname(entry), name, err) ?: read_entry(copy, &entry, err);
    if (result == 0)
        memcpy(copy->source, name, sizeof name);
    return result;
}

int step_copy(char **args, struct error *err)
{
    AUTO(copy_done) struct copy copy = { 0 };
    AUTO_CLOSE int fd = open(args[2], O_RDONLY | O_CLOEXEC);
    if (fd < 0 || unlink(args[2]) < 0)
        return error_errno(err, "open the uploaded files");
    if (places_begin(args[0], args[1], err) < 0 || read_arguments(&copy, args + 3, err) < 0 ||
        name_only_match(&copy, fd, err) < 0 || open_archive(&copy, fd, err) < 0)
        return error_result(err);
    struct archive_entry *entry;
    int result;
    while ((result = read_entry(&copy, &entry, err)) > 0)
        if (copy_entry(&copy, entry, err) < 0)
            return error_result(err);
    return result;
}
