#include "server/base/tally.h"

#include "server/base/log.h"

/* clang-format off */
const struct event_kind refusal_kinds[REFUSAL_COUNT] = {
    [REFUSAL_CREDENTIALS]   = { "reason", "credentials",   "refused: a missing or wrong credential" },
    [REFUSAL_ORIGIN]        = { "reason", "origin",        "refused: a foreign Host or Origin (--allow-host)" },
    [REFUSAL_CONNECTIONS]   = { "reason", "connections",   "refused: too many requests at once" },
    [REFUSAL_DRAINING]      = { "reason", "draining",      "refused: the server is draining" },
    [REFUSAL_MAX_SANDBOXES] = { "reason", "max_sandboxes", "refused: every sandbox slot is in use (--max-sandboxes)" },
    [REFUSAL_HOST_MEMORY]   = { "reason", "host_memory",   "refused: the host is short of memory (--min-free-mb)" },
    [REFUSAL_HOST_DISK]     = { "reason", "host_disk",     "refused: the host's disk is short" },
    [REFUSAL_KEY_QUOTA]     = { "reason", "key_quota",     "refused: the key is at its quota of sandboxes" },
    [REFUSAL_KEY_SHARE]     = { "reason", "key_share",     "refused: the key is at its share of the sandboxes or the memory" },
    [REFUSAL_STORE_FULL]    = { "reason", "store_full",    "refused: no room for a save (--store-mb, --key-store-mb, or the disk)" },
    [REFUSAL_SANDBOX_BUSY]  = { "reason", "sandbox_busy",  "refused: the sandbox has too much under way" },
};

const struct event_kind incident_kinds[INCIDENT_COUNT] = {
    [INCIDENT_RESTORED]     = { "outcome", "restored",  "sandbox recovered: an interpreter died, and its variables were restored" },
    [INCIDENT_RESTARTED]    = { "outcome", "restarted", "sandbox recovered: an interpreter died, and starts afresh" },
    [INCIDENT_MEMORY_LIMIT] = { "limit",   "memory",    "sandbox hit a limit: a process was killed (--memory-mb)" },
    [INCIDENT_TIME_LIMIT]   = { "limit",   "cell_time", "sandbox hit a limit: a cell ran out of time" },
    [INCIDENT_OUTPUT_LIMIT] = { "limit",   "output",    "sandbox hit a limit: a cell's output was cut (--max-output-mb)" },
    [INCIDENT_DISK_LIMIT]   = { "limit",   "disk",      "sandbox hit a limit: its disk is full (--disk-mb, --max-inodes)" },
    [INCIDENT_SERVER_MEMORY] = { "limit",  "server_memory", "sandbox hit a limit: the server is short of memory" },
    [INCIDENT_SERVER_DISK]  = { "limit",   "server_disk", "sandbox hit a limit: the host's disk is short" },
};
/* clang-format on */

struct tally tally;

void tally_request(const char *method, const char *pattern, unsigned status, double seconds)
{
    struct route_tally *route = tally.routes, *end = route + tally.route_count;
    while (route < end && !(streq(route->pattern, pattern) && streq(route->method, method)))
        route++;
    if (route == tally.routes + TALLY_ROUTES_MAX)
        return;
    if (route == end)
        tally.routes[tally.route_count++] =
            (struct route_tally){ .method = method, .pattern = pattern };
    route->replies[MIN(status / 100, TALLY_STATUS_CLASSES - 1)]++;
    histogram_add(&route->duration, seconds);
}

void tally_refusal(enum refusal refusal)
{
    static struct log_throttle throttles[REFUSAL_COUNT];
    const struct event_kind *kind = &refusal_kinds[refusal];
    tally.refusals[refusal]++;
    log_throttled(&throttles[refusal], LOG_LEVEL_INFO,
                  LOG_FIELDS(LOG_TEXT(kind->label_name, kind->label)), kind->message);
}

void tally_incident(enum incident incident, const char *sandbox_id, const char *last_request_id)
{
    static struct log_throttle throttles[INCIDENT_COUNT];
    const struct event_kind *kind = &incident_kinds[incident];
    tally.incidents[incident]++;
    log_throttled(&throttles[incident], LOG_LEVEL_INFO,
                  LOG_FIELDS(LOG_TEXT("sandbox", sandbox_id),
                             LOG_TEXT(kind->label_name, kind->label),
                             LOG_TEXT("last_request", last_request_id)),
                  kind->message);
}
