/* A layer, made of one sandbox's disk. A second changes its file, which a third must not see. */
#include "server/doctor/checks.h"

#include "common/json.h"
#include "server/config/image_sources.h"
#include "server/host/keeper.h"

static int seal_last_sandbox(struct trial *trial, struct layer *layer, struct error *err)
{
    struct sandbox *sandbox = trial_sandbox(trial);
    if (!sandbox || !sandbox->instance)
        return error_set(err, EIO, "the sandbox that was to become a layer has ended");
    layer->id = sandbox->instance->disk.id;
    layer->image = sandbox->instance->disk.image;
    sandbox->instance->keeps_disk = true;
    sandbox_free(sandbox);
    trial_stop(trial);
    AUTO_CLOSE int fd = disks_seal(trial->registry.supply.disks, layer->id, err);
    return fd < 0 ? fd : keeper_await_answer(fd, 0, err);
}

static void swap_text(struct trial *trial, const char *text, struct row *row)
{
    AUTO_OUTCOME struct outcome outcome =
        trial_probe(trial, "swap_text", json_pack("{ss}", "text", text));
    row_write(row->observed, "%s%s", *row->observed ? ", " : "", seen_text(outcome.seen, "found"));
    outcome_explain(&outcome, row);
}

static int try_layer(struct exam *exam, struct row *row, struct error *err)
{
    struct trial *trial = &exam->trial;
    struct trial_plan plan = trial_plan_from(&exam->settings->limits, exam->max_lifetime_seconds);
    if (trial_start(trial, &plan, err) < 0)
        return error_result(err);
    swap_text(trial, "the layer's", row);
    if (seal_last_sandbox(trial, &exam->layer, err) < 0)
        return error_result(err);
    plan.layer = &exam->layer;
    for (int i = 0; i < 2; i++) {
        if (trial_start_second(trial, &plan, err) < 0)
            return error_result(err);
        swap_text(trial, "another's", row);
    }
    return 0;
}

static void note_registries(const json_t *sources, struct row *row)
{
    row_write(row->note, "%sbuilds may pull from:", *row->note ? "; " : "");
    const char *source;
    for (size_t i = 0; (source = image_sources_get(sources, i)); i++)
        row_write(row->note, " %s", source);
    if (!image_sources_get(sources, 0))
        row_write(row->note, " none");
}

int check_layer(struct exam *exam, struct error *err)
{
    struct trial *trial = &exam->trial;
    if (!exam->host.has_disks)
        return 0;
    /* A trial has no store, so the layer has no row, and this reference is never released. */
    exam->layer = (struct layer){ .depth = 1, .references = 1 };
    struct row row = { 0 };
    int result = try_layer(exam, &row, err);
    trial_stop(trial);
    disks_remove(trial->registry.supply.disks, exam->layer.id);
    if (result < 0)
        return result;
    row_write(row.expected, "no file, the layer's, the layer's");
    row_compare(&row);
    note_registries(trial->options.image_sources, &row);
    report_add(&exam->report, "a layer", &row);
    return 0;
}
