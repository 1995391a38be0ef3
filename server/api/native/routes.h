/* Hutch's own API, under /hutch/v1/. */
#pragma once

#include "server/api/router/router.h"

#define NATIVE_READY_PATH "/hutch/v1/ready"

extern const struct route native_routes[];

handler_fn native_metrics;                   /* metrics.c */
handler_fn native_ready;                     /* ready.c */
handler_fn native_get_policy;                /* policy.c */
handler_fn native_download_folder;           /* folder_archive.c */
handler_fn native_overview;                  /* overview.c */
handler_fn native_get_key, native_list_keys; /* keys.c */
/* ended.c */
handler_fn native_list_ended, native_list_all_ended;
/* executions.c */
handler_fn native_list_executions, native_get_execution, native_follow_execution,
    native_interrupt_execution, native_abandon_execution;

void native_reply_not_ready(struct request *request, const char *status, const char *message);
