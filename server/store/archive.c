#include "server/store/archive.h"

#include "common/json.h"

#include <stdio.h>

static void charge(struct archive *archive, uint64_t bytes)
{
    archive->store->used_bytes += bytes;
    archive->account->used_bytes += bytes;
}

uint64_t archive_cost_bytes(const struct archive *archive)
{
    return archive ? ARCHIVE_OVERHEAD_BYTES + archive->bytes : 0;
}

int archive_check_quota(const struct archive *archive, uint64_t other_bytes, struct error *err)
{
    return quota_check(archive->store, archive->account, archive_cost_bytes(archive) + other_bytes,
                       archive->terms, err);
}

int archive_grow(struct archive *archive, uint64_t bytes, struct error *err)
{
    archive->bytes += bytes;
    archive->store->saved_bytes += bytes;
    charge(archive, bytes);
    return archive_check_quota(archive, 0, err);
}

static void remove_unless_named(void *owner)
{
    const struct archive *archive = owner;
    if (!records_may_name_archive(archive->store->db, archive->name))
        unlinkat(archive->store->data_fd, archive->name, 0);
}

static struct archive *allocate(struct store *store, const char *owner, const char *name,
                                uint64_t bytes)
{
    struct account *account = quota_find_account(store, owner);
    struct archive *archive = account ? malloc(sizeof *archive) : NULL;
    if (!archive)
        return NULL;
    *archive = (struct archive){
        .store = store,
        .account = account,
        .bytes = bytes,
        .references = 1,
        .removal = { .run = remove_unless_named, .on_done = free, .owner = archive },
    };
    snprintf(archive->name, sizeof archive->name, "%s", name);
    charge(archive, ARCHIVE_OVERHEAD_BYTES + bytes);
    return archive;
}

int archive_new(struct store *store, const char *owner, uint64_t replaced_bytes,
                uint64_t exempt_bytes, struct archive **out, struct error *err)
{
    char name[ARCHIVE_NAME_BYTES] = ARCHIVE_PREFIX;
    size_t prefix_length = strlen(name);
    if (secret_generate(name + prefix_length, sizeof name - prefix_length, err) < 0)
        return error_result(err);
    AUTO_ARCHIVE struct archive *archive = allocate(store, owner, name, 0);
    if (!archive)
        return error_set(err, ENOMEM, "no memory for an archive");
    archive->terms = quota_settle_terms(store, archive->account, exempt_bytes, replaced_bytes);
    if (archive_check_quota(archive, 0, err) < 0)
        return error_result(err);
    *out = take_pointer(&archive);
    return 0;
}

int archive_from_row(struct store *store, json_t *row, struct archive **out, struct error *err)
{
    const char *owner, *name, *checksum;
    json_int_t bytes;
    int has_variables;
    if (json_unpack(row, "{ss ss sI ss sb}", "owner", &owner, "archive", &name, "archive_bytes",
                    &bytes, "archive_checksum", &checksum, "has_variables", &has_variables) < 0 ||
        !skip_prefix(name, ARCHIVE_PREFIX) || strchr(name, '/') || bytes < 0 ||
        !checksum_is_well_formed(checksum))
        return error_set(err, EIO, "its record is damaged");
    struct archive *archive = allocate(store, owner, name, (uint64_t)bytes);
    if (!archive)
        return error_set(err, ENOMEM, "no memory for an archive");
    snprintf(archive->checksum, sizeof archive->checksum, "%s", checksum);
    archive->is_lasting = true;
    archive->has_variables = has_variables;
    *out = archive;
    return 0;
}

json_t *archive_add_to_row(const struct archive *archive, json_t *row)
{
    return json_merge(row, json_pack("{ss sI ss sb}", "archive", archive->name, "archive_bytes",
                                     (json_int_t)archive->bytes, "archive_checksum",
                                     archive->checksum, "has_variables", archive->has_variables));
}

struct archive *archive_hold(struct archive *archive)
{
    if (archive)
        archive->references++;
    return archive;
}

void archive_release(struct archive **address)
{
    struct archive *archive = take_pointer(address);
    if (!archive || --archive->references > 0)
        return;
    charge(archive, -archive_cost_bytes(archive));
    /* It runs after every change that was asked for, and so sees what the records will say. */
    workers_submit(archive->store->record_worker, &archive->removal);
}
