#include "server/api/router/destination.h"

#include "common/text.h"
#include "server/config/port_settings.h"

#include <stdio.h>

static enum service service_on(uint16_t port)
{
    if (port == ENVD_PORT)
        return SERVICE_ENVD;
    return port == INTERPRETER_PORT ? SERVICE_INTERPRETER : SERVICE_PORT;
}

int destination_find(const struct request *request, const struct domain *domain,
                     struct destination *out, struct error *err)
{
    struct destination found = { .service = SERVICE_CONTROL };
    const char *id = request_header(request, "E2b-Sandbox-Id");
    const char *port = request_header(request, "E2b-Sandbox-Port");
    found.is_named =
        domain_read_host(domain, request_header(request, "Host"), &found.port, found.id);
    if (!found.is_named && id) {
        uint64_t number = ENVD_PORT;
        if (port && (!parse_unsigned(port, UINT16_MAX, &number) || number == 0))
            return error_set(err, EINVAL, "E2b-Sandbox-Port must be a number from 1 to 65535");
        found.port = (uint16_t)number;
        snprintf(found.id, sizeof found.id, "%s", id);
    }
    found.is_signed = !id && (!found.is_named || found.port == ENVD_PORT) &&
                      streq(request_path(request), "/files") && request_query(request, "signature");
    if (found.port && !found.is_signed)
        found.service = service_on(found.port);
    *out = found;
    return 0;
}
