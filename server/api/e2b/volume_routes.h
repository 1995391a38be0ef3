/* E2B's routes for volumes. */
#pragma once

#include "server/api/router/router.h"

extern const struct route e2b_volume_routes[];  /* volumes.c */
extern const struct route e2b_content_routes[]; /* volume_content.c */
