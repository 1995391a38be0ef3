#include "server/http/trace.h"

#include "common/clock.h"
#include "server/base/secret.h"
#include "server/base/tally.h"

#include <arpa/inet.h>

#define OWN_ID_BYTES (16 + 1)
#define ID_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._:-"

static void choose_id(char id[LOG_NAME_BYTES], const char *offered)
{
    size_t length = offered ? strspn(offered, ID_CHARACTERS) : 0;
    struct error ignored;
    if (length > 0 && length < LOG_NAME_BYTES && !offered[length])
        memcpy(id, offered, length + 1);
    /* Random, as a serial number would tell one tenant how busy the others are. */
    else if (secret_generate(id, OWN_ID_BYTES, &ignored) < 0)
        memcpy(id, "unknown", sizeof "unknown");
}

void trace_begin(struct trace *trace, const char *offered_id, const struct sockaddr *client)
{
    *trace = (struct trace){ .method = "any", .pattern = "none", .began_at = monotonic_seconds() };
    choose_id(trace->log.request, offered_id);
    const void *address = &((const struct sockaddr_in *)client)->sin_addr;
    if (client->sa_family == AF_INET6)
        address = &((const struct sockaddr_in6 *)client)->sin6_addr;
    inet_ntop(client->sa_family, address, trace->log.client, sizeof trace->log.client);
}

void trace_end(const struct trace *trace, unsigned status, bool was_cut)
{
    static struct log_throttle failures;
    double seconds = monotonic_seconds() - trace->began_at;
    tally_request(trace->method, trace->pattern, status, seconds);

    LOG_WITHIN(&trace->log);
    const struct log_field *fields =
        LOG_FIELDS(LOG_TEXT("method", trace->method), LOG_TEXT("route", trace->pattern),
                   LOG_NUMBER("status", status),
                   LOG_NUMBER("duration_ms", (double)(int64_t)(seconds * 1e6) / 1e3));
    if (status == 500 && !trace->is_foreign)
        log_throttled(&failures, LOG_LEVEL_WARNING, fields, "request failed");
    else
        log_line(LOG_LEVEL_DEBUG, fields, was_cut ? "request cut off" : "request answered");
}
