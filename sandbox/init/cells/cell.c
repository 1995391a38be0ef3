#include "sandbox/init/cells/cell.h"

#include "common/clock.h"
#include "sandbox/init/core/mapped_files.h"

void cell_free(struct cell *cell)
{
    request_body_done(&cell->request);
    events_done(&cell->events);
    json_decref(cell->code);
    json_decref(cell->envs);
    json_decref(cell->tools);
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
}

void cell_set_error(struct cell *cell, const char *name, const char *value)
{
    AUTO_JSON json_t *old = cell->error;
    cell->error = events_make_error(name, value, json_object_get(old, "traceback"));
    if (!cell->error)
        events_fail(&cell->events);
}

/* The SDKs ignore the closing event's fields. A kernel that died reported no usage. */
static json_t *make_report(const struct cell *cell)
{
    const struct cell_usage *usage = &cell->usage;
    AUTO_JSON json_t *report = json_pack(
        "{sI so so}", "wall_us", (json_int_t)((monotonic_seconds() - cell->began_at) * 1e6),
        "cpu_us",
        cell->has_usage ? json_integer((json_int_t)(usage->cpu_us & INT64_MAX)) : json_null(),
        "peak_memory_bytes",
        cell->has_usage ? json_integer((json_int_t)(usage->peak_resident_bytes & INT64_MAX))
                        : json_null());
    return file_changes_report(cell->file_history, cell->init->spec, cell->cwd, report) < 0
               ? NULL
               : take_pointer(&report);
}

void cell_finish(struct cell *cell)
{
    if (cell_has_caller(cell)) {
        AUTO_JSON json_t *report = NULL;
        if (cell->began_at > 0 && !(report = make_report(cell)))
            events_fail(&cell->events);
        if (events_were_cut(&cell->events))
            init_report_incident(cell->init, INCIDENT_OUTPUT_LIMIT);
        events_finish(&cell->events, cell->error, report);
    }
    cell_free(cell);
}
