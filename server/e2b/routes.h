/* The API that the official E2B SDKs speak. */
#pragma once

#include "server/router.h"

extern const struct route e2b_routes[];

handler_fn e2b_create;                                      /* create.c */
handler_fn e2b_connect, e2b_get, e2b_kill, e2b_set_timeout; /* control.c */
handler_fn e2b_list;                                        /* list.c */
handler_fn e2b_execute;                                     /* execute.c */
handler_fn e2b_unary_rpc, e2b_streaming_rpc;                /* rpc.c */
handler_fn e2b_download, e2b_upload;                        /* download.c, upload.c */
handler_fn e2b_update_network;                              /* network.c */
handler_fn e2b_list_templates;                              /* templates.c */
handler_fn e2b_logs;                                        /* logs.c */

/* contexts.c. The last takes its action from the end of the path. */
handler_fn e2b_create_context, e2b_list_contexts, e2b_remove_context, e2b_act_on_context;
