/* One sandbox's history, or the newest sample of several. Running ones are sampled first. */
#include "server/api/e2b/routes.h"

#include "common/text.h"
#include "server/api/e2b/describe.h"
#include "server/api/e2b/page.h"

#include <math.h>

#define IDS_MAX 100

struct reading {
    struct request *request;
    const struct registry *registry;
    void (*reply)(const struct reading *reading);
    uint64_t start, end; /* Unix seconds, both included */
    size_t count, unfinished;
    struct {
        char id[SANDBOX_ID_BYTES]; /* it may end meanwhile */
        struct waiter waiter;
    } sandboxes[IDS_MAX];
};

/* Times are whole seconds, as are the bounds that clients compare them with. */
static json_t *describe_sample(const struct sandbox *sandbox, const struct sample *sample)
{
    const struct sandbox_limits *limits = sandbox_get_limits(sandbox);
    uint32_t cpu_count = describe_cpu_count(limits);
    double cpu_share = MIN((double)sample->cpu_seconds / sample->span_seconds / cpu_count, 1);
    char time[TIMESTAMP_BYTES];
    /* clang-format off */
    return json_pack("{ss sI si sf sI sI sI sI sI}",
        "timestamp", format_timestamp(floor(sample->time), time),
        "timestampUnix", (json_int_t)sample->time,
        "cpuCount", (int)cpu_count,
        "cpuUsedPct", round(cpu_share * 10000) / 100,
        "memUsed", (json_int_t)sample->memory_bytes,
        "memTotal", limits->memory_mb * (json_int_t)MIB,
        "memCache", (json_int_t)sample->cache_bytes,
        "diskUsed", (json_int_t)sample->disk_bytes,
        "diskTotal", limits->disk_mb * (json_int_t)MIB);
    /* clang-format on */
}

static void reply_history(const struct reading *reading)
{
    const struct sandbox *sandbox = sandbox_find(reading->registry, reading->sandboxes[0].id);
    if (!sandbox) {
        request_reply_error(reading->request, 404, "The sandbox was not found: it has ended");
        return;
    }
    AUTO_JSON json_t *list = json_array();
    bool is_whole = true;
    for (size_t i = 0; i < sandbox->sampler.history.count; i++) {
        const struct sample *sample = &sandbox->sampler.history.samples[i];
        if ((uint64_t)sample->time >= reading->start && (uint64_t)sample->time <= reading->end)
            is_whole &= json_array_append_new(list, describe_sample(sandbox, sample)) == 0;
    }
    request_reply_json(reading->request, 200, is_whole ? take_pointer(&list) : NULL);
}

static void reply_newest(const struct reading *reading)
{
    AUTO_JSON json_t *by_id = json_object();
    bool is_whole = true;
    for (size_t i = 0; i < reading->count; i++) {
        const struct sandbox *sandbox = sandbox_find(reading->registry, reading->sandboxes[i].id);
        const struct sample *sample = sandbox ? history_newest(&sandbox->sampler.history) : NULL;
        if (sample)
            is_whole &= json_object_set_new(by_id, sandbox->record.id,
                                            describe_sample(sandbox, sample)) == 0;
    }
    request_reply_json(reading->request, 200,
                       is_whole ? json_pack("{sO}", "sandboxes", by_id) : NULL);
}

static void reading_free(void *owner)
{
    struct reading *reading = owner;
    for (size_t i = 0; i < reading->count; i++)
        waiter_cancel(&reading->sandboxes[i].waiter);
    free(reading);
}

static void on_sampled(void *owner, UNUSED const struct error *err)
{
    struct reading *reading = owner;
    if (--reading->unfinished > 0)
        return;
    reading->reply(reading);
    reading_free(reading);
}

static int start_reading(const struct call *call, const struct reading *wanted, struct error *err)
{
    static const struct request_ops ops = { .on_close = reading_free };
    struct reading *reading = malloc(sizeof *reading);
    if (!reading)
        return error_errno(err, "read the metrics");
    *reading = *wanted;
    reading->request = call->request;
    reading->registry = call->registry;
    reading->unfinished = 1; /* this loop */
    request_attach(call->request, &ops, reading);
    for (size_t i = 0; i < reading->count; i++) {
        struct waiter *waiter = &reading->sandboxes[i].waiter;
        *waiter = (struct waiter){ .on_done = on_sampled, .owner = reading };
        reading->unfinished += sampler_refresh(
            &sandbox_find(call->registry, reading->sandboxes[i].id)->sampler, waiter);
    }
    on_sampled(reading, NULL);
    return 0;
}

int e2b_metrics(const struct call *call, struct error *err)
{
    struct reading reading = { .reply = reply_history, .end = UINT64_MAX, .count = 1 };
    if (page_read_bound(call->request, "start", &reading.start, err) < 0 ||
        page_read_bound(call->request, "end", &reading.end, err) < 0)
        return error_result(err);
    if (reading.start > reading.end)
        return error_set(err, EINVAL, "start must not be after end");
    memcpy(reading.sandboxes[0].id, call->sandbox->record.id, SANDBOX_ID_BYTES);
    return start_reading(call, &reading, err);
}

int e2b_list_metrics(const struct call *call, struct error *err)
{
    struct reading reading = { .reply = reply_newest };
    const char *ids = request_query(call->request, "sandbox_ids");
    if (!ids)
        return error_set(err, EINVAL, "the query parameter sandbox_ids is required");
    for (size_t given = 0, length; *ids; ids += length + (ids[length] == ',')) {
        if (++given > IDS_MAX)
            return error_set(err, EINVAL, "sandbox_ids is over the limit of %d", IDS_MAX);
        char id[SANDBOX_ID_BYTES + 1]; /* one more, so that a longer id is not cut to a real one */
        length = strcspn(ids, ",");
        snprintf(id, sizeof id, "%.*s", (int)MIN(length, sizeof id), ids);
        const struct sandbox *sandbox = sandbox_find(call->registry, id);
        if (sandbox && streq(sandbox->record.owner, call->key->hash))
            memcpy(reading.sandboxes[reading.count++].id, sandbox->record.id, SANDBOX_ID_BYTES);
    }
    return start_reading(call, &reading, err);
}
