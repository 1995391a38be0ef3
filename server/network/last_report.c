#include "server/network/last_report.h"

#include "common/protocol.h"

#include <sys/socket.h>

#define TIMEOUT_SECONDS 2.0

struct last_report {
    struct ev_loop *loop;
    struct channel *channel;
    struct traffic *total;
    ev_timer timeout;
    LIST_ENTRY(last_report) link;
};

bool last_report_count(const struct frame *frame, struct traffic *total)
{
    struct traffic part;
    if (frame->type != MESSAGE_TRAFFIC || frame->size != sizeof part)
        return false;
    memcpy(&part, frame->payload, sizeof part);
    traffic_add(total, part);
    return true;
}

static void on_frame(void *owner, const struct frame *frame)
{
    last_report_count(frame, ((struct last_report *)owner)->total);
}

static void on_close(void *owner, UNUSED int code)
{
    AUTO_FREE struct last_report *report = owner;
    LIST_REMOVE(report, link);
    ev_timer_stop(report->loop, &report->timeout);
    channel_free(report->channel);
}

static void on_timeout(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    on_close(timer->data, ETIMEDOUT);
}

void last_report_await(struct last_reports *reports, struct channel *channel, int fd,
                       struct traffic *total)
{
    static const struct channel_ops ops = { .on_frame = on_frame, .on_close = on_close };
    /* The supervisor may have the socket too, so closing it would not be enough. */
    shutdown(fd, SHUT_WR);
    struct last_report *report = malloc(sizeof *report);
    if (!report) {
        channel_free(channel);
        return;
    }
    *report = (struct last_report){ .loop = reports->loop, .channel = channel, .total = total };
    ev_timer_init(&report->timeout, on_timeout, TIMEOUT_SECONDS, 0);
    report->timeout.data = report;
    ev_timer_start(reports->loop, &report->timeout);
    LIST_INSERT_HEAD(&reports->awaited, report, link);
    channel_set_owner(channel, &ops, report);
    channel_set_paused(channel, false);
}

void last_reports_finish(struct last_reports *reports)
{
    while (!LIST_EMPTY(&reports->awaited))
        ev_run(reports->loop, EVRUN_ONCE);
}
