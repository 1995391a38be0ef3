#include "server/sandboxes/volume_mounts.h"

#include "common/json.h"
#include "sandbox/files/paths.h"

int volume_mounts_check_offered(const struct volumes *volumes,
                                const struct registry_options *options, struct error *err)
{
    if (!volumes->disks)
        return error_set(err, ENOSYS,
                         "Hutch does not offer volumes in the reduced mode, which has no disks");
    if (*options->node)
        return error_set(err, ENOSYS,
                         "Hutch does not offer volumes in a cluster (--node), whose machines "
                         "share no disk");
    return 0;
}

static json_t *make_mount(const struct volume *volume, const char *path)
{
    return json_pack("{ss ss ss}", "id", volume->id, "name", volume->name, "path", path);
}

json_t *volume_mounts_of_one(const struct volume *volume, const char *path)
{
    return json_pack("[o]", make_mount(volume, path));
}

static const char *text_of(const json_t *mounts, size_t index, const char *field)
{
    return json_plain_text(json_get(json_array_get(mounts, index), field));
}

int volume_mounts_read(const struct volumes *volumes, const char *owner, const json_t *given,
                       json_t **out, struct error *err)
{
    if (!json_is_array(given) || json_array_size(given) > VOLUME_MOUNTS_MAX)
        return error_set(err, EINVAL, "volumeMounts must be an array of at most %d mounts",
                         VOLUME_MOUNTS_MAX);
    AUTO_JSON json_t *mounts = json_array();
    for (size_t i = 0; i < json_array_size(given); i++) {
        const char *name = text_of(given, i, "name"), *path = text_of(given, i, "path");
        if (!name || !path || json_object_size(json_array_get(given, i)) != 2)
            return error_set(err, EINVAL,
                             "each of volumeMounts must have a name and a path, and nothing else");
        struct volume *volume = volume_find_name(volumes, owner, name);
        if (!volume)
            return error_set(err, EINVAL, "volumeMounts: there is no volume named '%.200s'", name);
        /* Each new sandbox could otherwise write until its volumes were next measured. */
        if (volume_check_quota(volume, 0, err) < 0)
            return error_wrap(err, "volumeMounts");
        if (json_array_append_new(mounts, make_mount(volume, path)) < 0)
            return error_set(err, ENOMEM, "no memory for the mounts");
    }
    *out = take_pointer(&mounts);
    return 0;
}

static int check_path(const struct volume_plan *plan, const struct share_list *shares,
                      const char *path, struct error *err)
{
    static const struct share_list none;
    char plain[PATH_MAX];
    if (path_absolute(path, strlen(path), plain, err) < 0 || !streq(plain, path))
        return error_set(err, EINVAL,
                         "the path '%.300s' must be absolute, with no '.', '..' or extra '/'",
                         path);
    for (size_t i = 0; i < plan->count; i++)
        if (paths_overlap(path, plan->mounts[i].path))
            return error_set(err, EINVAL, "%.300s overlaps the volume at %s", path,
                             plan->mounts[i].path);
    return share_list_check_path(shares ?: &none, path, err);
}

int volume_mounts_plan(const struct volumes *volumes, const json_t *mounts,
                       const struct share_list *shares, struct volume_plan *out, struct error *err)
{
    if (json_array_size(mounts) > VOLUME_MOUNTS_MAX)
        return error_set(err, EIO, "the sandbox's record is damaged");
    for (out->count = 0; out->count < json_array_size(mounts); out->count++) {
        const char *path = text_of(mounts, out->count, "path") ?: "";
        const struct volume *volume = volume_mounts_get(volumes, mounts, out->count);
        if (!volume)
            return error_set(err, EINVAL, "the volume for %.300s no longer exists", path);
        if (check_path(out, shares, path, err) < 0)
            return error_wrap(err, "volumeMounts");
        struct volume_mount *mount = &out->mounts[out->count];
        mount->disk_id = volume->disk_id;
        snprintf(mount->path, sizeof mount->path, "%s", path);
    }
    return 0;
}

struct volume *volume_mounts_get(const struct volumes *volumes, const json_t *mounts, size_t index)
{
    return volume_find(volumes, text_of(mounts, index, "id") ?: "");
}

bool volume_mounts_include(const json_t *mounts, const struct volume *volume)
{
    for (size_t i = 0; i < json_array_size(mounts); i++)
        if (streq(text_of(mounts, i, "id") ?: "", volume->id))
            return true;
    return false;
}

json_t *volume_mounts_describe(const json_t *mounts)
{
    AUTO_JSON json_t *described = json_array();
    for (size_t i = 0; i < json_array_size(mounts); i++)
        if (json_array_append_new(described,
                                  json_pack("{ss ss}", "name", text_of(mounts, i, "name") ?: "",
                                            "path", text_of(mounts, i, "path") ?: "")) < 0)
            return NULL;
    return take_pointer(&described);
}
