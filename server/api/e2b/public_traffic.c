#include "server/api/e2b/public_traffic.h"

#include "common/json.h"

#define FIELD "allowPublicTraffic"
#define FIRST_FAITHFUL_RELEASE "2.60"

/* A caller may replace User-Agent, and nginx drops names with an underscore. */
static bool is_older_python_sdk(const struct request *request)
{
    const char *in_agent =
        skip_prefix(request_header(request, "User-Agent") ?: "", "e2b-python-sdk/");
    if (!in_agent && !streq(request_header(request, "lang") ?: "", "python"))
        return false;
    const char *release = request_header(request, "package_version") ?: in_agent;
    return !release || strverscmp(release, FIRST_FAITHFUL_RELEASE) < 0;
}

void public_traffic_drop_unmeant(const struct request *request, json_t *network)
{
    if (json_object_size(network) > 1 && json_is_true(json_get(network, FIELD)) &&
        is_older_python_sdk(request))
        json_object_del(network, FIELD);
}
