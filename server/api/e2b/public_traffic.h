/*
 * Whether a create really asks for public ports.
 *
 * Before 2.60, the Python SDK adds "allowPublicTraffic": true to every `network` that does not say
 * otherwise. Taken at its word, a create that only denies some hosts would open its ports to
 * strangers. It sends no `network` unless the caller gave a field, so a lone true is the caller's.
 */
#pragma once

#include "server/http/request.h"

/* Removes a true that may be the SDK's own, so that the server's default applies. */
void public_traffic_drop_unmeant(const struct request *request, json_t *network);
