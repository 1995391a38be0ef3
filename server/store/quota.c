#include "server/store/quota.h"

#include "common/buffer.h"
#include "server/base/fairness.h"

#include <search.h>
#include <stdio.h>
#include <sys/statvfs.h>

struct holdings {
    const struct account *left_out;
    struct buffer sizes; /* of uint64_t */
};

static int compare_owners(const void *a, const void *b)
{
    return strcmp(a, b);
}

struct account *quota_find_account(struct store *store, const char *owner)
{
    struct account **slot = tfind(owner, &store->accounts, compare_owners);
    if (slot)
        return *slot;
    AUTO_FREE struct account *account = calloc(1, sizeof *account);
    if (!account)
        return NULL;
    snprintf(account->owner, sizeof account->owner, "%s", owner);
    TAILQ_INIT(&account->queued_transfers);
    return tsearch(account, &store->accounts, compare_owners) ? take_pointer(&account) : NULL;
}

int charge_set(struct charge *charge, struct store *store, const char *owner, uint64_t bytes,
               struct error *err)
{
    struct account *account = quota_find_account(store, owner);
    if (!account)
        return error_set(err, ENOMEM, "no memory for a key's account");
    charge_done(charge);
    *charge = (struct charge){ .store = store, .account = account, .bytes = bytes };
    store->used_bytes += bytes;
    account->used_bytes += bytes;
    return 0;
}

void charge_done(struct charge *charge)
{
    if (!charge->account)
        return;
    charge->store->used_bytes -= charge->bytes;
    charge->account->used_bytes -= charge->bytes;
    *charge = (struct charge){ 0 };
}

static void add_holding(const void *node, VISIT visit, void *context)
{
    struct holdings *holdings = context;
    const struct account *account = *(struct account *const *)node;
    uint64_t bytes = account->used_bytes;
    if ((visit == postorder || visit == leaf) && account != holdings->left_out)
        buffer_append(&holdings->sizes, &bytes, sizeof bytes);
}

static int compare_largest_first(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first < second) - (first > second);
}

/* A key's share is what it could have taken if the keys had come in order of size. */
static uint64_t measure_excess(const struct store *store, const struct account *account,
                               uint64_t shared_bytes)
{
    struct holdings holdings = { .left_out = account };
    twalk_r(store->accounts, add_holding, &holdings);
    uint64_t *sizes = (void *)holdings.sizes.memory, excess_bytes = 0;
    size_t count = buffer_size(&holdings.sizes) / sizeof *sizes;
    if (count > 0)
        qsort(sizes, count, sizeof *sizes, compare_largest_first);

    struct fairness fairness = { .total = shared_bytes, .tenant_count = store->tenant_count };
    for (size_t i = 0; i < count; i++) {
        uint64_t share_bytes = MIN(sizes[i], fairness_room(fairness));
        fairness.used += share_bytes;
        excess_bytes += sizes[i] - share_bytes;
    }
    buffer_done(&holdings.sizes);
    return excess_bytes;
}

struct quota_terms quota_settle_terms(const struct store *store, const struct account *account,
                                      uint64_t exempt_bytes, uint64_t replaced_bytes)
{
    uint64_t shared_bytes = store->quota.total_mb * (uint64_t)MIB;
    struct statvfs disk;
    if (store->tenant_count > 1 && fstatvfs(store->data_fd, &disk) == 0 && disk.f_blocks > 0)
        shared_bytes = MIN(shared_bytes, store->used_bytes + disk.f_bavail * disk.f_frsize);
    return (struct quota_terms){ .exempt_bytes = exempt_bytes,
                                 .replaced_bytes = replaced_bytes,
                                 .shared_bytes = shared_bytes,
                                 .excess_bytes = measure_excess(store, account, shared_bytes) };
}

static uint64_t less(uint64_t bytes, uint64_t part)
{
    return bytes - MIN(bytes, part);
}

int quota_check(const struct store *store, const struct account *account, uint64_t bytes,
                struct quota_terms terms, struct error *err)
{
    struct store_quota quota = store->quota;
    uint64_t held = less(account->used_bytes, bytes + terms.replaced_bytes);
    uint64_t used = less(store->used_bytes, bytes + terms.replaced_bytes + terms.excess_bytes);
    struct fairness fairness = { .total = terms.shared_bytes,
                                 .used = MAX(used, held),
                                 .held = held,
                                 .tenant_count = store->tenant_count };
    if (bytes <= terms.exempt_bytes)
        return 0;
    if (quota.per_key_mb && held + bytes > quota.per_key_mb * (uint64_t)MIB)
        error_format(err, EDQUOT,
                     "this would pass the API key's %u MB of the store (--key-store-mb)",
                     quota.per_key_mb);
    else if (fairness.used + bytes > quota.total_mb * (uint64_t)MIB)
        error_format(err, EDQUOT, "this would pass the store's quota of %u MB (--store-mb)",
                     quota.total_mb);
    else if (bytes > fairness_room(fairness))
        error_format(err, EDQUOT,
                     "this would pass the API key's share of the store's %ju MB (%s); the rest is "
                     "kept for other keys",
                     (uintmax_t)(terms.shared_bytes / MIB),
                     terms.shared_bytes / MIB < quota.total_mb ? "all that its disk holds"
                                                               : "--store-mb");
    else
        return 0;
    return error_advise(err, "Delete snapshots, templates or volumes, or kill paused sandboxes");
}
