/* A small volume, which one sandbox fills and another must find as the first left it. */
#include "server/doctor/checks.h"

#include "common/json.h"
#include "server/sandboxes/volume_mounts.h"

#define SIZE_MB 8

static void on_made(void *owner, const struct error *err)
{
    *(struct error *)owner = err ? *err : (struct error){ 0 };
}

static int make_volume(struct trial *trial, const struct volume **out, struct error *err)
{
    const struct volume_request request = { .owner = "", .name = "doctor", .size_mb = SIZE_MB };
    struct waiter waiter = { .on_done = on_made, .owner = err };
    char id[VOLUME_ID_BYTES];
    if (volume_create(&trial->registry.volumes, &request, &waiter, id, err) < 0)
        return error_result(err);
    while (waiter.list) /* it has a deadline of its own */
        ev_run(trial->loop, EVRUN_ONCE);
    *out = volume_find(&trial->registry.volumes, id);
    return *out ? 0 : error_result(err);
}

int check_volume(struct exam *exam, struct error *err)
{
    struct trial *trial = &exam->trial;
    const struct volume *volume;
    if (volume_mounts_check_offered(&trial->registry.volumes, &trial->options, err) < 0)
        return 0;
    if (make_volume(trial, &volume, err) < 0)
        return error_result(err);
    char path[ROW_TEXT_BYTES] = "";
    row_write(path, "/volume-%s", volume->id);
    AUTO_JSON json_t *mounts = volume_mounts_of_one(volume, path);
    struct trial_plan plan = trial_plan_from(&exam->settings->limits, exam->max_lifetime_seconds);
    plan.volume_mounts = mounts;
    if (trial_start(trial, &plan, err) < 0)
        return error_result(err);
    AUTO_OUTCOME struct outcome writer =
        trial_probe(trial, "fill_volume", json_pack("{ss si}", "path", path, "size_mb", SIZE_MB));
    if (trial_start_second(trial, &plan, err) < 0)
        return error_result(err);
    AUTO_OUTCOME struct outcome reader =
        trial_probe(trial, "read_volume", json_pack("{ss}", "path", path));

    struct row row = { 0 };
    row_write(row.expected, "nosuid, nodev; ENOSPC; another sees %d MB of user's", SIZE_MB);
    row_write(row.observed, "%s; %s; another sees %s", seen_text(writer.seen, "flags"),
              seen_text(writer.seen, "overfill"), seen_text(reader.seen, "found"));
    row_compare(&row);
    outcome_explain(&writer, &row);
    outcome_explain(&reader, &row);
    report_add(&exam->report, "a volume", &row);
    return 0;
}
