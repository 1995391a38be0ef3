#include "server/sandboxes/record.h"

#include "common/json.h"

static json_t *write_lifecycle(const struct lifecycle *lifecycle)
{
    /* clang-format off */
    return json_pack("{sI sI sb sb sb}",
        "timeout_seconds", (json_int_t)lifecycle->timeout_seconds,
        "retention_seconds", (json_int_t)lifecycle->retention_seconds,
        "pauses_on_timeout", lifecycle->pauses_on_timeout,
        "timeout_keeps_memory", lifecycle->timeout_keeps_memory,
        "resumes_on_use", lifecycle->resumes_on_use);
    /* clang-format on */
}

static int read_lifecycle(const json_t *json, struct lifecycle *out, struct error *err)
{
    if (json_get_unsigned(json, "timeout_seconds", &out->timeout_seconds, err) < 0 ||
        json_get_unsigned(json, "retention_seconds", &out->retention_seconds, err) < 0 ||
        json_get_bool(json, "pauses_on_timeout", &out->pauses_on_timeout, err) < 0 ||
        json_get_bool(json, "timeout_keeps_memory", &out->timeout_keeps_memory, err) < 0)
        return error_result(err);
    return json_get_bool(json, "resumes_on_use", &out->resumes_on_use, err);
}

json_t *record_add_image(json_t *row, struct image_digest image)
{
    char name[IMAGE_NAME_BYTES];
    if (image_is_none(image))
        return row;
    return json_merge(row, json_pack("{ss}", "image", image_name(image, name)));
}

bool record_read_image(const json_t *row, struct image_digest *out)
{
    const json_t *name = json_get(row, "image");
    *out = (struct image_digest){ 0 };
    return !name || image_parse_name(json_plain_text(name) ?: "", out);
}

bool record_read_disk_id(const json_t *row, uint64_t *out)
{
    const json_t *name = json_get(row, "disk");
    *out = 0;
    return !name || (disk_parse_name(json_plain_text(name) ?: "", out) && *out);
}

json_t *record_make_row(const struct sandbox_record *record)
{
    char disk[DISK_NAME_BYTES];
    /* clang-format off */
    json_t *row = json_pack("{ss ss ss ss ss ss sO? sO? so ss ss sb sb sb sf sf sO? ss? sO? sb}",
        "owner", record->owner,
        "id", record->id,
        "template", record->settings->name,
        "template_id", record->template_id,
        "envd_token", record->envd_token,
        "traffic_token", record->traffic_token,
        "metadata", record->metadata,
        "network_rules", record->network_rules,
        "lifecycle", write_lifecycle(&record->lifecycle),
        "idempotency_key_sha256", record->origin.key,
        "idempotency_body_sha256", record->origin.body,
        "is_paused", record->state == SANDBOX_PAUSED,
        "was_paused", record->was_paused,
        "ran_on", record->has_unsaved_work,
        "started_at", record->started_at,
        "ends_at", record->ends_at,
        "not_carried", record->not_carried,
        "disk", record->disk.id ? disk_name(record->disk.id, disk) : NULL,
        "envs", record->envs,
        "was_loaded", record->was_loaded);
    /* clang-format on */
    if (record->ports)
        row = json_merge(row, json_pack("{sO}", "ports", record->ports));
    row = json_merge(row, json_pack("{sO?}", "volume_mounts", record->volume_mounts));
    if (record->profile)
        row = json_merge(row, json_pack("{sO}", "profile", record->profile));
    if (record->archive)
        row = archive_add_to_row(record->archive, row);
    return layer_add_to_row(record->layer, record_add_image(row, record->disk.image));
}

int record_write(struct store *store, const struct sandbox_record *record, struct waiter *waiter,
                 struct error *err)
{
    if (!record_is_stored(record)) {
        waiter_finish(waiter, NULL);
        return 0;
    }
    return store_change(store, RECORDS_OF_SANDBOXES, RECORD_PUT, record_make_row(record), waiter,
                        err);
}

