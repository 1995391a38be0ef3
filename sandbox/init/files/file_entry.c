#include "sandbox/init/files/file_entry.h"

#include "common/json.h"
#include "sandbox/files/file_metadata.h"
#include "sandbox/files/lookup.h"
#include "sandbox/init/core/accounts.h"

#include <stdio.h>

#define PERMISSIONS_BYTES sizeof "drwxrwxrwx"

static const char *format_permissions(mode_t mode, char text[PERMISSIONS_BYTES])
{
    memcpy(text, "-rwxrwxrwx", PERMISSIONS_BYTES);
    if (S_ISLNK(mode) || S_ISDIR(mode))
        text[0] = S_ISLNK(mode) ? 'L' : 'd';
    for (unsigned bit = 0; bit < 9; bit++)
        if (!(mode & (S_IRUSR >> bit)))
            text[1 + bit] = '-';
    return text;
}

static const char *name_type(mode_t mode)
{
    if (S_ISLNK(mode))
        return "FILE_TYPE_SYMLINK";
    return S_ISDIR(mode) ? "FILE_TYPE_DIRECTORY" : "FILE_TYPE_FILE";
}

/* An id with no name is shown as its number. */
static void find_names(const struct stat *status, struct entry_names *names)
{
    if ((!names->owner[0] || names->uid != status->st_uid) &&
        !account_name_owner(status->st_uid, names->owner))
        snprintf(names->owner, sizeof names->owner, "%u", status->st_uid);
    if ((!names->group[0] || names->gid != status->st_gid) &&
        !account_name_group(status->st_gid, names->group))
        snprintf(names->group, sizeof names->group, "%u", status->st_gid);
    names->uid = status->st_uid;
    names->gid = status->st_gid;
}

const char *file_time_format(struct timespec time, char text[TIMESTAMP_BYTES])
{
    const double last_of_year_9999 = 253402300799;
    double seconds = (double)time.tv_sec + (double)time.tv_nsec / 1e9;
    return format_timestamp(MIN(MAX(seconds, 0), last_of_year_9999), text);
}

json_t *file_entry_describe(struct file_entry entry, struct entry_names *names)
{
    char permissions[PERMISSIONS_BYTES], time[TIMESTAMP_BYTES];
    const char *path = entry.path;
    const struct stat *status = entry.status;
    struct stat followed = *status;
    AUTO_LOOKUP struct lookup target = LOOKUP_EMPTY;
    bool is_link = S_ISLNK(status->st_mode);
    bool has_target = is_link && lookup_status(path, LOOKUP_FOLLOW, &target, &followed) == 0;
    const struct short_path content = has_target ? lookup_short_path(target.folder_fd, target.name)
                                                 : lookup_short_path(entry.folder_fd, entry.name);
    find_names(status, names);

    /* clang-format off */
    return json_pack(
        "{so so ss so si ss ss ss ss sb so* so*}",
        "name", json_from_text(path[1] ? strrchr(path, '/') + 1 : path),
        "path", json_from_text(path),
        "type", name_type(followed.st_mode),
        "size", json_sprintf("%jd", (intmax_t)status->st_size),
        "mode", (int)(followed.st_mode & ACCESSPERMS),
        "permissions", format_permissions(status->st_mode, permissions),
        "owner", names->owner,
        "group", names->group,
        "modifiedTime", file_time_format(status->st_mtim, time),
        "isSymlink", is_link,
        "symlinkTarget", has_target ? json_from_text(target.path) : NULL,
        "metadata", file_metadata_read(content.text, &followed));
    /* clang-format on */
}

json_t *file_entry_find(const char *path)
{
    struct stat status;
    AUTO_LOOKUP struct lookup found = LOOKUP_EMPTY;
    if (lookup_status(path, 0, &found, &status) < 0)
        return NULL;
    json_t *entry =
        file_entry_describe((struct file_entry){ path, found.folder_fd, found.name, &status },
                            &(struct entry_names){ 0 });
    errno = ENOMEM;
    return entry;
}

/* Any write changes the ctime, and no program can set that back. */
uint64_t file_fingerprint(const struct stat *status)
{
    const uint64_t parts[] = { status->st_dev, status->st_ino, (uint64_t)status->st_size,
                               (uint64_t)status->st_ctim.tv_sec,
                               (uint64_t)status->st_ctim.tv_nsec };
    uint64_t hash = 0;
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
        hash = (hash ^ parts[i]) * 0x9E3779B97F4A7C15U;
        hash ^= hash >> 32;
    }
    return hash;
}
