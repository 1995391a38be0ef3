/* Puts what init reports into words for the sandbox's log. Nothing in a report is trusted. */
#pragma once

#include "common/protocol.h"
#include "sandbox/confine/spec.h"
#include "server/base/sandbox_log.h"

void incident_log(struct sandbox_log *log, const struct incident_report *report,
                  const struct sandbox_limits *limits);
