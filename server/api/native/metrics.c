/*
 * GET /hutch/v1/metrics, in Prometheus's text format. A label's value is one of our own strings or
 * a template's name, and none of those needs escaping.
 */
#include "server/api/native/routes.h"

#include "server/base/tally.h"
#include "server/sandboxes/census.h"
#include "server/sandboxes/host_memory.h"
#include "server/sandboxes/room.h"
#include "server/store/store.h"

#include <stdio.h>

#define CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"
#define LABELS_BYTES 160

/* The page, and the metric that is being written. */
struct page {
    FILE *out;
    const char *name;
};

static void begin(struct page *page, const char *type, const char *name, const char *help)
{
    page->name = name;
    fprintf(page->out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void add(const struct page *page, const char *label_name, const char *label, double value)
{
    fprintf(page->out, "%s{%s=\"%s\"} %.15g\n", page->name, label_name, label, value);
}

static void add_single(struct page *page, const char *type, const char *name, const char *help,
                       double value)
{
    begin(page, type, name, help);
    fprintf(page->out, "%s %.15g\n", name, value);
}

/* labels is empty, or ends with a comma. */
static void add_histogram(const struct page *page, const char *labels,
                          const struct histogram *histogram)
{
    uintmax_t count = 0;
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++)
        fprintf(page->out, "%s_bucket{%sle=\"%g\"} %ju\n", page->name, labels,
                histogram_bounds_seconds[i], count += histogram->all.counts[i]);
    count += histogram->all.counts[HISTOGRAM_BUCKETS];
    fprintf(page->out, "%s_bucket{%sle=\"+Inf\"} %ju\n", page->name, labels, count);

    char own[LABELS_BYTES + sizeof "{}"] = "";
    if (*labels)
        snprintf(own, sizeof own, "{%.*s}", (int)strlen(labels) - 1, labels);
    fprintf(page->out, "%s_sum%s %.6f\n%s_count%s %ju\n", page->name, own, histogram->sum_seconds,
            page->name, own, count);
}

static void add_server(struct page *page, const struct registry *registry)
{
    begin(page, "gauge", "hutch_build_info", "Always 1.");
    add(page, "version", HUTCH_VERSION, 1);
    add_single(page, "gauge", "process_start_time_seconds",
               "When the server started, in Unix time.", registry->started_at);
    add_single(page, "gauge", "hutch_draining", "1 during a drain.", registry->is_draining);
    add_single(page, "gauge", "hutch_room_ratio",
               "The free share of --max-sandboxes or of the host's memory, whichever is less.",
               room_free_percent(registry) / 100.0);
    add_single(page, "gauge", "hutch_host_memory_available_bytes",
               "Memory that the host and the server's cgroup still allow.",
               (double)host_memory_available_bytes(&registry->supply.host->cgroups));
    add_single(page, "gauge", "hutch_store_used_bytes", "Size of the stored archives and disks.",
               (double)registry->store->used_bytes);
    add_single(page, "gauge", "hutch_store_limit_bytes", "From --store-mb.",
               (double)registry->store->quota.total_mb * MIB);
    add_single(page, "counter", "hutch_log_lines_dropped_total",
               "Lines that the log's reader was too slow for.", (double)log_dropped_count());
    begin(page, "counter", "hutch_helper_failures_total",
          "Times that a helper process died or could not start.");
    add(page, "process", "template", (double)tally.template_failures);
    add(page, "process", "egress", (double)tally.egress_failures);
}

static void add_sandboxes(struct page *page, const struct registry *registry)
{
    struct census census = census_take(registry, NULL);
    begin(page, "gauge", "hutch_sandboxes", "Sandboxes, by state.");
    add(page, "state", "starting", census.starting);
    add(page, "state", "running", census.running);
    add(page, "state", "stopped", census.stopped);
    add(page, "state", "frozen", census.frozen);
    add(page, "state", "paused", census.paused);
    add_single(page, "gauge", "hutch_sandboxes_limit", "From --max-sandboxes.",
               registry->options->max_sandboxes);
    add_single(page, "counter", "hutch_sandboxes_lost_total",
               "Sandboxes that broke, or could not start.", (double)tally.sandboxes_lost);

    begin(page, "histogram", "hutch_sandbox_start_seconds",
          "From the request for a sandbox until it runs.");
    add_histogram(page, "from=\"template\",", &tally.fresh_starts);
    add_histogram(page, "from=\"archive\",", &tally.archive_starts);
    begin(page, "histogram", "hutch_sandbox_save_seconds", "Writing a sandbox's archive.");
    add_histogram(page, "", &tally.saves);
}

static void add_templates(struct page *page, const struct registry *registry)
{
    static const struct {
        const char *type, *name, *help;
    } metrics[] = {
        { "gauge", "hutch_template_up", "1 if the template can start sandboxes." },
        { "gauge", "hutch_pool_size", "From --pool-size." },
        { "gauge", "hutch_pool_ready", "Sandboxes that wait in the pool." },
        { "counter", "hutch_pool_misses_total", "Starts that found none waiting." },
        { "counter", "hutch_sandboxes_created_total", "Sandboxes made, forks included." },
    };
    for (size_t metric = 0; metric < ARRAY_SIZE(metrics); metric++) {
        begin(page, metrics[metric].type, metrics[metric].name, metrics[metric].help);
        for (size_t i = 0; i < registry->templates->count; i++) {
            const struct template_settings *settings = &registry->templates->items[i];
            if (settings->role == TEMPLATE_DISPLACED)
                continue;
            const struct pool *pool = registry->pools[i];
            const uint64_t values[ARRAY_SIZE(metrics)] = {
                pool_is_serving(pool) && !pool_is_failing(pool),
                settings->pool_size,
                pool_ready_count(pool),
                pool_miss_count(pool),
                registry->spawn_counts[i],
            };
            add(page, "template", settings->name, (double)values[metric]);
        }
    }
}

static void add_events(const struct page *page, const struct event_kind *kinds,
                       const uint64_t *counts, size_t first, size_t end)
{
    for (size_t i = first; i < end; i++)
        add(page, kinds[i].label_name, kinds[i].label, (double)counts[i]);
}

static void add_troubles(struct page *page)
{
    begin(page, "counter", "hutch_refusals_total", "Requests that were turned away.");
    add_events(page, refusal_kinds, tally.refusals, 0, REFUSAL_COUNT);
    begin(page, "counter", "hutch_recoveries_total",
          "Interpreters that died and were replaced, as their sandboxes report.");
    add_events(page, incident_kinds, tally.incidents, 0, INCIDENT_FIRST_LIMIT);
    begin(page, "counter", "hutch_limits_hit_total", "Limits that sandboxes report having hit.");
    add_events(page, incident_kinds, tally.incidents, INCIDENT_FIRST_LIMIT,
               INCIDENT_FIRST_UNTALLIED);
}

static void add_requests(struct page *page)
{
    static const char *const classes[TALLY_STATUS_CLASSES] = { "none", "1xx", "2xx",
                                                               "3xx",  "4xx", "5xx" };
    const struct route_tally *end = tally.routes + tally.route_count;
    begin(page, "counter", "hutch_requests_total", "Requests that have ended.");
    for (const struct route_tally *route = tally.routes; route < end; route++)
        for (size_t i = 0; i < TALLY_STATUS_CLASSES; i++)
            if (i != 1) /* the rest from 0, or a rate would miss the first failure */
                fprintf(page->out, "%s{method=\"%s\",route=\"%s\",status=\"%s\"} %ju\n", page->name,
                        route->method, route->pattern, classes[i], (uintmax_t)route->replies[i]);

    begin(page, "histogram", "hutch_request_seconds",
          "The time from a request's headers to the end of its response.");
    for (const struct route_tally *route = tally.routes; route < end; route++) {
        char labels[LABELS_BYTES];
        snprintf(labels, sizeof labels, "method=\"%s\",route=\"%s\",", route->method,
                 route->pattern);
        add_histogram(page, labels, &route->duration);
    }
}

int native_metrics(const struct call *call, struct error *err)
{
    AUTO_FREE char *text = NULL;
    size_t size = 0;
    struct page page = { .out = open_memstream(&text, &size) };
    if (!page.out)
        return error_errno(err, "write the metrics");
    add_server(&page, call->registry);
    add_sandboxes(&page, call->registry);
    add_templates(&page, call->registry);
    add_troubles(&page);
    add_requests(&page);
    bool failed = ferror(page.out);
    if (fclose(page.out) != 0 || failed || !text)
        return error_set(err, ENOMEM, "no memory for the metrics");

    request_begin_stream(call->request, CONTENT_TYPE, size);
    request_write(call->request, text, size);
    request_end_stream(call->request);
    return 0;
}
