/* --all and --owner, with which an administrator reaches the things of other keys. */
#pragma once

#include "api.h"

#define AUTO_CLIENT AUTO(owners_release_client)

static inline void owners_release_client(hutch_client **client)
{
    hutch_client_free(*client);
}

static inline bool owners_are_asked_for(const struct invocation *invocation)
{
    return option_value(invocation, OPTION_ALL) || option_value(invocation, OPTION_OWNER);
}

/* A client that reads as that key, or as our own for NULL. */
int owners_open_client(const struct invocation *invocation, const char *name, hutch_client **out,
                       hutch_error *err);
/* The same for the key that owns a sandbox, which may have ended. */
int owners_open_for_sandbox(const struct invocation *invocation, const char *id, hutch_client **out,
                            hutch_error *err);
/* Fails, and names the real owner, unless the sandbox belongs to the key of --owner. */
int owners_check_sandbox(const struct invocation *invocation, const char *id, hutch_error *err);

/* These append. The keys that are asked for: all, the one of --owner, or our own. */
int owners_list_keys(const struct invocation *invocation, json_t *keys, hutch_error *err);
/* A listing of each of those keys. With --all or --owner, each item gets its "key". */
int owners_list_each(const struct invocation *invocation, const char *path, json_t *items,
                     hutch_error *err);
/* A listing under ADMIN_ROUTES, narrowed to the key of any --owner. */
int owners_list_across(const struct invocation *invocation, const char *path, json_t *items,
                       hutch_error *err);
