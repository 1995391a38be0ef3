#include "sandbox/init/saves/save.h"

#include "common/clock.h"
#include "common/json.h"
#include "sandbox/confine/privilege.h"
#include "sandbox/init/core/disk_sync.h"
#include "sandbox/init/core/rights.h"
#include "sandbox/init/history/stored_history.h"
#include "sandbox/init/saves/kernel_copies.h"
#include "sandbox/init/saves/notes.h"
#include "sandbox/init/saves/running_work.h"
#include "sandbox/init/saves/standstill.h"
#include "sandbox/init/saves/variables_save.h"
#include "sandbox/init/saves/volume_locks.h"

#define DEFAULT_SECONDS 12.0

struct save {
    struct saves *saves;
    struct init *init;
    struct job_stream *stream;
    json_t *request;
    bool has_files, has_variables;
    bool holds;     /* the sandbox stands still until the stream closes */
    double seconds; /* for the variables of all contexts */
    double began_at;
    double deadline;               /* set when the first context is reached */
    struct kernel_copies *copies;  /* NULL until its turn */
    struct standstill *standstill; /* NULL before the instant, and once the sandbox goes on */
    bool thaws_after_files;
    struct archiver *archiver;
    struct variables_transfer *transfer;
    json_t *contexts, *notes;
    uint32_t next_context;
    uint64_t saved_bytes;
    bool has_report;
    bool holds_volume; /* by a lock, or by taking up its room */
    TAILQ_ENTRY(save) link;
};

static void run_next(struct saves *saves);

static void move_to_loop(struct save *save, struct ev_loop *loop)
{
    channel_set_loop(save->stream->channel, loop);
    if (save->archiver)
        channel_set_loop(save->archiver->channel, loop);
}

static void let_sandbox_go_on(struct save *save)
{
    if (!save->standstill)
        return;
    move_to_loop(save, save->init->loop);
    standstill_end(take_pointer(&save->standstill));
    kernel_copies_release_kernels(save->copies);
}

static void end_helpers(struct save *save)
{
    variables_transfer_free(take_pointer(&save->transfer));
    archiver_release(take_pointer(&save->archiver));
}

static void discard(struct save *save)
{
    TAILQ_REMOVE(&save->saves->queue, save, link);
    end_helpers(save);
    let_sandbox_go_on(save);
    kernel_copies_free(save->copies);
    json_decref(save->request);
    json_decref(save->contexts);
    json_decref(save->notes);
    free(save);
}

static void end(void *owner)
{
    struct save *save = owner;
    struct saves *saves = save->saves;
    discard(save);
    run_next(saves);
}

static const struct job_stream_ops stream_ops = { .on_close = end };

static void on_failed(void *owner, const struct error *err)
{
    struct save *save = owner;
    job_stream_fail(save->stream, err);
    end(save);
}

/* Half of the time that is left, unless it is the last: one that hangs must not starve the rest. */
static double share_of_time(struct save *save)
{
    double now = monotonic_seconds();
    if (save->deadline == 0)
        save->deadline = now + save->seconds;
    return (save->deadline - now) / (kernel_copies_remain(save->copies) ? 2 : 1);
}

static bool save_next_context(struct save *save)
{
    const json_t *context = json_array_get(save->contexts, save->next_context++);
    if (!context || !variables_transfer_is_done(save->transfer))
        return false;
    variables_transfer_free(take_pointer(&save->transfer));
    if (save->thaws_after_files)
        let_sandbox_go_on(save);
    const char *id = json_string_value(json_object_get(context, "id"));
    struct standby *copy = kernel_copies_take(save->copies, id);
    if (!copy) {
        channel_send(save->archiver->channel, MESSAGE_VARIABLES, NULL, 0);
        return true;
    }
    double seconds = share_of_time(save);
    const struct variables_transfer_plan plan = {
        .loop = save->standstill ? standstill_loop(save->standstill) : save->init->loop,
        .archiver = save->archiver,
        .contexts = save->saves->contexts,
        .context_id = id,
        .seconds = MAX(seconds, 1.0),
        .saved_bytes = &save->saved_bytes,
        .notes = save->notes,
    };
    struct error err;
    if (variables_save(&plan, copy, &save->transfer, &err) < 0)
        on_failed(save, &err);
    return true;
}

static bool exchange_notes(struct save *save, const struct frame *frame)
{
    if (save->has_report || !notes_add_frame(save->notes, frame))
        return false;
    save->has_report = true;
    AUTO_JSON json_t *all = json_pack("{sO}", "notes", save->notes);
    struct error err;
    if (archiver_send_json(save->archiver, MESSAGE_NOTES, all, &err) < 0)
        on_failed(save, &err);
    return true;
}

static bool on_archiver_frame(void *owner, const struct frame *frame)
{
    struct save *save = owner;
    if (frame->type == MESSAGE_VARIABLES)
        return save_next_context(save);
    if (frame->type == MESSAGE_NOTES)
        return exchange_notes(save, frame);
    if (frame->type != MESSAGE_END || !save->has_report)
        return false;
    notes_send_report(save->notes, save->saves->contexts, save->stream, MESSAGE_END,
                      save->holds_volume);
    channel_flush(save->stream->channel); /* before the thaw, after which init may wait its turn */
    if (!save->holds) {
        end(save);
        return true;
    }
    end_helpers(save);
    job_stream_attach(save->stream, &stream_ops, save);
    return true;
}

