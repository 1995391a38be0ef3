/* MESSAGE_USAGE: the figures for metrics that only init can see. */
#pragma once

#include "sandbox/init/core/job_stream.h"
#include "sandbox/init/history/executions.h"

int usage_report(struct job_stream *stream, const struct executions *history, struct error *err);
