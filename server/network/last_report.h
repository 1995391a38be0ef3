/*
 * Links to egress that are being closed. Egress answers that with the traffic that it has not yet
 * reported, so that a sandbox which ends just after a download is still charged for it.
 */
#pragma once

#include "common/channel.h"
#include "common/traffic.h"

#include <sys/queue.h>

struct last_reports {
    struct ev_loop *loop;
    LIST_HEAD(, last_report) awaited;
};

/* Returns whether the frame was a report, which it has then added to total. */
bool last_report_count(const struct frame *frame, struct traffic *total);
/* Takes over the channel, whose socket is fd. Egress cuts the sandbox's connections at once. */
void last_report_await(struct last_reports *reports, struct channel *channel, int fd,
                       struct traffic *total);
/* Runs the loop until all have come, for a bounded time. */
void last_reports_finish(struct last_reports *reports);
