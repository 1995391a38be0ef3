#include "server/sandboxes/volume.h"

#include "common/json.h"
#include "server/base/log.h"
#include "server/base/tally.h"
#include "server/host/keeper.h"

#include <search.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
#define KEEPER_TIMEOUT_SECONDS 45.0
#define BEING_MADE_PER_KEY_MAX 64

static int compare_ids(const void *a, const void *b)
{
    return strcmp(a, b);
}

struct volume *volume_find(const struct volumes *volumes, const char *id)
{
    struct volume **slot = tfind(id, &volumes->by_id, compare_ids);
    return slot && volume_is_offered(*slot) ? *slot : NULL;
}

struct volume *volume_find_name(const struct volumes *volumes, const char *owner, const char *name)
{
    struct volume *volume;
    TAILQ_FOREACH (volume, &volumes->list, link)
        if (volume_is_offered(volume) && streq(volume->name, name) && streq(volume->owner, owner))
            return volume;
    return NULL;
}

static void set_state(struct volume *volume, enum volume_state state)
{
    volume->volumes->changing_count -= volume->state != VOLUME_READY;
    volume->volumes->changing_count += state != VOLUME_READY;
    volume->state = state;
}

/* Enters a copy, which is ready. */
static int add(struct volumes *volumes, const struct volume *model, struct volume **out,
               struct error *err)
{
    AUTO_FREE struct volume *volume = malloc(sizeof *volume);
    if (!volume)
        return error_set(err, ENOMEM, "no memory for a volume");
    *volume = *model;
    struct volume **slot = tsearch(volume, &volumes->by_id, compare_ids);
    if (!slot || *slot != volume)
        return error_set(err, ENOMEM, "no memory for a volume");
    volume->volumes = volumes;
    volume->state = VOLUME_READY;
    volume->keeper_answer.fd = -1;
    TAILQ_INIT(&volume->waiters);
    TAILQ_INSERT_TAIL(&volumes->list, volume, link);
    *out = take_pointer(&volume);
    return 0;
}

static void stop_awaiting_keeper(struct volume *volume)
{
    ev_io_stop(volume->volumes->loop, &volume->keeper_answer);
    ev_timer_stop(volume->volumes->loop, &volume->keeper_deadline);
    close_fd(&volume->keeper_answer.fd);
}

static void volume_free(struct volume *volume, const struct error *outcome)
{
    set_state(volume, VOLUME_READY);
    tdelete(volume, &volume->volumes->by_id, compare_ids);
    TAILQ_REMOVE(&volume->volumes->list, volume, link);
    stop_awaiting_keeper(volume);
    waiter_cancel(&volume->recording);
    charge_done(&volume->charge);
    waiters_finish(&volume->waiters, outcome);
    free(volume);
}

static void discard(struct volume *volume, const struct error *outcome)
{
    disks_remove(volume->volumes->disks, volume->disk_id);
    volume_free(volume, outcome);
}

/* One whose file is missing says so when it is used, as a copy from a backup can mend it. */
static int charge(struct volume *volume, uint64_t added_bytes, struct error *err)
{
    uint64_t bytes = 0;
    disks_measure(volume->volumes->disks, volume->disk_id, &bytes, err);
    return charge_set(&volume->charge, volume->volumes->store, volume->owner,
                      bytes + added_bytes + ARCHIVE_OVERHEAD_BYTES, err);
}

int volume_check_quota(struct volume *volume, uint64_t added_bytes, struct error *err)
{
    struct store *store = volume->volumes->store;
    if (!store)
        return 0;
    if (charge(volume, added_bytes, err) < 0)
        return error_result(err);
    const struct account *account = volume->charge.account;
    int result = quota_check(store, account, volume->charge.bytes,
                             quota_settle_terms(store, account, 0, 0), err);
    if (added_bytes > 0)
        charge_set(&volume->charge, store, volume->owner, volume->charge.bytes - added_bytes,
                   &(struct error){ 0 });
    return result;
}

