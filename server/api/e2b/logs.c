/* GET /sandboxes/{id}/logs, from ?start (or, under /v2, ?cursor) in Unix milliseconds. */
#include "server/api/e2b/routes.h"

#include "common/json.h"
#include "common/text.h"
#include "server/api/e2b/page.h"

#define PAGE_MAX 1000

struct query {
    uint64_t from_ms, limit;
    const char *search;
    bool is_backward;
    enum log_level least_level;
};

static int read_query(const struct request *request, bool v2, struct query *out, struct error *err)
{
    const char *direction = request_query(request, "direction") ?: "forward";
    const char *level = request_query(request, "level") ?: "info";
    *out = (struct query){ .limit = PAGE_MAX,
                           .search = request_query(request, "search") ?: "",
                           .is_backward = streq(direction, "backward") };
    if (!out->is_backward && !streq(direction, "forward"))
        return error_set(err, EINVAL, "direction must be forward or backward");
    while (entry_level_names[out->least_level] &&
           !streq(level, entry_level_names[out->least_level]))
        out->least_level++;
    if (!entry_level_names[out->least_level])
        return error_set(err, EINVAL, "level must be debug, info, warn or error");
    out->from_ms = out->is_backward ? UINT64_MAX : 0;
    if (page_read_bound(request, v2 ? "cursor" : "start", &out->from_ms, err) < 0)
        return error_result(err);
    return page_read_bound(request, "limit", &out->limit, err);
}

static bool matches(const struct query *query, const struct log_entry *entry)
{
    uint64_t time_ms = timestamp_ms(entry->time);
    char message[ENTRY_MESSAGE_BYTES];
    return entry->level >= query->least_level &&
           (query->is_backward ? time_ms <= query->from_ms : time_ms >= query->from_ms) &&
           strstr(log_entry_write_message(entry, message), query->search);
}

/* The older form is a line that is itself JSON. */
static int append_entry(const struct log_entry *entry, json_t *entries, json_t *lines)
{
    AUTO_JSON json_t *json = log_entry_describe(entry);
    AUTO_BUFFER struct buffer line = { 0 };
    if (json_array_append(entries, json) < 0 || (lines && json_append(&line, json) < 0))
        return -ENOMEM;
    if (!lines)
        return 0;
    return json_array_append_new(lines,
                                 json_pack("{sO ss%}", "timestamp", json_get(json, "timestamp"),
                                           "line", buffer_data(&line), buffer_size(&line)));
}

int e2b_logs(const struct call *call, struct error *err)
{
    bool v2 = skip_prefix(request_path(call->request), "/v2/");
    struct query query;
    if (read_query(call->request, v2, &query, err) < 0)
        return error_result(err);

    AUTO_JSON json_t *entries = json_array();
    AUTO_JSON json_t *lines = v2 ? NULL : json_array();
    AUTO(sandbox_log_done) struct sandbox_log ended;
    sandbox_log_init(&ended, NULL);
    if (call->ended)
        sandbox_log_restore(&ended, call->ended->entries);
    const struct log_entries *all = call->ended ? &ended.entries : &call->sandbox->log.entries;
    for (const struct log_entry *entry = query.is_backward ? TAILQ_LAST(all, log_entries)
                                                           : TAILQ_FIRST(all);
         entry && json_array_size(entries) < MIN(query.limit, PAGE_MAX);
         entry = query.is_backward ? TAILQ_PREV(entry, log_entries, link) : TAILQ_NEXT(entry, link))
        if (matches(&query, entry) && append_entry(entry, entries, lines) < 0)
            return error_set(err, ENOMEM, "no memory for the log");
    request_reply_json(call->request, 200,
                       v2 ? json_pack("{sO}", "logs", entries)
                          : json_pack("{sO sO}", "logs", lines, "logEntries", entries));
    return 0;
}
