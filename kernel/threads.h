/* Whether the kernel's other threads let it fork. */
#pragma once

#include "common/error.h"

/*
 * OpenBLAS stops its workers before a fork, and hangs if another thread is using them. This keeps
 * the GIL, so that no Python thread can begin such a call, and waits briefly for those in one.
 */
int threads_await_rest(struct error *err);
