/* The server's certificate and key, checked with GnuTLS because libmicrohttpd will use that. */
#pragma once

#include "server/base/small_file.h"

#define TLS_PRIORITIES "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2:-RSA:%SERVER_PRECEDENCE"

/* Both are PEM. */
struct tls {
    struct small_file certificate, key;
};

/* Call tls_done after a failure too. */
int tls_load(struct tls *tls, const char *certificate_path, const char *key_path,
             struct error *err);
/* Whether the certificate is for that name or address. */
bool tls_is_for(const struct tls *tls, const char *host);
/* Accepts a zeroed one. */
void tls_done(struct tls *tls);
