/*
 * What init and egress report for a sandbox's log, and a stored log. Every entry that comes of them
 * must be one that the API can give, and must be the same after it is stored and read back.
 *
 * The input is a series of a letter, a length and that many bytes. The letter is I for an incident,
 * D for a decision, or S for a stored log. Zeros fill the rest of a report.
 */
#include "common/json.h"
#include "server/network/decisions.h"
#include "server/sandboxes/incidents.h"
#include "tests/fuzz/fuzz.h"

static void report_incident(struct sandbox_log *log, struct bytes payload)
{
    struct incident_report report = { 0 };
    memcpy(&report, payload.data, MIN(payload.size, sizeof report));
    const struct log_entry *last;
    uint64_t earlier_id = log->last_id;
    incident_log(log, &report, &(struct sandbox_limits){ 0 });
    if (log->last_id == earlier_id || !(last = TAILQ_LAST(&log->entries, log_entries)))
        return;
    for (const char *c = last->text; *c; c++)
        REQUIRE(*c >= ' ' && *c <= '~');
}

/* The verdict, port and host come first, and then a line break and the text. */
static void report_decision(struct sandbox_log *log, struct bytes payload)
{
    struct decision decision = { 0 };
    const char *line_break = memchr(payload.data, '\n', payload.size);
    struct bytes head =
        take_bytes(&payload, line_break ? (size_t)(line_break - payload.data) : SIZE_MAX);
    take_byte(&payload);
    memcpy(&decision, head.data, head.size);
    memcpy(decision.text, payload.data, payload.size);
    decision_log(log, &decision, offsetof(struct decision, text) + payload.size);
}

static json_t *describe_all(const struct sandbox_log *log)
{
    json_t *entries = json_array();
    const struct log_entry *entry;
    TAILQ_FOREACH (entry, &log->entries, link) {
        json_t *described = log_entry_describe(entry);
        REQUIRE(json_is_string(json_get(json_get(described, "fields"), "kind")));
        json_array_append_new(entries, described);
    }
    return entries;
}

static void read_stored(struct bytes payload)
{
    AUTO(sandbox_log_done) struct sandbox_log log;
    AUTO_JSON json_t *stored = json_stringn(payload.data, payload.size);
    sandbox_log_init(&log, "stored");
    sandbox_log_restore(&log, stored);
    json_decref(describe_all(&log));
}

void fuzz_one(struct bytes input)
{
    AUTO(sandbox_log_done) struct sandbox_log log;
    AUTO(sandbox_log_done) struct sandbox_log copy;
    sandbox_log_init(&log, "fuzzed");
    sandbox_log_init(&copy, "fuzzed");
    while (input.size > 0) {
        uint8_t letter = take_byte(&input);
        struct bytes payload = take_bytes(&input, take_byte(&input));
        if (letter == 'I')
            report_incident(&log, payload);
        else if (letter == 'D')
            report_decision(&log, payload);
        else if (letter == 'S')
            read_stored(payload);
    }
    AUTO_JSON json_t *stored = sandbox_log_export(&log);
    sandbox_log_restore(&copy, stored);
    AUTO_JSON json_t *before = describe_all(&log);
    AUTO_JSON json_t *after = describe_all(&copy);
    REQUIRE(json_equal(before, after));
}
