#include "server/builds/uploads.h"

#include "common/clock.h"

#include <fcntl.h>
#include <stdio.h>

#define LIFETIME_SECONDS 3600.0
#define PER_KEY_MAX 256 /* each takes one of the server's descriptors */

static void close_file(void *owner)
{
    struct upload_file *file = owner;
    close_fd(&file->fd);
}

struct upload_file *upload_file_hold(struct upload_file *file)
{
    if (file)
        file->references++;
    return file;
}

void upload_file_release(struct upload_file **address)
{
    struct upload_file *file = take_pointer(address);
    if (!file || --file->references > 0)
        return;
    charge_done(&file->charge);
    workers_submit(file->store->transfer_workers, &file->closing); /* freeing its blocks is slow */
}

int upload_file_new(struct store *store, const char *owner, uint64_t bytes,
                    struct upload_file **out, struct error *err)
{
    AUTO(upload_file_release) struct upload_file *file = malloc(sizeof *file);
    if (!file)
        return error_errno(err, "take the upload");
    *file =
        (struct upload_file){ .store = store,
                              .fd = -1,
                              .references = 1,
                              .closing = { .run = close_file, .on_done = free, .owner = file } };
    const struct account *account = quota_find_account(store, owner);
    if (!account)
        return error_set(err, ENOMEM, "no memory for a key's account");
    struct quota_terms terms = quota_settle_terms(store, account, 0, 0);
    if (charge_set(&file->charge, store, owner, bytes, err) < 0 ||
        quota_check(store, account, bytes, terms, err) < 0)
        return error_result(err);
    if ((file->fd = openat(store->data_fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)) < 0)
        return error_errno(err, "make a file for the upload");
    *out = take_pointer(&file);
    return 0;
}

static void drop(struct uploads *uploads, struct upload *upload)
{
    TAILQ_REMOVE(&uploads->list, upload, link);
    upload_file_release(&upload->file);
    free(upload);
}

struct upload *uploads_find(struct uploads *uploads, const void *scope, const char *hash)
{
    struct upload *upload;
    TAILQ_FOREACH (upload, &uploads->list, link)
        if (upload->scope == scope && streq(upload->hash, hash))
            break;
    if (upload) {
        upload->used_at = monotonic_seconds();
        TAILQ_REMOVE(&uploads->list, upload, link);
        TAILQ_INSERT_TAIL(&uploads->list, upload, link);
    }
    return upload;
}

struct upload *uploads_find_offer(const struct uploads *uploads, const char *token)
{
    struct upload *upload;
    TAILQ_FOREACH (upload, &uploads->list, link)
        if (secret_matches(token, upload->token))
            return monotonic_seconds() - upload->offered_at < LIFETIME_SECONDS ? upload : NULL;
    return NULL;
}

static void make_room(struct uploads *uploads, const char *owner)
{
    size_t count = 0;
    struct upload *upload, *oldest = NULL;
    TAILQ_FOREACH (upload, &uploads->list, link)
        if (streq(upload->owner, owner) && count++ == 0)
            oldest = upload;
    if (count >= PER_KEY_MAX)
        drop(uploads, oldest);
}

int uploads_offer(struct uploads *uploads, const char *owner, const void *scope, const char *hash,
                  struct upload **out, struct error *err)
{
    double now = monotonic_seconds();
    struct upload *known = uploads_find(uploads, scope, hash);
    if (known) {
        if (now - known->offered_at >= LIFETIME_SECONDS &&
            secret_generate(known->token, sizeof known->token, err) < 0)
            return error_result(err);
        known->offered_at = now;
        *out = known;
        return 0;
    }
    AUTO_FREE struct upload *upload = malloc(sizeof *upload);
    if (!upload)
        return error_errno(err, "offer an upload");
    *upload = (struct upload){ .scope = scope, .offered_at = now, .used_at = now };
    snprintf(upload->owner, sizeof upload->owner, "%s", owner);
    snprintf(upload->hash, sizeof upload->hash, "%s", hash);
    if (secret_generate(upload->token, sizeof upload->token, err) < 0)
        return error_result(err);
    make_room(uploads, owner);
    TAILQ_INSERT_TAIL(&uploads->list, upload, link);
    *out = take_pointer(&upload);
    return 0;
}

void uploads_drop_scope(struct uploads *uploads, const void *scope, double unused_since)
{
    for (struct upload *next = TAILQ_FIRST(&uploads->list), *upload; (upload = next);) {
        next = TAILQ_NEXT(upload, link);
        if (upload->scope == scope && upload->used_at < unused_since)
            drop(uploads, upload);
    }
}

void uploads_expire(struct uploads *uploads)
{
    for (struct upload *next = TAILQ_FIRST(&uploads->list), *upload; (upload = next);) {
        next = TAILQ_NEXT(upload, link);
        if (monotonic_seconds() - upload->used_at >= LIFETIME_SECONDS)
            drop(uploads, upload);
    }
}
