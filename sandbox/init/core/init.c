#include "sandbox/init/core/init.h"

#include "common/clock.h"
#include "common/packet.h"

#include <sys/statvfs.h>

void init_report_ready(struct init *init)
{
    if (init->ready)
        return;
    /* Seldom a wait. A snapshot would miss a change to a fresh file within the same tick. */
    file_clock_outwait(init->fresh_at);
    if (packet_send(CONTROL_FD, MESSAGE_READY, NULL, 0, NULL, 0) < 0)
        _exit(EXIT_FAILURE);
    init->ready = true;
}

_Noreturn void init_report_failure(const struct error *err)
{
    packet_send_error(CONTROL_FD, err);
    _exit(EXIT_FAILURE);
}

void init_report(const struct init *init, const struct incident_report *report)
{
    if (init->ready)
        packet_send(CONTROL_FD, MESSAGE_INCIDENT, report, sizeof *report, NULL, 0);
}

void init_report_incident(const struct init *init, enum incident incident)
{
    init_report(init, &(struct incident_report){ .incident = incident });
}

void init_report_if_disk_filled(struct init *init)
{
    struct statvfs disk;
    if (statvfs("/", &disk) < 0)
        return;
    /* A disk keeps some blocks for itself, and refuses a write before the rest are all gone. */
    uint64_t slack_bytes = init->spec->limits.has_disk ? MIB : 0;
    bool is_full = (uint64_t)disk.f_bavail * disk.f_frsize <= slack_bytes || disk.f_ffree == 0;
    if (is_full && !init->disk_was_full && !init->ballast.is_held)
        init_report_incident(init, INCIDENT_DISK_LIMIT);
    init->disk_was_full = is_full;
}
