/* Sums egress's decisions in a sandbox's log, by host, port and verdict. */
#pragma once

#include "server/base/sandbox_log.h"

/* Takes the payload of a MESSAGE_DECISION. Returns false if it is malformed. */
bool decision_log(struct sandbox_log *log, const void *payload, size_t size);
