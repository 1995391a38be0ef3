/* GET /v2/sandboxes: the caller's own, filtered and paged. The cursor is a sandbox's serial. */
#include "server/e2b/routes.h"

#include "common/json.h"
#include "common/text.h"
#include "server/e2b/describe.h"

#include <inttypes.h>
#include <time.h>

#define PAGE_MAX 100

struct query {
    const char *owner;
    const char *template_id;
    json_t *metadata;
    double started_after;
    bool wants_running;
    bool ascending;
    uint64_t limit;
    uint64_t cursor; /* 0 on the first page */
};

static void query_decode(char *text)
{
    for (char *plus = text; (plus = strchr(plus, '+'));)
        *plus = ' ';
    percent_decode(text);
}

/* The SDKs encode each key and value three times. The HTTP layer has undone one. */
static int read_metadata(const char *text, json_t *out, struct error *err)
{
    AUTO_FREE char *copy = strdup(text);
    if (!copy || !out)
        return error_set(err, ENOMEM, "no memory for the metadata filter");
    for (char *rest = copy, *value; *text && (value = strsep(&rest, "&"));) {
        char *key = strsep(&value, "=");
        for (int pass = 0; value && pass < 2; pass++) {
            query_decode(key);
            query_decode(value);
        }
        if (!value || json_object_set_new(out, key, json_string(value)) < 0)
            return error_set(err, EINVAL, "metadata must be URL-encoded key=value pairs");
    }
    return 0;
}

static int read_states(const char *text, bool *wants_running, struct error *err)
{
    *wants_running = false;
    for (size_t length; *text; text += length + (text[length] == ',')) {
        length = strcspn(text, ",");
        if (length == strlen("running") && skip_prefix(text, "running"))
            *wants_running = true;
        else if (length != strlen("paused") || !skip_prefix(text, "paused"))
            return error_set(err, EINVAL, "state must be running, paused or both");
    }
    return 0;
}

static int read_time(const char *text, double *out, struct error *err)
{
    struct tm fields = { 0 };
    char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &fields);
    double fraction = rest && *rest == '.' ? strtod(rest, &rest) : 0;
    rest = rest ? strptime(rest, "%z", &fields) : NULL;
    if (!rest || *rest)
        return error_set(err, EINVAL, "startedAfter must be an RFC 3339 time with a zone");
    long offset_seconds = fields.tm_gmtoff;
    *out = (double)(timegm(&fields) - offset_seconds) + fraction;
    return 0;
}

static int read_query(const struct request *request, struct query *query, struct error *err)
{
    const char *order = request_query(request, "order"), *limit = request_query(request, "limit");
    const char *cursor = request_query(request, "nextToken"),
               *states = request_query(request, "state");
    const char *after = request_query(request, "startedAfter");
    const char *metadata = request_query(request, "metadata");

    query->template_id = request_query(request, "template");
    query->ascending = order && streq(order, "asc");
    if (order && !query->ascending && !streq(order, "desc"))
        return error_set(err, EINVAL, "order must be asc or desc");
    if (limit && (!parse_unsigned(limit, PAGE_MAX, &query->limit) || query->limit == 0))
        return error_set(err, EINVAL, "limit must be from 1 to %d", PAGE_MAX);
    if (cursor && *cursor && !parse_unsigned(cursor, UINT64_MAX, &query->cursor))
        return error_set(err, EINVAL, "nextToken is not one that this server gave out");
    if ((states && *states && read_states(states, &query->wants_running, err) < 0) ||
        (after && read_time(after, &query->started_after, err) < 0))
        return error_result(err);
    return metadata ? read_metadata(metadata, query->metadata, err) : 0;
}

static bool matches(const struct query *query, const struct sandbox *sandbox)
{
    bool past_cursor = query->ascending ? sandbox->serial > query->cursor
                                        : query->cursor == 0 || sandbox->serial < query->cursor;
    if (!sandbox_is_running(sandbox) || !query->wants_running || !past_cursor ||
        !streq(sandbox->owner, query->owner) || sandbox->started_at < query->started_after ||
        (query->template_id && !streq(query->template_id, sandbox->template_id)))
        return false;

    const char *key;
    json_t *value;
    json_object_foreach (query->metadata, key, value)
        if (!json_equal(value, json_object_get(sandbox->metadata, key)))
            return false;
    return true;
}

static struct sandbox *next_match(const struct query *query, const struct sandbox_list *all,
                                  struct sandbox *after)
{
    struct sandbox *sandbox = after;
    do {
        if (query->ascending)
            sandbox = sandbox ? TAILQ_NEXT(sandbox, link) : TAILQ_FIRST(all);
        else
            sandbox =
                sandbox ? TAILQ_PREV(sandbox, sandbox_list, link) : TAILQ_LAST(all, sandbox_list);
    } while (sandbox && !matches(query, sandbox));
    return sandbox;
}

int e2b_list(const struct call *call, struct error *err)
{
    AUTO_JSON json_t *metadata = json_object();
    struct query query = {
        .owner = call->key->hash, .metadata = metadata, .wants_running = true, .limit = PAGE_MAX
    };
    if (read_query(call->request, &query, err) < 0)
        return error_result(err);

    AUTO_JSON json_t *page = json_array();
    char cursor[24] = "";
    struct sandbox *sandbox = NULL;
    while ((sandbox = next_match(&query, &call->registry->sandboxes, sandbox)) &&
           json_array_size(page) < query.limit) {
        if (json_array_append_new(page, describe_listed(sandbox)) < 0)
            return error_set(err, ENOMEM, "no memory for the listing");
        snprintf(cursor, sizeof cursor, "%" PRIu64, sandbox->serial);
    }
    request_reply_json(call->request, 200, take_pointer(&page));
    if (sandbox)
        request_add_reply_header(call->request, "X-Next-Token", cursor);
    return 0;
}
