/* GET /sandboxes/{id}/logs: oldest first, from ?start (or, under /v2, ?cursor) in Unix
 * milliseconds. */
#include "server/e2b/routes.h"

#include "common/json.h"
#include "common/text.h"

#define PAGE_MAX 1000

static int read_number(const struct request *request, const char *name, uint64_t *out,
                       struct error *err)
{
    const char *text = request_query(request, name);
    return text && !parse_unsigned(text, UINT64_MAX, out)
               ? error_set(err, EINVAL, "%s must be a whole number", name)
               : 0;
}

/* The older form is a line that is itself JSON. */
static int append_entry(const struct log_entry *entry, json_t *entries, json_t *lines)
{
    char time[TIMESTAMP_BYTES];
    AUTO_JSON json_t *json =
        json_pack("{ss ss so s{}}", "timestamp", format_timestamp(entry->time, time), "level",
                  "info", "message", json_from_text(entry->text), "fields");
    AUTO_BUFFER struct buffer line = { 0 };
    if (json_append(&line, json) < 0 || json_array_append(entries, json) < 0)
        return -ENOMEM;
    return json_array_append_new(lines, json_pack("{ss ss%}", "timestamp", time, "line",
                                                  buffer_data(&line), buffer_size(&line)));
}

int e2b_logs(const struct call *call, struct error *err)
{
    bool v2 = skip_prefix(request_path(call->request), "/v2/");
    uint64_t start_ms = 0, limit = PAGE_MAX;
    if (read_number(call->request, v2 ? "cursor" : "start", &start_ms, err) < 0 ||
        read_number(call->request, "limit", &limit, err) < 0)
        return error_result(err);

    AUTO_JSON json_t *entries = json_array();
    AUTO_JSON json_t *lines = json_array();
    const struct log_entry *entry;
    TAILQ_FOREACH (entry, &call->sandbox->log.entries, link)
        if (entry->time * 1000 >= (double)start_ms &&
            json_array_size(entries) < MIN(limit, PAGE_MAX) &&
            append_entry(entry, entries, lines) < 0)
            return error_set(err, ENOMEM, "no memory for the log");
    request_reply_json(call->request, 200,
                       v2 ? json_pack("{sO}", "logs", entries)
                          : json_pack("{sO sO}", "logs", lines, "logEntries", entries));
    return 0;
}
