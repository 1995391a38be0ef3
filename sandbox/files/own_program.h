/*
 * Running Hutch's programs in a foreign system, such as a pulled image, whose loader and libraries
 * may be anything or absent. Such a sandbox has our image at SANDBOX_OWN_SYSTEM_DIR, and the
 * programs run with its loader and libraries. That is said in arguments, so no child inherits it.
 */
#pragma once

#include "common/base.h"
#include "sandbox/files/layout.h"

bool system_is_foreign(void);
/* As execve, for a program of our image or in SANDBOX_KERNEL_DIR. Returns only on failure. */
void own_program_exec(const char *path, char *const arguments[], char *const environment[]);
