#pragma once

#include "client.h"

/* Pausing, resuming and copying move all of a sandbox's files and variables. */
#define STORE_IDLE_SECONDS 900

/* Returns 0 to go on, or a negative errno with err filled. */
typedef int call_item_fn(void *context, json_t *item, hutch_error *err);

/* Every item of a listing, from page to page. */
int call_list(hutch_client *client, const char *path, call_item_fn *on_item, void *context,
              hutch_error *err);
