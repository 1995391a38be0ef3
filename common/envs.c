#include "common/envs.h"

#include "common/json.h"

int envs_check(const json_t *envs, const char *field, struct error *err)
{
    if (!json_is_object(envs))
        return error_set(err, EINVAL, "%s must be an object of strings", field);

    size_t total_bytes = 0;
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)envs, name, value) {
        if (!*name || strchr(name, '='))
            return error_set(err, EINVAL, "%s has a name that is empty or holds '='", field);
        if (!json_plain_text(value))
            return error_set(err, EINVAL, "%s.%.200s must be a string without NUL", field, name);
        size_t entry_bytes = strlen(name) + 1 + json_string_length(value);
        if (entry_bytes > ENV_ENTRY_MAX_BYTES)
            return error_set(err, EINVAL, "%s.%.200s is over the limit of 128 KiB", field, name);
        total_bytes += entry_bytes + 1 + sizeof(char *);
    }
    if (total_bytes > ENVS_MAX_BYTES)
        return error_set(err, EINVAL, "%s is over the limit of %zu KiB in all", field,
                         ENVS_MAX_BYTES / KIB);
    return 0;
}
