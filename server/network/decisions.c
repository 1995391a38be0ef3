#include "server/network/decisions.h"

#include "common/json.h"
#include "common/protocol.h"

#define TEXT_BYTES (DECISION_MAX_BYTES + 32)

static const char *const verdict_names[DECISION_COUNT] = {
    [DECISION_RESOLVED] = "allowed",
    [DECISION_CONNECTED] = "allowed",
    [DECISION_BLOCKED] = "blocked",
    [DECISION_FAILED] = "failed",
};

/* The fields start with the host, and only those of a connection go on with a port. */
static struct log_entry *find_allowed(const struct sandbox_log *log, const char *host,
                                      const char *next_field)
{
    char start[DECISION_HOST_BYTES + 32];
    snprintf(start, sizeof start, "{\"host\":\"%s\",\"%s\"", host, next_field);
    struct log_entry *entry;
    TAILQ_FOREACH_REVERSE (entry, &log->entries, log_entries, link)
        if (entry->kind == ENTRY_NETWORK && entry->level == LOG_LEVEL_INFO &&
            skip_prefix(entry->fields, start))
            break;
    return entry;
}

static struct entry_head make_head(const struct decision *decision)
{
    json_t *fields =
        json_pack("{so* so* ss}", "host", *decision->host ? json_from_text(decision->host) : NULL,
                  "port", decision->port ? json_sprintf("%u", decision->port) : NULL, "verdict",
                  verdict_names[decision->verdict]);
    return decision->verdict < DECISION_BLOCKED ? ENTRY_INFO(ENTRY_NETWORK, fields)
                                                : ENTRY_WARNING(ENTRY_NETWORK, fields);
}

bool decision_log(struct sandbox_log *log, const void *payload, size_t size)
{
    struct decision decision = { 0 };
    if (size <= offsetof(struct decision, text) || size >= sizeof decision)
        return false;
    memcpy(&decision, payload, size);
    decision.host[sizeof decision.host - 1] = decision.text[sizeof decision.text - 1] = '\0';
    if (decision.verdict >= DECISION_COUNT)
        return false;
    if (decision.unlogged_count > 0)
        sandbox_log_sum(log, ENTRY_WARNING(ENTRY_DROPPED),
                        "A network decision came too fast to be counted.", decision.unlogged_count,
                        NULL);

    /* A connection stands for the lookups of its host, before it and after. */
    if (decision.verdict == DECISION_RESOLVED && find_allowed(log, decision.host, "port"))
        return true;
    struct log_entry *lookup =
        decision.verdict == DECISION_CONNECTED ? find_allowed(log, decision.host, "verdict") : NULL;
    char text[TEXT_BYTES];
    snprintf(text, sizeof text, "Network: %s.", decision.text);
    bool is_new = sandbox_log_sum(log, make_head(&decision), text, 1, lookup);

    snprintf(text, sizeof text, "sandbox network: %s", decision.text);
    if (is_new)
        log_throttled(&log->throttle, LOG_LEVEL_INFO,
                      LOG_FIELDS(LOG_TEXT("sandbox", log->sandbox_id)), text);
    else
        log_sandbox(LOG_LEVEL_DEBUG, log->sandbox_id, "%s", text);
    return true;
}
