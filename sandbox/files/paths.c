#include "sandbox/files/paths.h"

#include "sandbox/files/layout.h"

#include <fcntl.h>

bool path_is_within(const char *path, const char *folder)
{
    const char *rest = skip_prefix(path, folder);
    return rest && (!*rest || *rest == '/' || streq(folder, "/"));
}

bool paths_overlap(const char *a, const char *b)
{
    return path_is_within(a, b) || path_is_within(b, a);
}

/* out holds an absolute path of that length, with no NUL yet. The root has the length 0. */
static int append_names(const char *path, const char *end, char out[PATH_MAX], size_t *out_length,
                        struct error *err)
{
    size_t length = *out_length;
    while (path < end) {
        const char *slash = memchr(path, '/', (size_t)(end - path));
        size_t name_size = (size_t)((slash ? slash : end) - path);
        if (name_size == 2 && memcmp(path, "..", 2) == 0) {
            const char *parent = memrchr(out, '/', length);
            length = parent ? (size_t)(parent - out) : 0;
        } else if (name_size > 1 || (name_size == 1 && *path != '.')) {
            if (length + 1 + name_size >= PATH_MAX)
                return error_set(err, ENAMETOOLONG, "the path is over %d bytes", PATH_MAX - 1);
            out[length++] = '/';
            memcpy(out + length, path, name_size);
            length += name_size;
        }
        path = slash ? slash + 1 : end;
    }
    *out_length = length;
    return 0;
}

int path_absolute_from(const char *home, const char *path, size_t size, char out[PATH_MAX],
                       struct error *err)
{
    const char *end = path + size;
    if (memchr(path, '\0', size))
        return error_set(err, EINVAL, "the path holds a NUL");
    bool is_absolute = size > 0 && *path == '/';
    if (size > 0 && *path == '~' && ++path < end && *path != '/')
        return error_set(err, EINVAL, "only the user's own home can be named with '~'");

    size_t length = 0;
    if ((!is_absolute && append_names(home, home + strlen(home), out, &length, err) < 0) ||
        append_names(path, end, out, &length, err) < 0)
        return error_result(err);
    if (length == 0)
        out[length++] = '/';
    out[length] = '\0';
    return 0;
}

int path_absolute(const char *path, size_t size, char out[PATH_MAX], struct error *err)
{
    return path_absolute_from(SANDBOX_HOME, path, size, out, err);
}

int path_check_regular(const char *path, const struct stat *status, struct error *err)
{
    if (S_ISDIR(status->st_mode))
        return error_set(err, EISDIR, "%.500s is a directory", path);
    if (!S_ISREG(status->st_mode))
        return error_set(err, EINVAL, "%.500s is not a regular file", path);
    return 0;
}

int path_find_file(const char *path, struct lookup *out, struct stat *status, struct error *err)
{
    /* Before it is opened as well as after: opening a FIFO would wake whoever waits at its end. */
    if (lookup_status(path, LOOKUP_FOLLOW, out, status) < 0)
        return error_errno(err, "read %s", path);
    if (path_check_regular(path, status, err) < 0)
        return error_result(err);
    AUTO_CLOSE int fd = openat(out->folder_fd, out->name,
                               O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, status) < 0)
        return error_errno(err, "read %s", path);
    return path_check_regular(path, status, err) < 0 ? error_result(err) : take_fd(&fd);
}

int path_open_file(const char *path, struct stat *status, struct error *err)
{
    AUTO_LOOKUP struct lookup found = LOOKUP_EMPTY;
    return path_find_file(path, &found, status, err);
}

int path_resolve_folder(const char *path, char resolved[PATH_MAX], struct error *err)
{
    struct stat status;
    AUTO_LOOKUP struct lookup found = LOOKUP_EMPTY;
    if (lookup_status(path, LOOKUP_FOLLOW, &found, &status) < 0)
        return error_errno(err, "open the folder %s", path);
    if (!S_ISDIR(status.st_mode))
        return error_set(err, ENOTDIR, "%.500s is not a directory", path);
    if (path_is_within(found.path, "/proc"))
        return error_set(err, EACCES, "%.500s is in /proc, which only code can list", path);
    memcpy(resolved, found.path, PATH_MAX);
    return 0;
}

void path_close_tree(FTS **tree)
{
    if (*tree)
        fts_close(*tree);
}

/* Puts the cause in the place of Linux's own words. */
static int reword(struct error *err, int code, const char *cause)
{
    const struct error step = *err;
    const char *reason = strstr(step.message, strerror(step.code));
    return error_set(err, code, "%.*s%s", reason ? (int)(reason - step.message) : 0, step.message,
                     cause);
}

int path_explain_refusal(struct error *err)
{
    if (err->code == EXDEV)
        return reword(err, EINVAL,
                      "a rename cannot cross a mount, such as a volume. Run mv, which copies");
    if (err->code == EBUSY)
        return reword(err, EINVAL, "a mount cannot be moved, replaced or removed");
    if (err->code != EOVERFLOW)
        return error_result(err);
    return reword(
        err, EACCES,
        geteuid() == SANDBOX_UID || geteuid() == 0
            ? "it has another owner or group than the shared folder, so it cannot be changed"
            : "only \"" SANDBOX_USER "\" and root can create files in a shared folder");
}
