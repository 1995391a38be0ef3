/*
 * A TLS client for a sandbox's server, over bytes that the caller carries. It verifies no
 * certificate: the bytes never leave the machine, and nothing relies on who answers.
 */
#pragma once

#include "common/buffer.h"
#include "common/channel.h"

struct inner_tls;

/* Sends its hello, and all later records, as DATA. The channel must outlive it. */
int inner_tls_new(struct channel *channel, struct inner_tls **out, struct error *err);
void inner_tls_free(struct inner_tls *tls);

bool inner_tls_is_open(const struct inner_tls *tls);
/* Takes what the server sent, and appends any text in it. Fails with EBADMSG. */
int inner_tls_receive(struct inner_tls *tls, const char *data, size_t size, struct buffer *text,
                      struct error *err);
/* The server has said that it will send no more. */
bool inner_tls_has_ended(const struct inner_tls *tls);
/* Only once it is open. A failure shows as the channel's. */
void inner_tls_send(struct inner_tls *tls, const char *data, size_t size);