int record_write_first(struct store *store, const struct sandbox_record *record,
                       struct waiter *waiter, struct error *err)
{
    return store_add_sandbox(store, record_make_row(record), waiter, err);
}

int record_delete(struct store *store, const struct sandbox_record *record, struct waiter *waiter,
                  struct error *err)
{
    return store_change(store, RECORDS_OF_SANDBOXES, RECORD_DELETE,
                        json_pack("{ss ss}", "owner", record->owner, "id", record->id), waiter,
                        err);
}

int record_read_live(struct store *store, const struct template_list *templates, json_t *row,
                     struct sandbox_record *out, struct error *err)
{
    char template_name[TEMPLATE_NAME_BYTES];
    if (!RECORD_COPY_TEXT(row, "id", out->id) || !RECORD_COPY_TEXT(row, "owner", out->owner) ||
        !RECORD_COPY_TEXT(row, "envd_token", out->envd_token) ||
        !RECORD_COPY_TEXT(row, "traffic_token", out->traffic_token) ||
        !RECORD_COPY_TEXT(row, "template_id", out->template_id) ||
        !RECORD_COPY_TEXT(row, "template", template_name) ||
        !record_read_disk_id(row, &out->disk.id) || !record_read_image(row, &out->disk.image) ||
        (out->disk.id && !json_get(row, "image") && !json_get(row, "layer")))
        return error_set(err, EIO, "its record is damaged");
    /* Both are empty if it was made without such a key. */
    RECORD_COPY_TEXT(row, "idempotency_key_sha256", out->origin.key);
    RECORD_COPY_TEXT(row, "idempotency_body_sha256", out->origin.body);
    out->profile = json_incref(json_get(row, "profile"));
    out->metadata = json_incref(json_get(row, "metadata"));
    out->network_rules = json_incref(json_get(row, "network_rules"));
    out->ports = json_incref(json_get(row, "ports"));
    out->volume_mounts = json_incref(json_get(row, "volume_mounts"));
    out->state = json_is_true(json_get(row, "is_paused")) ? SANDBOX_PAUSED : SANDBOX_RUNNING;
    out->started_at = json_number_value(json_get(row, "started_at"));
    out->ends_at = json_number_value(json_get(row, "ends_at"));
    out->was_paused = json_is_true(json_get(row, "was_paused"));
    out->not_carried = json_incref(json_get(row, "not_carried"));
    out->envs = json_incref(json_get(row, "envs"));
    out->has_unsaved_work = json_is_true(json_get(row, "ran_on"));
    out->was_loaded = json_is_true(json_get(row, "was_loaded"));
    if (template_list_find_stored(templates, template_name, &out->settings, err) < 0 ||
        read_lifecycle(json_get(row, "lifecycle"), &out->lifecycle, err) < 0)
        return error_result(err);
    return json_get(row, "archive") ? archive_from_row(store, row, &out->archive, err) : 0;
}

int record_read(struct store *store, const struct template_list *templates, json_t *row,
                struct sandbox_record *out, struct error *err)
{
    if (record_read_live(store, templates, row, out, err) < 0)
        return error_result(err);
    return record_is_stored(out) ? 0 : error_set(err, EIO, "its record is damaged");
}

void record_done(struct sandbox_record *record)
{
    archive_release(&record->archive);
    charge_done(&record->disk_charge);
    layer_release(&record->layer);
    json_decref(record->envs);
    json_decref(record->network_rules);
    json_decref(record->ports);
    json_decref(record->volume_mounts);
    json_decref(record->not_carried);
    json_decref(record->metadata);
    json_decref(record->profile);
}

uint64_t record_serial_after(uint64_t previous, double unix_time)
{
    return MAX(previous + 1, (uint64_t)(MIN(MAX(unix_time, 0), UINT32_MAX) * 1e6));
}
