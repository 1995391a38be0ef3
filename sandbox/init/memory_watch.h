/*
 * Enforces --memory-mb on the user's processes alone, by killing the largest when they exceed it.
 *
 * The cgroup's hard cap cannot do this: it also counts the sandbox's files, which no kill frees.
 * The cap remains as the backstop for whatever outruns or evades the watch.
 */
#pragma once

#include "sandbox/init/init.h"

int memory_watch_new(struct init *init, struct memory_watch **out, struct error *err);
/* Looks often while busy, and ever more rarely while idle and steady. */
void memory_watch_set_busy(struct memory_watch *watch, bool busy);
/* Call when a command starts: the watch is also busy while one runs. */
void memory_watch_wake(struct memory_watch *watch);
void memory_watch_check(struct memory_watch *watch);
/* Whether a process with this wait status was killed by Linux at the hard cap. */
bool memory_watch_explains(struct memory_watch *watch, int wait_status);
