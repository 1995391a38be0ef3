#include "server/sandboxes/tuning.h"

#include "common/spelling.h"

#define PREFIX "hutch."
#define RECOVERY PREFIX "recovery"
#define CELL_TIMEOUT PREFIX "cell_timeout"
#define DETACH PREFIX "detach"
#define HISTORY PREFIX "history"

static int read_switch(const json_t *metadata, const char *name, bool *out, struct error *err)
{
    static const char *const switches[] = { "on", "off", NULL };
    const char *given = json_string_value(json_object_get(metadata, name));
    if (given && spelling_choose(given, switches, err) < 0)
        return error_wrap(err, "metadata: %s", name);
    if (given)
        *out = streq(given, "on");
    return 0;
}

int tuning_read(const json_t *metadata, const struct sandbox_limits *limits, json_t **out,
                struct error *err)
{
    static const char *const names[] = { RECOVERY, CELL_TIMEOUT, DETACH, HISTORY, NULL };
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)metadata, key, value)
        if (skip_prefix(key, PREFIX) && spelling_choose(key, names, err) < 0)
            return error_wrap(err, "metadata");

    bool recovery = true, detach = false, history = true;
    if (read_switch(metadata, RECOVERY, &recovery, err) < 0 ||
        read_switch(metadata, DETACH, &detach, err) < 0 ||
        read_switch(metadata, HISTORY, &history, err) < 0)
        return error_result(err);

    const char *timeout = json_string_value(json_object_get(metadata, CELL_TIMEOUT));
    char *end = NULL;
    double seconds = timeout ? strtod(timeout, &end) : 0;
    if (timeout && (*end || !(seconds > 0 && seconds <= limits->max_cell_seconds)))
        return error_set(err, EINVAL,
                         "metadata: " CELL_TIMEOUT
                         " must be a number of seconds above 0 and up to %u",
                         limits->max_cell_seconds);

    *out = json_pack("{sb sf sb sb}", "recovery", recovery, "cellTimeout", seconds, "detach",
                     detach, "history", history);
    return *out ? 0 : error_set(err, ENOMEM, "no memory for the sandbox's options");
}
