/* The control plane of the API that the official E2B SDKs speak. */
#pragma once

#include "server/api/router/router.h"

extern const struct route e2b_routes[];

handler_fn e2b_create;                                            /* create.c */
handler_fn e2b_get, e2b_kill, e2b_set_timeout, e2b_refresh;       /* control.c */
handler_fn e2b_pause, e2b_resume, e2b_connect, e2b_set_retention; /* pause.c */
handler_fn e2b_create_snapshot, e2b_list_snapshots;               /* snapshots.c */
handler_fn e2b_fork;                                              /* fork.c */
handler_fn e2b_list, e2b_list_across_keys;                        /* list.c */
handler_fn e2b_update_network;                                    /* network.c */
handler_fn e2b_metrics, e2b_list_metrics;                         /* metrics.c */
handler_fn e2b_list_templates, e2b_find_template;                 /* templates.c */
handler_fn e2b_list_default_templates, e2b_get_template, e2b_get_template_builds, e2b_list_builds;
handler_fn e2b_publish_template, e2b_delete_template;
handler_fn e2b_request_build, e2b_start_build, e2b_build_status,
    e2b_build_logs; /* template_builds.c */
handler_fn e2b_assign_tags, e2b_remove_tags, e2b_list_tags;
handler_fn e2b_offer_upload, e2b_take_upload; /* template_files.c */
authorize_fn e2b_authorize_upload;
handler_fn e2b_logs; /* logs.c */

/* secrets.c */
handler_fn e2b_create_secret, e2b_list_secrets, e2b_get_secret, e2b_update_secret,
    e2b_delete_secret;

/* A sandbox's rules, for its record. network is the call's body, or the member of it that has them.
 */
int e2b_read_network(const struct call *call, const json_t *network, json_t **out,
                     struct error *err);
/* pausedRetentionSeconds, or 0 for none. */
int e2b_read_retention(const json_t *body, uint32_t *seconds, struct error *err);
int e2b_delete_snapshot(const struct call *call, const struct snapshot *snapshot,
                        struct error *err);
