/* POST /api/kernels. */
#pragma once

#include "server/api/router/router.h"

handler_fn start_kernel;
