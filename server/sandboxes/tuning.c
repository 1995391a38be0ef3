#include "server/sandboxes/tuning.h"

#define PREFIX "hutch."
#define RECOVERY PREFIX "recovery"
#define CELL_TIMEOUT PREFIX "cell_timeout"

int tuning_read(const json_t *metadata, const struct sandbox_limits *limits, json_t **out,
                struct error *err)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)metadata, key, value)
        if (skip_prefix(key, PREFIX) && !streq(key, RECOVERY) && !streq(key, CELL_TIMEOUT))
            return error_set(err, EINVAL,
                             "metadata: there is no option %.100s; Hutch has " RECOVERY
                             " and " CELL_TIMEOUT,
                             key);

    const char *recovery = json_string_value(json_object_get(metadata, RECOVERY));
    if (recovery && !streq(recovery, "on") && !streq(recovery, "off"))
        return error_set(err, EINVAL, "metadata: " RECOVERY " must be on or off");

    const char *timeout = json_string_value(json_object_get(metadata, CELL_TIMEOUT));
    char *end = NULL;
    double seconds = timeout ? strtod(timeout, &end) : 0;
    if (timeout && (*end || !(seconds > 0 && seconds <= limits->max_cell_seconds)))
        return error_set(err, EINVAL,
                         "metadata: " CELL_TIMEOUT
                         " must be a number of seconds above 0 and up to %u",
                         limits->max_cell_seconds);

    *out = json_pack("{sb sf}", "recovery", !recovery || streq(recovery, "on"), "cellTimeout",
                     seconds);
    return *out ? 0 : error_set(err, ENOMEM, "no memory for the sandbox's options");
}
