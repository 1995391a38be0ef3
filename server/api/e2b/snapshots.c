/* Making, listing and deleting snapshots. To the SDKs a snapshot is a kind of template. */
#include "server/api/e2b/routes.h"

#include "common/json.h"
#include "common/text.h"
#include "server/api/e2b/cluster.h"
#include "server/api/e2b/later.h"
#include "server/api/e2b/page.h"
#include "server/api/e2b/template_path.h"
#include "server/sandboxes/saving.h"

#define MADE_UP_NAME_BYTES (20 + 1)

struct making {
    struct request *request; /* NULL once the client has left */
    struct snapshot snapshot;
    struct waiter waiter;
    json_t *reply;
};

static json_t *describe_snapshot(const struct snapshot *snapshot)
{
    char created[TIMESTAMP_BYTES];
    /* clang-format off */
    return json_pack("{ss s[s*] ss ss sI sO}",
        "snapshotID", snapshot->id,
        "names", snapshot->is_named ? snapshot->id : NULL,
        "sandboxID", snapshot->sandbox_id,
        "createdAt", format_timestamp(snapshot->created_at, created),
        "sizeBytes", (json_int_t)snapshot->archive->bytes,
        "notCarried", snapshot->not_carried);
    /* clang-format on */
}

static void finish(void *owner, const struct error *err)
{
    AUTO_FREE struct making *making = owner;
    if (making->request && err)
        request_fail(making->request, err);
    else if (making->request)
        request_reply_json(making->request, 201, take_pointer(&making->reply));
    json_decref(making->reply);
}

static void on_copied(void *owner, struct sandbox *source, struct archive *archive,
                      json_t *not_carried, const struct error *failure)
{
    struct making *making = owner;
    /* Nobody could ask for one without a name whose id was never told. */
    if (failure || (!making->request && !making->snapshot.is_named)) {
        finish(making, failure);
        return;
    }
    making->snapshot.created_at = ev_now(source->registry->supply.loop);
    making->snapshot.profile = source->record.profile;
    making->snapshot.archive = archive;
    making->snapshot.not_carried = not_carried;
    making->reply = describe_snapshot(&making->snapshot);
    sandbox_log_tell(&source->log,
                     ENTRY_INFO(ENTRY_COPY, json_pack("{ss}", "snapshotID", making->snapshot.id)),
                     "was copied for the snapshot %s", making->snapshot.id);
    struct error err;
    if (snapshot_add(&source->registry->snapshots, &making->snapshot, &making->waiter, &err) < 0)
        finish(making, &err);
}

static void on_client_left(void *owner)
{
    struct making *making = owner;
    making->request = NULL;
}

/* With or without a tag. */
static bool names_template(const struct template_list *templates, const char *id)
{
    char name[TEMPLATE_ID_BYTES];
    snprintf(name, sizeof name, "%.*s", (int)MIN(strcspn(id, ":"), sizeof name), id);
    return template_list_get(templates, name) != NULL;
}

static int read_snapshot(const struct call *call, struct snapshot *out, struct error *err)
{
    const struct sandbox_record *source = &call->sandbox->record;
    char made_up[MADE_UP_NAME_BYTES];
    const char *name = made_up;
    if (secret_generate(made_up, sizeof made_up, err) < 0 ||
        json_get_text(call->body, "name", &name, err) < 0 ||
        snapshot_make_id(name, out->id, err) < 0)
        return error_result(err);
    if (names_template(call->registry->templates, name))
        return error_set(err, EINVAL, "name: '%s' is one of the server's templates", name);
    struct template_path path;
    if (template_path_find(call, name, strcspn(name, ":"), &path, err) == 0 && path.tpl)
        return error_set(err, EALREADY, "name: '%s' is one of this key's templates", name);
    out->is_named = name != made_up;
    out->image = source->disk.image;
    out->layer = source->layer;
    memcpy(out->owner, source->owner, sizeof out->owner);
    memcpy(out->sandbox_id, source->id, sizeof out->sandbox_id);
    memcpy(out->template_name, source->settings->name, sizeof out->template_name);
    return 0;
}

int e2b_create_snapshot(const struct call *call, struct error *err)
{
    static const struct request_ops ops = { .on_close = on_client_left };
    AUTO_FREE struct making *making = malloc(sizeof *making);
    if (!making)
        return error_errno(err, "make a snapshot");
    *making = (struct making){ .request = call->request,
                               .waiter = { .on_done = finish, .owner = making } };
    struct copy_request copy = {
        .with_variables = true, .is_lasting = true, .on_copied = on_copied, .owner = making
    };
    if (read_snapshot(call, &making->snapshot, err) < 0 ||
        json_get_bool(call->body, "memory", &copy.with_variables, err) < 0 ||
        sandbox_copy(call->sandbox, &copy, err) < 0)
        return error_result(err);
    request_attach(call->request, &ops, take_pointer(&making));
    return 0;
}

/* A name without a tag matches every tag. */
static bool has_name(const struct snapshot *snapshot, const char *name)
{
    const char *rest = skip_prefix(snapshot->id, name);
    return rest && (!*rest || *rest == ':');
}

int e2b_list_snapshots(const struct call *call, struct error *err)
{
    const char *source = request_query(call->request, "sandboxID");
    const char *name = request_query(call->request, "name");
    struct page page;
    if (page_read(call->request, &page, err) < 0)
        return error_result(err);

    const struct snapshot *snapshot;
    TAILQ_FOREACH_REVERSE (snapshot, &call->registry->snapshots.list, snapshot_list, link) {
        bool matches = streq(snapshot->owner, call->key->hash) &&
                       (!page.cursor || snapshot->serial < page.cursor) &&
                       (!source || streq(snapshot->sandbox_id, source)) &&
                       (!name || has_name(snapshot, name));
        if (matches && !page_add(&page, describe_snapshot(snapshot), snapshot->serial))
            break;
    }
    page_reply(call->request, &page);
    return 0;
}

int e2b_delete_snapshot(const struct call *call, const struct snapshot *snapshot, struct error *err)
{
    if (!cluster_may_delete(call, snapshot))
        return error_set(err, EALREADY, "the snapshot %s has changed", snapshot->id);
    struct later *later = later_new(call, NULL, err);
    if (!later)
        return error_result(err);
    return later_started(
        later, snapshot_delete(&call->registry->snapshots, snapshot, &later->waiter, err));
}
