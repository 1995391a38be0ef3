/* GET /v2/sandboxes: the caller's own, or for an administrator every key's, filtered and paged. The
 * cursor is a sandbox's serial. */
#include "server/api/e2b/routes.h"

#include "common/json.h"
#include "server/api/e2b/describe.h"
#include "server/api/e2b/fields.h"
#include "server/api/e2b/page.h"
#include "server/api/e2b/template_path.h"

#include <microhttpd.h>
#include <time.h>

struct query {
    const char *owner; /* NULL for any */
    const char *template_id;
    json_t *metadata;
    double started_after;
    bool wants_running, wants_paused;
    bool ascending;
    struct page page;
};

static void query_decode(char *text)
{
    for (char *plus = text; (plus = strchr(plus, '+'));)
        *plus = ' ';
    MHD_http_unescape(text);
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

static int read_states(const char *text, struct query *query, struct error *err)
{
    query->wants_running = query->wants_paused = false;
    for (size_t length; *text; text += length + (text[length] == ',')) {
        length = strcspn(text, ",");
        if (length == strlen("running") && skip_prefix(text, "running"))
            query->wants_running = true;
        else if (length == strlen("paused") && skip_prefix(text, "paused"))
            query->wants_paused = true;
        else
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
    const char *order = request_query(request, "order");
    const char *states = request_query(request, "state");
    const char *after = request_query(request, "startedAfter");
    const char *metadata = request_query(request, "metadata");

    query->template_id = request_query(request, "template");
    query->ascending = order && streq(order, "asc");
    if (order && !query->ascending && !streq(order, "desc"))
        return error_set(err, EINVAL, "order must be asc or desc");
    if (page_read(request, &query->page, err) < 0 ||
        (states && *states && read_states(states, query, err) < 0) ||
        (after && read_time(after, &query->started_after, err) < 0))
        return error_result(err);
    return metadata ? read_metadata(metadata, query->metadata, err) : 0;
}

static bool matches(const struct query *query, const struct sandbox *sandbox)
{
    uint64_t cursor = query->page.cursor;
    bool past_cursor =
        query->ascending ? sandbox->serial > cursor : !cursor || sandbox->serial < cursor;
    bool is_wanted =
        sandbox->record.state == SANDBOX_PAUSED ? query->wants_paused : query->wants_running;
    if (!sandbox_is_visible(sandbox) || !is_wanted || !past_cursor ||
        (query->owner && !streq(sandbox->record.owner, query->owner)) ||
        sandbox->record.started_at < query->started_after ||
        (query->template_id && !streq(query->template_id, sandbox->record.template_id)))
        return false;

    const char *key;
    json_t *value;
    json_object_foreach (query->metadata, key, value)
        if (!json_equal(value, json_object_get(sandbox->record.metadata, key)))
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

/* Gives the id for which the name of one of the caller's templates stands. */
static const char *resolve_template(const struct call *call, const char *name,
                                    struct template_choice *choice)
{
    struct error unknown; /* sandboxes outlive their snapshot */
    struct template_path path;
    if (template_path_find(call, name, strlen(name), &path, &unknown) == 0 && path.tpl)
        return path.tpl->id;
    return fields_find_template(call, name, choice, &unknown) == 0 ? choice->id : name;
}

/* The sandboxes of a key that is missing are not offered, even to an administrator. */
static bool add_with_owner(struct page *page, const struct keys *keys,
                           const struct sandbox *sandbox)
{
    const struct key *owner = keys_find_hash(keys, sandbox->record.owner);
    return !owner ||
           page_add(page,
                    json_merge(describe_listed(sandbox), json_pack("{ss}", "key", owner->name)),
                    sandbox->serial);
}

static int list(const struct call *call, const char *owner, bool wants_paused, struct error *err)
{
    AUTO_JSON json_t *metadata = json_object();
    struct query query = {
        .owner = owner, .metadata = metadata, .wants_running = true, .wants_paused = wants_paused
    };
    if (read_query(call->request, &query, err) < 0)
        return error_result(err);
    struct template_choice choice;
    if (query.template_id)
        query.template_id = resolve_template(call, query.template_id, &choice);

    struct sandbox *sandbox = NULL;
    while ((sandbox = next_match(&query, &call->registry->sandboxes, sandbox)) &&
           (call->admin ? add_with_owner(&query.page, call->keys, sandbox)
                        : page_add(&query.page, describe_listed(sandbox), sandbox->serial)))
        continue;
    page_reply(call->request, &query.page);
    return 0;
}

/* The older route has no paused ones. */
int e2b_list(const struct call *call, struct error *err)
{
    return list(call, call->key->hash, skip_prefix(request_path(call->request), "/v2/"), err);
}

int e2b_list_across_keys(const struct call *call, struct error *err)
{
    const char *name = request_query(call->request, "key");
    if (!name)
        return list(call, NULL, true, err);
    struct call narrowed = *call;
    if (!(narrowed.key = keys_find_name(call->keys, name)))
        return error_set(err, ENOENT, "key must be the name of a key");
    return list(&narrowed, narrowed.key->hash, true, err);
}
