/* The control plane's JSON, for the commands that only list, make or remove things. */
#pragma once

#include "cli.h"
#include "common/json.h"

#define ADMIN_ROUTES "/hutch/v1/admin"

/* "" unless the member is a string without NUL. */
static inline const char *api_text(const json_t *object, const char *key)
{
    return json_plain_text(json_get(object, key)) ?: "";
}

/* before, then the name in percent-encoding, then after. To be freed; NULL if out of memory. */
char *api_path(const char *before, const char *name, const char *after);
/* A NULL path stands for a failed allocation. body and out may be NULL. */
int api_call(hutch_client *client, const char *method, const char *path, const json_t *body,
             json_t **out, hutch_error *err);
/* Appends every item of a listing. */
int api_list(hutch_client *client, const char *path, json_t *items, hutch_error *err);
