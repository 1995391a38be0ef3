#include "server/sandboxes/snapshot.h"

#include "common/json.h"
#include "server/base/log.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
#define NAME_MAX_LENGTH 128
#define TAG_MAX_LENGTH 64

struct snapshot_edit {
    struct snapshots *snapshots;
    enum record_change kind;
    struct snapshot *snapshot; /* a copy of its own */
    struct waiter recording;
    struct waiters waiters;
    LIST_ENTRY(snapshot_edit) link;
};

int snapshot_make_id(const char *name, char out[TEMPLATE_ID_BYTES], struct error *err)
{
    size_t length = strspn(name, NAME_CHARACTERS "/");
    const char *tag = name[length] == ':' ? name + length + 1 : "default";
    size_t tag_length = strspn(tag, NAME_CHARACTERS);
    if (length == 0 || length > NAME_MAX_LENGTH || (name[length] && name[length] != ':') ||
        tag_length == 0 || tag_length > TAG_MAX_LENGTH || tag[tag_length])
        return error_set(err, EINVAL,
                         "name must be up to %d letters, digits, '.', '_', '-' or '/', and may end "
                         "in a :TAG of up to %d",
                         NAME_MAX_LENGTH, TAG_MAX_LENGTH);
    snprintf(out, TEMPLATE_ID_BYTES, "%.*s:%.*s", (int)length, name, (int)tag_length, tag);
    return 0;
}

struct snapshot *snapshot_find(const struct snapshots *snapshots, const char *owner,
                               const char *name)
{
    char id[TEMPLATE_ID_BYTES];
    struct error malformed;
    if (snapshot_make_id(name, id, &malformed) < 0)
        return NULL;
    struct snapshot *snapshot;
    TAILQ_FOREACH (snapshot, &snapshots->list, link)
        if (streq(snapshot->id, id) && streq(snapshot->owner, owner))
            return snapshot;
    return NULL;
}

bool snapshot_is_changing(const struct snapshots *snapshots, const struct snapshot *snapshot)
{
    const struct snapshot_edit *edit;
    LIST_FOREACH (edit, &snapshots->edits, link)
        if (streq(edit->snapshot->id, snapshot->id) &&
            streq(edit->snapshot->owner, snapshot->owner))
            return true;
    return false;
}

static void snapshot_free(struct snapshot *snapshot)
{
    if (!snapshot)
        return;
    json_decref(snapshot->not_carried);
    json_decref(snapshot->profile);
    archive_release(&snapshot->archive);
    layer_release(&snapshot->layer);
    free(snapshot);
}

static void insert(struct snapshots *snapshots, struct snapshot *snapshot)
{
    const struct snapshot *last = TAILQ_LAST(&snapshots->list, snapshot_list);
    snapshot->serial = record_serial_after(last ? last->serial : 0, snapshot->created_at);
    TAILQ_INSERT_TAIL(&snapshots->list, snapshot, link);
}

static void forget(struct snapshots *snapshots, struct snapshot *snapshot)
{
    if (snapshot)
        TAILQ_REMOVE(&snapshots->list, snapshot, link);
    snapshot_free(snapshot);
}

/* Edits finish in the order in which they were written, so the list follows the table. */
static void on_recorded(void *owner, const struct error *err)
{
    AUTO_FREE struct snapshot_edit *edit = owner;
    struct snapshots *snapshots = edit->snapshots;
    LIST_REMOVE(edit, link);
    if (!err)
        forget(snapshots, snapshot_find(snapshots, edit->snapshot->owner, edit->snapshot->id));
    if (!err && edit->kind == RECORD_PUT)
        insert(snapshots, take_pointer(&edit->snapshot));
    if (err && TAILQ_EMPTY(&edit->waiters))
        log_error("the snapshot %s could not be changed: %s", edit->snapshot->id, err->message);
    snapshot_free(edit->snapshot);
    waiters_finish(&edit->waiters, err);
}

static json_t *make_row(const struct snapshot *snapshot)
{
    /* clang-format off */
    json_t *row = json_pack("{ss ss ss ss sb sf sO? sO}",
        "owner", snapshot->owner,
        "id", snapshot->id,
        "template", snapshot->template_name,
        "sandbox_id", snapshot->sandbox_id,
        "is_named", snapshot->is_named,
        "created_at", snapshot->created_at,
        "profile", snapshot->profile,
        "not_carried", snapshot->not_carried);
    /* clang-format on */
    row = layer_add_to_row(snapshot->layer, archive_add_to_row(snapshot->archive, row));
    return record_add_image(row, snapshot->image);
}

