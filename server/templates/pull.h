/*
 * Pulling an OCI image. hutchd only checks the request. The work is done by PULL_PROGRAM, as root
 * in a sandbox of the default template, which leaves the image in SANDBOX_PULLED_DIR for
 * sandbox_seal.
 *
 * The program takes no arguments. Its standard error is for the build's log, and after a failure
 * the last line says why. Its standard output is one JSON object, from the image and so untrusted:
 *   {"envs": {NAME: VALUE}}
 */
#pragma once

#include "sandbox/files/layout.h"
#include "server/config/options.h"

#define PULL_PROGRAM SANDBOX_KERNEL_DIR "/pull"

/*
 * credentials is E2B's fromImageRegistry, or NULL. Gives the variables for that one command. They
 * may hold a password, so they must not become the sandbox's own, nor be logged or stored.
 * -EINVAL for a bad request, and -EACCES for a registry that is not allowed.
 */
int pull_make_envs(const struct registry_options *options, const char *image,
                   const json_t *credentials, json_t **out, struct error *err);