static int record(struct volume *volume, enum record_change kind,
                  void (*on_done)(void *owner, const struct error *err), struct error *err)
{
    char disk[DISK_NAME_BYTES];
    volume->recording = (struct waiter){ .on_done = on_done, .owner = volume };
    if (!volume->volumes->store) {
        waiter_finish(&volume->recording, NULL);
        return 0;
    }
    /* clang-format off */
    json_t *row = json_pack("{ss ss ss ss ss sI}",
        "owner", volume->owner,
        "id", volume->id,
        "name", volume->name,
        "token", volume->token,
        "disk", disk_name(volume->disk_id, disk),
        "size_mb", (json_int_t)volume->size_mb);
    /* clang-format on */
    return store_change(volume->volumes->store, RECORDS_OF_VOLUMES, kind, row, &volume->recording,
                        err);
}

static void become_ready(struct volume *volume, const struct error *outcome)
{
    struct waiters waiters;
    waiters_move(&waiters, &volume->waiters);
    set_state(volume, VOLUME_READY);
    waiters_finish(&waiters, outcome);
}

static void on_deleted(void *owner, const struct error *err)
{
    struct volume *volume = owner;
    if (err) {
        log_error("the volume %s stays in the store: %s", volume->id, err->message);
        become_ready(volume, err);
    } else {
        log_info("volume %s deleted", volume->id);
        discard(volume, NULL);
    }
}

int volume_delete(struct volume *volume, struct waiter *waiter, struct error *err)
{
    set_state(volume, VOLUME_BEING_DELETED);
    waiters_add(&volume->waiters, waiter);
    if (record(volume, RECORD_DELETE, on_deleted, err) == 0)
        return 0;
    if (waiter)
        waiter_cancel(waiter);
    set_state(volume, VOLUME_READY);
    return error_result(err);
}

static void delete_if_revoked(struct volume *volume)
{
    struct error err;
    if (volume->is_revoked && volume->state == VOLUME_READY &&
        volume_delete(volume, NULL, &err) < 0)
        log_error("a revoked key's volume stays: %s", err.message);
}

static void on_recorded(void *owner, const struct error *err)
{
    struct volume *volume = owner;
    if (err) {
        discard(volume, err);
        return;
    }
    log_info("volume %s created", volume->id);
    become_ready(volume, NULL);
    delete_if_revoked(volume);
}

/* Keeps the code that tells a client what to do. Whatever else went wrong is not its doing. */
static void fail_to_make(struct volume *volume, struct error *err)
{
    err->code = err->code == ENOSPC || err->code == EDQUOT ? err->code : EIO;
    discard(volume, error_prefix(err, "the volume could not be made"));
}

static void on_keeper_answer(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    struct volume *volume = watcher->data;
    struct error err;
    int result = keeper_await_answer(watcher->fd, 0, &err);
    stop_awaiting_keeper(volume);
    if (result < 0 || volume_check_quota(volume, 0, &err) < 0 ||
        record(volume, RECORD_PUT, on_recorded, &err) < 0)
        fail_to_make(volume, &err);
}

static void on_keeper_late(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct error err;
    fail_to_make(timer->data, error_format(&err, ETIMEDOUT, "the keeper took over %g s",
                                           KEEPER_TIMEOUT_SECONDS));
}

static int check_request(const struct volumes *volumes, const struct volume_request *request,
                         struct error *err)
{
    size_t length = strspn(request->name, NAME_CHARACTERS), count = 0, unmade_count = 0;
    if (length == 0 || length >= VOLUME_NAME_BYTES || request->name[length])
        return error_set(err, EINVAL, "name must be 1 to %d letters, digits, '_' or '-'",
                         VOLUME_NAME_BYTES - 1);
    const struct volume *volume;
    TAILQ_FOREACH (volume, &volumes->list, link) {
        if (!streq(volume->owner, request->owner))
            continue;
        if (streq(volume->name, request->name))
            return error_set(err, EINVAL, "a volume named '%s' already exists", request->name);
        count++;
        unmade_count += volume->state == VOLUME_BEING_MADE;
    }
    if (count >= VOLUMES_PER_KEY_MAX)
        return error_set(err, EDQUOT, "an API key can have at most %d volumes",
                         VOLUMES_PER_KEY_MAX);
    if (unmade_count >= BEING_MADE_PER_KEY_MAX)
        return error_set(err, EAGAIN, "an API key can create at most %d volumes at once",
                         BEING_MADE_PER_KEY_MAX);
    return 0;
}

