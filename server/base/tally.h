/*
 * What has happened since the start, for the metrics. Like the log it belongs to the process, and
 * to the loop's thread. Every label is a string of this program's, so their number is bounded.
 */
#pragma once

#include "common/protocol.h"
#include "server/base/histogram.h"

#define TALLY_ROUTES_MAX 192
#define TALLY_STATUS_CLASSES 6 /* by first digit; 0 for a request that got no reply */

enum refusal {
    REFUSAL_CREDENTIALS,
    REFUSAL_ORIGIN,
    REFUSAL_CONNECTIONS,
    REFUSAL_DRAINING,
    REFUSAL_MAX_SANDBOXES,
    REFUSAL_HOST_MEMORY,
    REFUSAL_HOST_DISK,
    REFUSAL_KEY_QUOTA,
    REFUSAL_KEY_SHARE,
    REFUSAL_STORE_FULL,
    REFUSAL_SANDBOX_BUSY,
    REFUSAL_COUNT,
};

struct event_kind {
    const char *label_name, *label, *message;
};

extern const struct event_kind refusal_kinds[REFUSAL_COUNT], incident_kinds[INCIDENT_COUNT];

struct route_tally {
    const char *method, *pattern;
    uint64_t replies[TALLY_STATUS_CLASSES];
    struct histogram duration;
};

struct tally {
    uint64_t refusals[REFUSAL_COUNT], incidents[INCIDENT_COUNT];
    uint64_t sandboxes_lost, template_failures, egress_failures;
    struct histogram fresh_starts, archive_starts, saves;
    struct route_tally routes[TALLY_ROUTES_MAX]; /* those that have been asked for */
    size_t route_count;
};

extern struct tally tally;

/* The strings must be static. */
void tally_request(const char *method, const char *pattern, unsigned status, double seconds);
/* These two log it as well, in fixed words. */
void tally_refusal(enum refusal refusal);
void tally_incident(enum incident incident, const char *sandbox_id, const char *last_request_id);
