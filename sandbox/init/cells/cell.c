#include "sandbox/init/cells/cell.h"

#include "common/clock.h"
#include "sandbox/init/core/mapped_files.h"
#include "sandbox/init/history/event_lines.h"

void cell_free(struct cell *cell)
{
    request_body_done(&cell->request);
    json_decref(cell->code);
    json_decref(cell->envs);
    json_decref(cell->tools);
    json_decref(cell->notebook);
    json_decref(cell->error);
    free(cell);
}

void cell_begin(struct cell *cell, const char *cwd, struct file_history *file_history)
{
    cell->cwd = cwd;
    cell->file_history = file_history;
    /* A file changes when it is first written through a mapping, and each time that it is marked.
     */
    if (file_changes_begin(file_history, cell->init->spec, cwd, cell->init->fresh_at))
        mapped_files_mark_all(cell->init->roles);
    cell->began_at = monotonic_seconds();
    cell->execution->status = EXECUTION_RUNNING;
    cell->execution->started_at = ev_time();
}

void cell_set_error(struct cell *cell, const char *name, const char *value)
{
    AUTO_JSON json_t *old = cell->error;
    cell->error = events_make_error(name, value, json_object_get(old, "traceback"));
    if (!cell->error)
        execution_lose_line(cell->execution);
}

/* A kernel that died reported no usage. */
static void record_usage(const struct cell *cell)
{
    struct execution *execution = cell->execution;
    execution->wall_us = (int64_t)((monotonic_seconds() - cell->began_at) * 1e6);
    if (cell->has_usage) {
        execution->cpu_us = (int64_t)(cell->usage.cpu_us & INT64_MAX);
        execution->peak_memory_bytes = (int64_t)(cell->usage.peak_resident_bytes & INT64_MAX);
    }
}

/* The SDKs ignore the closing event's fields. */
static json_t *make_report(const struct cell *cell)
{
    const struct execution *execution = cell->execution;
    AUTO_JSON json_t *report = json_pack(
        "{sI so so}", "wall_us", (json_int_t)execution->wall_us, "cpu_us",
        cell->has_usage ? json_integer(execution->cpu_us) : json_null(), "peak_memory_bytes",
        cell->has_usage ? json_integer(execution->peak_memory_bytes) : json_null());
    return file_changes_report(cell->file_history, cell->init->spec, cell->cwd, report) < 0
               ? NULL
               : take_pointer(&report);
}

struct incident_report cell_make_incident(const struct cell *cell, enum incident incident)
{
    struct incident_report report = { .incident = incident,
                                      .cell = cell->execution_count,
                                      .time_limit_ms =
                                          (uint64_t)(cell->time_limit_seconds * 1000 + 0.5) };
    snprintf(report.context, sizeof report.context, "%s", cell->execution->context_id);
    snprintf(report.language, sizeof report.language, "%s", cell->execution->language);
    snprintf(report.execution, sizeof report.execution, "%s", cell->execution->id);
    return report;
}

void cell_finish(struct cell *cell, enum execution_status status)
{
    AUTO_JSON json_t *report = NULL;
    cell->execution->ended_at = ev_time();
    if (cell->began_at > 0) {
        record_usage(cell);
        if (!(report = make_report(cell)))
            execution_lose_line(cell->execution);
    }
    if (events_were_cut(&cell->events)) {
        struct incident_report cut = cell_make_incident(cell, INCIDENT_OUTPUT_LIMIT);
        init_report(cell->init, &cut);
    }
    /* The next cell is likely to make room, before any sample is taken. */
    if (cell->error)
        init_report_if_disk_filled(cell->init);
    events_finish(&cell->events);
    event_lines_end(cell->execution, status, cell->error, report);
    cell_free(cell);
}

void cell_abort(struct cell *cell, const char *name, const char *value)
{
    cell_set_error(cell, name, value);
    cell_finish(cell, EXECUTION_ABORTED);
}
