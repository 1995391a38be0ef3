/*
 * What the first server claims from the machine, and each later one inherits through the
 * supervisor. Only a hutchd that still had its privilege has ever written it.
 */
#pragma once

#include "server/base/secret.h"
#include "server/host/host.h"
#include "server/http/listener.h"

#define FIXED_SETTING_COUNT 10

struct foundation {
    uint32_t size;
    struct host_claims claims;
    struct listener listener;
    uint64_t mb_available_at_start;
    /* Digests: of the settings that only a stop and start can change, and of two programs. */
    char fixed_settings[FIXED_SETTING_COUNT][SECRET_HASH_BYTES];
    char lasting_programs[SECRET_HASH_BYTES];
};

/* Forks, and returns in the child. This process becomes the supervisor, and keeps the foundation.
 */
int foundation_lay(const struct options *options, const struct host *host,
                   const struct listener *listener, char **argv, struct supervision *supervision,
                   struct error *err);
/* Fails, and names the setting, if the options ask for what the foundation cannot give. */
int foundation_check(const struct foundation *foundation, const struct options *options,
                     struct error *err);
/* Whether the keeper or the supervisor that is installed differs from the one that runs. */
bool foundation_has_old_programs(const struct foundation *foundation);
