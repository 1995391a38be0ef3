#include "sandbox/egress/tenant.h"

#include "common/format.h"
#include "sandbox/confine/network.h"

#include <stdio.h>
#include <sys/socket.h>

#define REPORT_SECONDS 0.5
#define LOG_BURST_LINES 1000.0
#define LOG_LINES_PER_SECOND 50.0

static void send_log(struct tenant *tenant, struct subject subject, const char *line)
{
    double now = ev_now(tenant->egress->loop);
    double earned = MAX(now - tenant->log_credited_at, 0) * LOG_LINES_PER_SECOND;
    tenant->log_credit = MIN(tenant->log_credit + earned, LOG_BURST_LINES);
    tenant->log_credited_at = now;
    if (tenant->log_credit < 1 || channel_is_congested(tenant->link)) {
        tenant->unlogged++;
        return;
    }
    tenant->log_credit--;
    struct decision decision = { .unlogged_count = (uint32_t)MIN(tenant->unlogged, UINT32_MAX),
                                 .verdict = (uint16_t)subject.verdict,
                                 .port = subject.port };
    tenant->unlogged = 0;
    snprintf(decision.host, sizeof decision.host, "%s", subject.host);
    snprintf(decision.text, sizeof decision.text, "%s", line);
    channel_send(tenant->link, MESSAGE_DECISION, &decision,
                 offsetof(struct decision, text) + strlen(decision.text));
}

void tenant_log(struct tenant *tenant, struct subject subject, const char *format, ...)
{
    char line[DECISION_MAX_BYTES];
    format_arguments(line, sizeof line, format);
    send_log(tenant, subject, line);
}

void tenant_alert(struct tenant *tenant, struct subject subject, const char *format, ...)
{
    char line[DECISION_MAX_BYTES];
    format_arguments(line, sizeof line, format);

    /* Straight to init, so that it is there before the cell can end. */
    struct sockaddr_in init = network_loopback_address(NETWORK_NOTICE_PORT);
    sendto(tenant->dns.fd, line, strlen(line), MSG_DONTWAIT, (struct sockaddr *)&init, sizeof init);
    send_log(tenant, subject, line);
}

void tenant_report_block(struct tenant *tenant, const char *host, uint16_t port, const char *reason)
{
    char suffix[sizeof ":65535"] = "";
    if (port)
        snprintf(suffix, sizeof suffix, ":%u", port);
    tenant_alert(tenant, SUBJECT(DECISION_BLOCKED, host, port),
                 "%s%s was blocked by the network policy: %s", host, suffix, reason);
}

static void on_report_due(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct tenant *tenant = timer->data;
    if (channel_is_congested(tenant->link))
        return;
    ev_timer_stop(loop, timer);
    channel_send(tenant->link, MESSAGE_TRAFFIC, &tenant->unreported, sizeof tenant->unreported);
    tenant->unreported = (struct traffic){ 0 };
}

void tenant_count_traffic(struct tenant *tenant, struct traffic traffic)
{
    traffic_add(&tenant->unreported, traffic);
    if (ev_is_active(&tenant->report) || traffic_is_none(traffic))
        return;
    ev_timer_init(&tenant->report, on_report_due, REPORT_SECONDS, REPORT_SECONDS);
    tenant->report.data = tenant;
    ev_timer_start(tenant->egress->loop, &tenant->report);
}

const struct authority *tenant_get_authority(struct tenant *tenant)
{
    const char *seed = tenant->policy.transforms.authority_seed;
    struct error err;
    if (!tenant->authority.key && (!seed || authority_init(&tenant->authority, seed, &err) < 0))
        authority_done(&tenant->authority);
    return tenant->authority.key ? &tenant->authority : NULL;
}

/* policy_refusal, and for an address also its class. */
static const char *tenant_refusal(const struct tenant *tenant, const struct target *target)
{
    const char *reason = policy_refusal(&tenant->policy, target);
    if (reason || !target->address)
        return reason;
    reason = address_class(target->address);
    return !reason && address_is_own(target->address) ? "an address of the host itself" : reason;
}

const char *tenant_sift(const struct tenant *tenant, const char *name, uint16_t port,
                        struct resolved *addresses)
{
    const char *reason = name ? tenant_refusal(tenant, &(struct target){ name, NULL, port }) : NULL;
    if (reason)
        return reason;
    size_t kept = 0;
    for (size_t i = 0; i < addresses->count; i++) {
        const char *refusal =
            tenant_refusal(tenant, &(struct target){ name, &addresses->addresses[i], port });
        if (refusal)
            reason = refusal;
        else
            addresses->addresses[kept++] = addresses->addresses[i];
    }
    addresses->count = kept;
    /* A proxy is given the name, and may choose any of its addresses. */
    return kept > 0 && !tenant->policy.has_proxy ? NULL : reason;
}
