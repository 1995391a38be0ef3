/*
 * Signed file URLs. One need name no sandbox, and is then tried against the token of each.
 * Whoever holds one may use it, and that includes a web page of any origin.
 */
#pragma once

#include "server/api/router/router.h"

/* For a URL with no username. The caller frees it; NULL if out of memory. */
char *signature_make(const struct sandbox_record *record, const char *path, bool is_upload,
                     time_t expires_at);

/* For a URL that the client will come back to. One that lies spoils only its own URL. */
const char *signature_url_scheme(const struct request *request);

authorize_fn signature_authorize;
/* Answers a browser that asks whether a page may send the request. */
handler_fn signature_preflight;