int volume_create(struct volumes *volumes, const struct volume_request *request,
                  struct waiter *waiter, char id[VOLUME_ID_BYTES], struct error *err)
{
    struct volume model = { .size_mb = request->size_mb }, *volume;
    snprintf(model.owner, sizeof model.owner, "%s", request->owner);
    snprintf(model.name, sizeof model.name, "%s", request->name);
    if (check_request(volumes, request, err) < 0 ||
        secret_generate(model.id, sizeof model.id, err) < 0 ||
        secret_generate(model.token, sizeof model.token, err) < 0 ||
        add(volumes, &model, &volume, err) < 0)
        return error_result(err);
    int fd = volume_check_quota(volume, 0, err) < 0
                 ? -1
                 : disks_make_volume(volumes->disks, volume->size_mb, &volume->disk_id, err);
    if (fd < 0) {
        if (err->code == EDQUOT)
            tally_refusal(REFUSAL_STORE_FULL);
        volume_free(volume, NULL);
        return error_result(err);
    }
    set_state(volume, VOLUME_BEING_MADE);
    ev_io_init(&volume->keeper_answer, on_keeper_answer, fd, EV_READ);
    ev_timer_init(&volume->keeper_deadline, on_keeper_late, KEEPER_TIMEOUT_SECONDS, 0);
    volume->keeper_answer.data = volume->keeper_deadline.data = volume;
    ev_io_start(volumes->loop, &volume->keeper_answer);
    ev_timer_start(volumes->loop, &volume->keeper_deadline);
    waiters_add(&volume->waiters, waiter);
    memcpy(id, volume->id, sizeof volume->id);
    return 0;
}

void volumes_follow_keys(struct volumes *volumes, const struct keys *keys)
{
    for (struct volume *next = TAILQ_FIRST(&volumes->list), *volume; (volume = next);) {
        next = TAILQ_NEXT(volume, link);
        bool was_orphan = volume->is_orphan;
        volume->is_orphan = !keys_find_hash(keys, volume->owner);
        volume->is_revoked = volume->is_orphan && keys_were_revoked(keys, volume->owner);
        if (volume->is_orphan && !volume->is_revoked && !was_orphan)
            log_warning("the volume %s " RECORD_ORPHAN_MESSAGE, volume->id, volume->owner);
        delete_if_revoked(volume);
    }
}

int volume_load_record(struct volumes *volumes, json_t *row, struct error *err)
{
    struct volume model = { 0 }, *volume;
    if (!RECORD_COPY_TEXT(row, "id", model.id) || !RECORD_COPY_TEXT(row, "owner", model.owner) ||
        !RECORD_COPY_TEXT(row, "name", model.name) ||
        !RECORD_COPY_TEXT(row, "token", model.token) || !record_read_disk_id(row, &model.disk_id) ||
        json_get_unsigned(row, "size_mb", &model.size_mb, err) < 0)
        return error_set(err, EIO, "its record is damaged");
    if (!volumes->disks)
        return error_set(err, ENOTSUP, "it has a disk, which needs the full mode");
    return add(volumes, &model, &volume, err) < 0 ? error_result(err) : charge(volume, 0, err);
}

void volumes_init(struct volumes *volumes, struct ev_loop *loop, struct disks *disks)
{
    *volumes = (struct volumes){ .loop = loop, .disks = disks };
    TAILQ_INIT(&volumes->list);
}

void volumes_done(struct volumes *volumes)
{
    struct error err;
    error_format(&err, ESHUTDOWN, "the server is stopping");
    for (struct volume *next = TAILQ_FIRST(&volumes->list), *volume; (volume = next);) {
        next = TAILQ_NEXT(volume, link);
        volume_free(volume, &err);
    }
}
