#include "sandbox/init/core/init.h"

#include "common/clock.h"
#include "common/packet.h"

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
