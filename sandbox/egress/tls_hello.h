/* Finds the server name in a TLS ClientHello (RFC 8446, 6066), which may span several records. */
#pragma once

#include "sandbox/egress/rule.h"

#define TLS_HANDSHAKE_RECORD 0x16
#define TLS_HELLO_MAX_BYTES (32 * KIB)

/* Returns 1 with the name, 0 if more bytes are needed, or -1 if it is malformed or has not exactly
 * one. */
int tls_hello_find_name(const uint8_t *data, size_t size, char name[HOST_NAME_BYTES]);
