/*
 * Whom a request is for: the server, or a port of a sandbox. A sandbox's host name says that, and
 * otherwise the SDKs' E2b-Sandbox-* headers do. The name comes first, so no header can bring one
 * sandbox's pages, or the API, onto another's origin.
 */
#pragma once

#include "server/config/domain.h"
#include "server/http/request.h"

/* One listener serves them all. */
enum service {
    SERVICE_CONTROL,     /* needs an API key */
    SERVICE_ENVD,        /* needs the sandbox's access token */
    SERVICE_INTERPRETER, /* needs its traffic token */
    SERVICE_PORT,        /* its own servers: the same, unless they are public */
};

struct destination {
    enum service service;
    uint16_t port;
    char id[DOMAIN_LABEL_BYTES]; /* of a sandbox, cut short if it is too long to be one */
    bool is_named;               /* by Host */
    bool is_signed; /* a signed URL, which is a control route even under a sandbox's name */
};

int destination_find(const struct request *request, const struct domain *domain,
                     struct destination *out, struct error *err);
