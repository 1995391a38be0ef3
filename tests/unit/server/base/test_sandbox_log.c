#include "server/base/sandbox_log.h"
#include "server/network/decisions.h"
#include "server/sandboxes/incidents.h"
#include "tests/unit/support.h"

#include <signal.h>

#define LOG(name)                                                                                  \
    AUTO(sandbox_log_done) struct sandbox_log name;                                                \
    sandbox_log_init(&(name), "id")

static const struct sandbox_limits limits = { .memory_mb = 512 };

static size_t count_with(const struct sandbox_log *log, const char *words)
{
    size_t count = 0;
    char message[ENTRY_MESSAGE_BYTES];
    const struct log_entry *entry;
    TAILQ_FOREACH (entry, &log->entries, link)
        count += strstr(log_entry_write_message(entry, message), words) != NULL;
    return count;
}

static void decide(struct sandbox_log *log, enum decision_kind kind, const char *host,
                   uint16_t port)
{
    struct decision decision = { .verdict = (uint16_t)kind, .port = port };
    snprintf(decision.host, sizeof decision.host, "%s", host);
    snprintf(decision.text, sizeof decision.text, "%s:%u %d", host, port, kind);
    ck_assert(
        decision_log(log, &decision, offsetof(struct decision, text) + strlen(decision.text)));
}

TEST(a_flood_of_one_kind_displaces_no_other)
{
    LOG(log);
    log_set_level(LOG_LEVEL_ERROR);
    sandbox_log_add(&log, ENTRY_INFO(ENTRY_START), "first");
    sandbox_log_add(&log, ENTRY_INFO(ENTRY_PAUSE), "paused");
    incident_log(&log, &(struct incident_report){ .wait_status = SIGSEGV }, &limits);
    decide(&log, DECISION_BLOCKED, "secret.test", 0);
    for (uint32_t i = 1; i <= 2000; i++) {
        char host[32];
        snprintf(host, sizeof host, "h%u.test", i);
        decide(&log, DECISION_CONNECTED, host, 443);
        incident_log(&log,
                     &(struct incident_report){
                         .incident = INCIDENT_TIME_LIMIT, .cell = i, .execution = "e" },
                     &limits);
    }

    const char *const kept[] = { "first",  "paused",     "SIGSEGV",     "secret.test",
                                 "h2000.", "cell 2000 ", "were dropped" };
    for (size_t i = 0; i < ARRAY_SIZE(kept); i++)
        ck_assert_msg(count_with(&log, kept[i]) == 1, "%s", kept[i]);
    ck_assert_uint_lt(count_with(&log, ""), 500);

    for (int i = 0; i < 5000; i++)
        sandbox_log_add(&log, ENTRY_INFO(ENTRY_RESUME), "resumed");
    ck_assert_uint_eq(count_with(&log, "paused"), 0);
    ck_assert_str_eq(TAILQ_FIRST(&log.entries)->text, "first");
}

TEST(a_connection_takes_the_place_of_its_lookup_and_moves_to_the_end)
{
    LOG(log);
    decide(&log, DECISION_RESOLVED, "a.test", 0);
    decide(&log, DECISION_RESOLVED, "b.test", 0);
    for (int i = 0; i < 3; i++) {
        decide(&log, DECISION_CONNECTED, "a.test", 443);
        decide(&log, DECISION_RESOLVED, "a.test", 0);
    }

    const struct log_entry *last = TAILQ_LAST(&log.entries, log_entries);
    ck_assert_uint_eq(count_with(&log, ""), 2);
    ck_assert(last->id == 1 && last->count == 3 && strstr(last->text, "a.test:443"));
    ck_assert(!decision_log(&log, "short", 5));
}

TEST(any_report_gives_one_printable_entry_that_survives_an_export)
{
    LOG(log);
    LOG(copy);
    for (uint32_t incident = 0; incident < INCIDENT_COUNT; incident++) {
        const int fillings[] = { 0, '\n', '"', 0x7F, 0xFF };
        for (size_t i = 0; i < ARRAY_SIZE(fillings); i++) {
            struct incident_report report;
            memset(&report, fillings[i], sizeof report);
            report.incident = incident;
            incident_log(&log, &report, &limits);
        }
    }
    AUTO_JSON json_t *exported = sandbox_log_export(&log);
    sandbox_log_restore(&copy, exported);

    const struct log_entry *entry, *twin = TAILQ_FIRST(&copy.entries);
    ck_assert_uint_eq(count_with(&log, "interpreter of the context"), 10);
    TAILQ_FOREACH (entry, &log.entries, link) {
        AUTO_JSON json_t *described = log_entry_describe(entry);
        AUTO_JSON json_t *restored = log_entry_describe(twin);
        ck_assert(json_equal(described, restored));
        for (const char *at = entry->text; *at; at++)
            ck_assert(*at >= ' ' && *at <= '~');
        twin = TAILQ_NEXT(twin, link);
    }
}
