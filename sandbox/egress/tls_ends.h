/*
 * The two ends of a connection that egress opens up: a server towards the sandbox, and a verifying
 * client towards the host that was named. Nothing is set up until a sandbox needs it.
 */
#pragma once

#include "sandbox/egress/authority.h"

#include <openssl/ssl.h>

struct tls_ends {
    struct buffer unparsed; /* the authorities in PEM */
    SSL_CTX *inner, *outer;
    EVP_PKEY *key; /* of every certificate that sandboxes are shown */
};

/* Before the jail: reads the host's authorities, and adds the operator's, which are PEM. */
int tls_ends_init(struct tls_ends *ends, const char *more_authorities, struct error *err);
/* Does a little of the set-up. Returns 1 once the functions below can be used, and 0 until then. */
int tls_ends_prepare(struct tls_ends *ends, struct error *err);

/* These borrow the socket, and give NULL on failure. */
SSL *tls_ends_new_inner(const struct tls_ends *ends, int fd, const struct authority *authority,
                        const char *name);
SSL *tls_ends_new_outer(const struct tls_ends *ends, int fd, const char *name);
/* Why a handshake has just failed. */
const char *tls_ends_explain(const SSL *end);
