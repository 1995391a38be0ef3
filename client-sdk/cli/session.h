/* The sandbox in which a command works: a temporary one, a kept one, or one that it was given. */
#pragma once

#include "renewer.h"

#define DEFAULT_LIFETIME_SECONDS 3600
#define AUTO_SESSION AUTO(session_close)

struct session {
    const struct invocation *invocation;
    hutch_sandbox *sandbox;
    char **envs; /* from --env, as "NAME=value" */
    bool is_temporary;
    uint64_t kept_seconds; /* how long it is to outlive the session; 0 leaves its deadline alone */
    struct renewer renewer;
};

/*
 * Zero the session first, and close it even after a failure. It catches signals, and keeps the
 * sandbox alive meanwhile: so a temporary one ends within minutes even if we are killed.
 */
int session_open(struct session *session, const struct invocation *invocation, hutch_error *err);
/* Likewise, in this sandbox. */
int session_attach(struct session *session, const struct invocation *invocation, const char *id,
                   hutch_error *err);
/* Likewise, but the sandbox is to be kept and nothing renews it. */
int session_create_kept(struct session *session, const struct invocation *invocation,
                        hutch_error *err);
/* Replaces the handle with one for the account of --user, if that is given. */
int session_choose_account(const struct invocation *invocation, hutch_sandbox **sandbox,
                           hutch_error *err);
/* Prints the handle of what was detached. Takes over name, a cell's id or a pid. */
int session_announce(struct session *session, const char *key, json_t *name, hutch_error *err);
void session_close(struct session *session);
