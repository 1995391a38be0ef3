/* The names under --domain: api.DOMAIN for the API, and PORT-ID.DOMAIN for a port of a sandbox. */
#pragma once

#include "server/config/origin.h"

/* Under .invalid, so that whatever an SDK derives from it can never reach a real host. */
#define NO_DOMAIN "hutch.invalid"
#define DOMAIN_API_PREFIX "api."
#define DOMAIN_LABEL_BYTES 64
/* Leaves room for any first label. */
#define DOMAIN_NAME_BYTES (HOST_NAME_BYTES - DOMAIN_LABEL_BYTES)

struct domain {
    char name[DOMAIN_NAME_BYTES]; /* in lower case; empty without --domain */
    uint16_t port;                /* that clients dial; 0 until it is known */
    char authority[DOMAIN_NAME_BYTES + sizeof ":65535"];
};

/* Takes NAME or NAME:PORT. */
int domain_set(struct domain *domain, const char *text, struct error *err);
/* Supplies the port, unless one was given. */
void domain_follow_listener(struct domain *domain, uint16_t port);
/* What the SDKs call the domain, which includes any port but 443. */
const char *domain_for_clients(const struct domain *domain);

/* Whether a Host header, which may be NULL, names a sandbox's port. The id need not exist. */
bool domain_read_host(const struct domain *domain, const char *host, uint16_t *port,
                      char id[DOMAIN_LABEL_BYTES]);
