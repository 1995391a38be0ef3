#include "server/supervisor/protocol.h"

const char handover_version[HANDOVER_VERSION_BYTES] = HANDOVER_VERSION;
