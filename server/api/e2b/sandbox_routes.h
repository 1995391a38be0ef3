/* What the official E2B SDKs ask of one sandbox: files, commands and cells. */
#pragma once

#include "common/protocol.h"
#include "server/api/e2b/relay.h"

extern const struct route e2b_sandbox_routes[];

handler_fn e2b_unary_rpc, e2b_streaming_rpc; /* rpc.c */
handler_fn e2b_client_streaming_rpc;         /* client_stream.c */
handler_fn e2b_download, e2b_upload;         /* download.c, upload_request.c */

/* contexts.c. The last takes its action from the end of the path. */
handler_fn e2b_create_context, e2b_list_contexts, e2b_remove_context, e2b_act_on_context;

/* Checks a Connect call's headers. Returns the payload of MESSAGE_RPC, to be freed, or NULL. */
char *rpc_read_head(const struct request *request, const char *content_type,
                    char user[ACCOUNT_NAME_BYTES], struct error *err);

/* Begins a reply of a cell's events. */
relay_begin_fn e2b_begin_events;
/* Begins a reply of the file that the query names. */
relay_begin_fn e2b_begin_download;
