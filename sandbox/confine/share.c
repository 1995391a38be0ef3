#include "sandbox/confine/share.h"

#include "sandbox/files/paths.h"

#include <stdio.h>

/* A share may neither cover one of these nor lie inside it. */
static const char *const system_folders[] = {
    "/bin",  "/dev",     "/etc",  "/lib", "/lib32", "/lib64",         "/opt/hutch",
    "/proc", "/run/shm", "/sbin", "/sys", "/usr",   SANDBOX_VENV_DIR, VIEW_PRIVATE_DIR,
};

/* What Linux keeps there is the host itself rather than files. */
static const char *const unshareable_folders[] = { "/proc", "/sys" };

int share_list_check_path(const struct share_list *list, const char *path, struct error *err)
{
    if (strlen(path) >= SHARE_PATH_BYTES)
        return error_set(err, EINVAL, "the path in the sandbox is over %d bytes",
                         SHARE_PATH_BYTES - 1);
    for (size_t i = 0; i < ARRAY_SIZE(system_folders); i++)
        if (paths_overlap(path, system_folders[i]))
            return error_set(err, EINVAL, "%s overlaps the sandbox's %s", path, system_folders[i]);
    if (path_is_within(SANDBOX_HOME, path) && !streq(path, SANDBOX_HOME))
        return error_set(err, EINVAL, "%s would hide " SANDBOX_HOME, path);
    /* The inner mount point would lie in a host folder, where code may have left a link. */
    for (size_t i = 0; i < list->count; i++)
        if (paths_overlap(path, list->items[i].guest_path))
            return error_set(err, EINVAL, "%s overlaps the mount at %s", path,
                             list->items[i].guest_path);
    return 0;
}

static int resolve_host_path(const char *path, char out[PATH_MAX], struct error *err)
{
    struct stat status;
    if (!realpath(path, out) || stat(out, &status) < 0)
        return error_errno(err, "%s", path);
    if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
        return error_set(err, EINVAL, "%s is neither a folder nor a regular file", path);
    for (size_t i = 0; i < ARRAY_SIZE(unshareable_folders); i++)
        if (paths_overlap(out, unshareable_folders[i]))
            return error_set(err, EINVAL, "%s would show the host's %s", path,
                             unshareable_folders[i]);
    return 0;
}

static int append(struct share_list *list, const struct share *model, struct error *err)
{
    if (list->count == SHARES_MAX)
        return error_set(err, EINVAL, "there can be at most %d mounts", SHARES_MAX);
    struct share *share = &list->items[list->count++];
    *share = (struct share){ strdup(model->typed_path), strdup(model->host_path),
                             strdup(model->guest_path), model->writable };
    return share->typed_path && share->host_path && share->guest_path
               ? 0
               : error_errno(err, "copy the value");
}

int share_list_add(struct share_list *list, const char *text, struct error *err)
{
    AUTO_FREE char *host = strdup(text);
    if (!host)
        return error_errno(err, "copy the value");

    /* From the right, so that the host's path may hold colons. */
    char *colon = strrchr(host, ':');
    bool writable = colon && streq(colon, ":rw");
    if (writable || (colon && streq(colon, ":ro"))) {
        *colon = '\0';
        colon = strrchr(host, ':');
    }
    if (!colon || colon == host || colon[1] != '/')
        return error_set(err, EINVAL,
                         "expected HOST:GUEST or HOST:GUEST:rw, with GUEST absolute, not '%s'",
                         text);
    *colon = '\0';

    char host_path[PATH_MAX], guest_path[PATH_MAX];
    if (path_absolute(colon + 1, strlen(colon + 1), guest_path, err) < 0 ||
        share_list_check_path(list, guest_path, err) < 0 ||
        resolve_host_path(host, host_path, err) < 0)
        return error_result(err);
    return append(list, &(struct share){ host, host_path, guest_path, writable }, err);
}

int share_list_extend(struct share_list *list, const struct share_list *others, struct error *err)
{
    for (const struct share *share = others->items; share < others->items + others->count; share++)
        if (share_list_check_path(list, share->guest_path, err) < 0 || append(list, share, err) < 0)
            return error_result(err);
    return 0;
}

void share_list_done(struct share_list *list)
{
    for (; list->count > 0; list->count--) {
        free(list->items[list->count - 1].typed_path);
        free(list->items[list->count - 1].host_path);
        free(list->items[list->count - 1].guest_path);
    }
}

void shares_describe(const struct share_list *list, struct sandbox_spec *spec)
{
    spec->share_count = (uint32_t)list->count;
    for (size_t i = 0; i < list->count; i++) {
        snprintf(spec->share_paths[i], SHARE_PATH_BYTES, "%s", list->items[i].guest_path);
        spec->has_writable_share |= list->items[i].writable;
    }
}
