/*
 * The processes of one command: the session that it leads, and all that descend from a member.
 * Only a daemon that has both left the session and lost its parent is outside.
 */
#pragma once

#include "common/base.h"

/* A negative errno says that processes could not be listed, so that some may have been missed. */
int process_tree_signal(pid_t leader, int signal_number);

typedef bool session_match_fn(void *context, pid_t session);
/* Offers the session of the process, then those of its ancestors, until one matches. */
bool process_tree_find_session(pid_t pid, session_match_fn *matches, void *context);
