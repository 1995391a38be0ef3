/*
 * A certificate authority that one sandbox trusts. Its key and its name follow from a seed, so
 * hutchd and every egress arrive at the same one, and no key is stored.
 */
#pragma once

#include "common/buffer.h"
#include "common/error.h"

#include <openssl/x509.h>

struct authority {
    EVP_PKEY *key;
    X509 *certificate;
};

#define AUTO_AUTHORITY AUTO(authority_done)

/* The seed is secret, random text. Call authority_done after a failure too. */
int authority_init(struct authority *authority, const char *seed, struct error *err);
void authority_done(struct authority *authority);

/* Appends its certificate, which holds nothing secret. */
int authority_write_pem(const struct authority *authority, struct buffer *out, struct error *err);
/* A certificate for a server of that name and key, for the caller to free. NULL on failure. */
X509 *authority_issue(const struct authority *authority, const char *name, EVP_PKEY *key);