static json_t *describe_context(struct save *save, const struct context *context)
{
    if (context->running)
        notes_add(save->notes, context->id, "The cell that was running was not carried.");
    if (kernel_copies_note_lag(save->copies, context, save->notes) && context->kernel.pid != 0)
        running_work_note_open_files(context, save->notes);
    return json_pack("{ss ss ss sI so*}", "id", context->id, "language", context->kind->name, "cwd",
                     context->cwd, "lastCell", (json_int_t)context->last_cell, "notice",
                     context->notice.name ? json_from_text(context->notice.text) : NULL);
}

static int start_archiver(struct save *save, struct error *err)
{
    static const struct archiver_ops ops = { on_archiver_frame, on_failed };
    struct init *init = save->init;
    const struct saves *saves = save->saves;
    AUTO_JSON json_t *envs = NULL;
    if (json_parse_object(buffer_data(&init->envs), buffer_size(&init->envs), &envs, err) < 0)
        return error_result(err);
    save->holds_volume = volume_locks_note(saves->roles, save->notes) || init->fills_volumes;
    running_work_note_processes(saves->contexts, saves->commands, saves->roles, save->notes);
    running_work_note_uploads(saves->receivers, save->notes);
    const struct context *context;
    TAILQ_FOREACH (context, &saves->contexts->all, link)
        if (json_array_append_new(save->contexts, describe_context(save, context)) < 0)
            return error_set(err, ENOMEM, "no memory to describe the contexts");

    AUTO_JSON json_t *request = json_pack(
        "{sO sO sb sO* sO*}", "envs", envs, "contexts", save->contexts, "files", save->has_files,
        "image", json_get(save->request, "image"), "fresh", saves->fresh_files);
    AUTO_CLOSE int archive_fd = take_fd(&save->stream->archive_fd);
    const struct archiver_plan plan = { .account = rights_highest_account(),
                                        .archive_fd = archive_fd,
                                        .reads_layers = !saves->fresh_files && save->has_files,
                                        .ops = &ops,
                                        .owner = save };
    if (privilege_set_soft_limit(RLIMIT_NPROC, init->spec->limits.max_pids + SAVE_PIDS) < 0)
        return error_errno(err, "make room for hutch-archive");
    int result = archiver_start(init, &plan, &save->archiver, err);
    if (privilege_set_soft_limit(RLIMIT_NPROC, init->spec->limits.max_pids) < 0)
        return error_errno(err, "limit the number of processes");
    if (result < 0 || archiver_send_json(save->archiver, MESSAGE_SAVE, request, err) < 0)
        return error_result(err);
    if (history_save(&saves->contexts->history, save->archiver->channel) < 0)
        return error_set(err, ENOMEM, "no memory to save the history");
    channel_send(save->archiver->channel, MESSAGE_END, NULL, 0);
    return 0;
}

/* The copies run none of the user's code until the files have been read. */
static void on_instant(void *owner)
{
    struct save *save = owner;
    const struct freezer_plan plan = { &save->saves->freezer_handles,
                                       save->init->spec->cgroup_version, save->saves->roles,
                                       save->copies };
    struct error err;
    if (standstill_begin(save->init, &plan, &save->standstill, &err) < 0) {
        on_failed(save, &err);
        return;
    }
    struct standstill *standstill = save->standstill;
    save->seconds -= monotonic_seconds() - save->began_at;
    save->thaws_after_files = !save->holds && !standstill_is_crowded(standstill) &&
                              !kernel_copies_share_memory(save->copies);
    if ((!save->has_files && disk_sync(&err) < 0) || start_archiver(save, &err) < 0)
        on_failed(save, &err);
    else
        move_to_loop(save, standstill_loop(standstill));
    standstill_serve(standstill);
}

static int begin(struct save *save, struct error *err)
{
    save->began_at = monotonic_seconds();
    const struct kernel_copies_plan plan = { .wants_copies = save->has_variables,
                                             .seconds = save->seconds / 2,
                                             .on_ready = on_instant,
                                             .owner = save };
    return kernel_copies_new(save->saves->contexts, &plan, &save->copies, err);
}

static void run_next(struct saves *saves)
{
    struct error err;
    for (struct save *save = TAILQ_FIRST(&saves->queue), *next;
         save && !save->copies && begin(save, &err) < 0; save = next) {
        next = TAILQ_NEXT(save, link);
        job_stream_fail(save->stream, &err);
        discard(save);
    }
}

int save_start(struct saves *saves, struct job_stream *stream, const struct frame *frame,
               struct error *err)
{
    AUTO_JSON json_t *request = NULL;
    if (json_parse_object(frame->payload, frame->size, &request, err) < 0)
        return error_result(err);
    double seconds = json_number_value(json_object_get(request, "seconds"));
    AUTO_JSON json_t *contexts = json_array();
    AUTO_JSON json_t *notes = json_array();
    struct save *save = contexts && notes ? malloc(sizeof *save) : NULL;
    if (!save)
        return error_set(err, ENOMEM, "no memory to save the sandbox");
    *save = (struct save){ .saves = saves,
                           .init = stream->init,
                           .stream = stream,
                           .request = json_incref(request),
                           .has_files = !json_is_false(json_object_get(request, "files")),
                           .has_variables = json_is_true(json_object_get(request, "variables")),
                           .holds = json_is_true(json_object_get(request, "hold")),
                           .seconds = seconds > 0 ? seconds : DEFAULT_SECONDS,
                           .contexts = take_pointer(&contexts),
                           .notes = take_pointer(&notes) };
    TAILQ_INSERT_TAIL(&saves->queue, save, link);
    job_stream_attach(stream, &stream_ops, save);
    run_next(saves);
    return 0;
}
