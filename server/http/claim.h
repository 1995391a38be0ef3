/* On whose account a request is admitted. */
#pragma once

#include "common/traffic.h"

#include <stdbool.h>
#include <stddef.h>

struct claim {
    const char *owner;       /* a key's hash. A sandbox's tokens and signed URLs count as its key */
    size_t tenant_count;     /* as in server/base/fairness.h */
    bool is_urgent;          /* if the key has no room left, it is let in as a guest */
    bool is_for_port;        /* such requests may take only half of the places */
    bool is_across_keys;     /* an administrator's: owner must then outlive the request */
    struct traffic *traffic; /* to which its bodies are added; may be NULL */
};
