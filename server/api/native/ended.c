/* GET /hutch/v1/ended-sandboxes: those whose logs can still be read, the last to end first. */
#include "server/api/native/routes.h"

#include "common/json.h"
#include "server/api/e2b/page.h"

/* With no owner it lists every key's, and names the keys. */
static int list(const struct call *call, const char *owner, struct error *err)
{
    struct page page;
    const char *id = request_query(call->request, "sandboxID");
    if (*call->registry->options->node)
        return error_set(err, ENOSYS,
                         "Hutch does not offer a list of ended sandboxes in a cluster (--node). "
                         "Their logs can be read by id");
    if (page_read(call->request, &page, err) < 0)
        return error_result(err);
    const struct ended_sandbox *ended;
    TAILQ_FOREACH_REVERSE (ended, &call->registry->logbook.ended, ended_list, link) {
        if ((page.cursor && ended->serial >= page.cursor) || (id && !streq(ended->id, id)) ||
            (owner && !streq(ended->holder->owner, owner)))
            continue;
        const struct key *key = keys_find_hash(call->keys, ended->holder->owner);
        if (!key)
            continue;
        json_t *item = ended_sandbox_describe(ended);
        if (!owner)
            item = json_merge(item, json_pack("{ss}", "key", key->name));
        if (!page_add(&page, item, ended->serial))
            break;
    }
    page_reply(call->request, &page);
    return 0;
}

int native_list_ended(const struct call *call, struct error *err)
{
    return list(call, call->key->hash, err);
}

int native_list_all_ended(const struct call *call, struct error *err)
{
    return list(call, NULL, err);
}
