#include "server/native/routes.h"

const struct route native_routes[] = {
    { "GET", "/hutch/v1/sandboxes/{id}/policy", .handler = native_get_policy },
    { 0 },
};
