#include "sandbox/init/files/volume_entry.h"

#include "common/json.h"
#include "sandbox/files/proc.h"

#include <fcntl.h>
#include <limits.h>

int volume_attributes_read(const json_t *request, struct volume_attributes *out, struct error *err)
{
    *out = VOLUME_ATTRIBUTES_UNCHANGED;
    if (json_get_unsigned(request, "uid", &out->uid, err) < 0 ||
        json_get_unsigned(request, "gid", &out->gid, err) < 0)
        return error_result(err);
    return json_get_unsigned(request, "mode", &out->mode, err);
}

/* The owner comes first, since a new one takes away set-id bits. */
int volume_attributes_apply(const struct volume_attributes *attributes, int fd)
{
    if ((attributes->uid != UINT32_MAX || attributes->gid != UINT32_MAX) &&
        fchownat(fd, "", attributes->uid, attributes->gid, AT_EMPTY_PATH) < 0)
        return -1;
    return attributes->mode == UINT32_MAX ? 0 : chmod(fd_path(fd).text, attributes->mode);
}

static const char *name_type(mode_t mode)
{
    if (S_ISLNK(mode))
        return "symlink";
    if (S_ISDIR(mode))
        return "directory";
    return S_ISREG(mode) ? "file" : "unknown";
}

json_t *volume_entry_describe(struct file_entry entry)
{
    const struct stat *status = entry.status;
    char target[PATH_MAX], times[3][TIMESTAMP_BYTES];
    ssize_t size = S_ISLNK(status->st_mode)
                       ? readlinkat(entry.folder_fd, entry.name, target, sizeof target)
                       : 0;
    /* clang-format off */
    return json_pack("{so so ss sI si sI sI ss ss ss so*}",
        "name", json_from_text(entry.path[1] ? strrchr(entry.path, '/') + 1 : entry.path),
        "path", json_from_text(entry.path),
        "type", name_type(status->st_mode),
        "size", (json_int_t)status->st_size,
        "mode", (int)(status->st_mode & ALLPERMS),
        "uid", (json_int_t)status->st_uid,
        "gid", (json_int_t)status->st_gid,
        "atime", file_time_format(status->st_atim, times[0]),
        "mtime", file_time_format(status->st_mtim, times[1]),
        "ctime", file_time_format(status->st_ctim, times[2]),
        "target", size > 0 ? json_from_bytes(target, (size_t)size) : NULL);
    /* clang-format on */
}
