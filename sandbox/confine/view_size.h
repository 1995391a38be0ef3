/* An view's /sys, and what covers the host's figures in its /proc: see sandbox/size/size.h. */
#pragma once

#include "sandbox/size/size.h"

/* While the view's root is assembled, once it has /proc. */
int view_size_create(const struct size *size, struct error *err);
/*
 * While the root of a sandbox is assembled that is smaller than its view. Returns a folder with a
 * "sys" and a "proc/cpuinfo" to take the place of the view's.
 */
int view_size_create_smaller(const struct size *size, struct error *err);
/* From inside the view. */
int view_size_load(struct size *out, struct error *err);