static int start_edit(struct snapshots *snapshots, enum record_change kind,
                      const struct snapshot *snapshot, struct waiter *waiter, struct error *err)
{
    AUTO_FREE struct snapshot_edit *edit = malloc(sizeof *edit);
    AUTO_FREE struct snapshot *copy = malloc(sizeof *copy);
    if (!edit || !copy)
        return error_set(err, ENOMEM, "no memory for a snapshot");
    *edit = (struct snapshot_edit){ .snapshots = snapshots,
                                    .kind = kind,
                                    .recording = { .on_done = on_recorded, .owner = edit } };
    if (store_change(snapshots->store, RECORDS_OF_SNAPSHOTS, kind, make_row(snapshot),
                     &edit->recording, err) < 0)
        return error_result(err);
    *copy = *snapshot;
    json_incref(copy->not_carried);
    json_incref(copy->profile);
    archive_hold(copy->archive);
    layer_hold(copy->layer);
    edit->snapshot = take_pointer(&copy);
    LIST_INSERT_HEAD(&snapshots->edits, edit, link);
    TAILQ_INIT(&edit->waiters);
    waiters_add(&take_pointer(&edit)->waiters, waiter);
    return 0;
}

int snapshot_add(struct snapshots *snapshots, const struct snapshot *snapshot,
                 struct waiter *waiter, struct error *err)
{
    return start_edit(snapshots, RECORD_PUT, snapshot, waiter, err);
}

int snapshot_delete(struct snapshots *snapshots, const struct snapshot *snapshot,
                    struct waiter *waiter, struct error *err)
{
    return start_edit(snapshots, RECORD_DELETE, snapshot, waiter, err);
}

void snapshots_follow_keys(struct snapshots *snapshots, const struct keys *keys)
{
    struct snapshot *snapshot;
    struct error err;
    TAILQ_FOREACH (snapshot, &snapshots->list, link) {
        bool was_orphan = snapshot->is_orphan;
        snapshot->is_orphan = !keys_find_hash(keys, snapshot->owner);
        if (snapshot->is_orphan && keys_were_revoked(keys, snapshot->owner)) {
            if (snapshot_delete(snapshots, snapshot, NULL, &err) < 0)
                log_error("a revoked key's snapshot stays: %s", err.message);
        } else if (snapshot->is_orphan && !was_orphan) {
            log_warning("the snapshot %s " RECORD_ORPHAN_MESSAGE, snapshot->id, snapshot->owner);
        }
    }
}

int snapshot_load_record(struct snapshots *snapshots, struct layers *layers, json_t *row,
                         struct error *err)
{
    AUTO_FREE struct snapshot *snapshot = calloc(1, sizeof *snapshot);
    if (!snapshot)
        return error_errno(err, "load it");
    if (!RECORD_COPY_TEXT(row, "id", snapshot->id) ||
        !RECORD_COPY_TEXT(row, "owner", snapshot->owner) ||
        !RECORD_COPY_TEXT(row, "sandbox_id", snapshot->sandbox_id) ||
        !RECORD_COPY_TEXT(row, "template", snapshot->template_name) ||
        !record_read_image(row, &snapshot->image))
        return error_set(err, EIO, "its record is damaged");
    AUTO_LAYER struct layer *layer = NULL;
    if (layer_from_row(layers, row, &layer, err) < 0 ||
        archive_from_row(snapshots->store, row, &snapshot->archive, err) < 0)
        return error_result(err);
    snapshot->layer = take_pointer(&layer);
    snapshot->is_named = json_is_true(json_get(row, "is_named"));
    snapshot->created_at = json_number_value(json_get(row, "created_at"));
    snapshot->profile = json_incref(json_get(row, "profile"));
    snapshot->not_carried = json_incref(json_object_get(row, "not_carried"));
    insert(snapshots, take_pointer(&snapshot));
    return 0;
}

void snapshots_free(struct snapshots *snapshots)
{
    while (!TAILQ_EMPTY(&snapshots->list))
        forget(snapshots, TAILQ_FIRST(&snapshots->list));
}
