#include "sandbox/init/saves/restore.h"

#include "common/clock.h"
#include "common/envs.h"
#include "common/json.h"
#include "sandbox/init/cells/languages.h"
#include "sandbox/init/core/disk_sync.h"
#include "sandbox/init/core/rights.h"
#include "sandbox/init/history/stored_history.h"
#include "sandbox/init/saves/notes.h"
#include "sandbox/init/saves/variables_load.h"

#include <limits.h>

#define DEFAULT_SECONDS 30.0

struct restore {
    struct init *init;
    struct contexts *contexts;
    struct job_stream *stream;
    json_t *request, *notes;
    json_t *saved_contexts; /* the manifest's, once the files are in place */
    double deadline;        /* for the variables of all contexts */
    struct archiver *archiver;
    struct history_loader history;
    /* One at a time, so that each answers for the memory that is taken meanwhile. */
    struct variables_transfer *load;
    bool was_offered[CONTEXTS_MAX];
    const char *next_context_id; /* whose variables the archiver waits to hand over */
};

static void restore_free(void *owner)
{
    struct restore *restore = owner;
    variables_transfer_free(restore->load);
    archiver_release(restore->archiver);
    history_loader_done(&restore->history);
    json_decref(restore->request);
    json_decref(restore->notes);
    json_decref(restore->saved_contexts);
    free(restore);
}

static void on_failed(void *owner, const struct error *err)
{
    struct restore *restore = owner;
    job_stream_fail(restore->stream, err);
    restore_free(restore);
}

static const char *field(const json_t *object, const char *name)
{
    return json_plain_text(json_object_get(object, name));
}

static bool ran_on(const struct restore *restore)
{
    return json_is_true(json_object_get(restore->request, "ranOn"));
}

static bool wants_files(const struct restore *restore)
{
    return !json_is_false(json_object_get(restore->request, "files")) && !ran_on(restore);
}

static void tell_contexts(const struct restore *restore)
{
    const char *note = field(restore->request, "note");
    AUTO_JSON json_t *told = json_array();
    for (size_t i = 0; i < json_array_size(restore->saved_contexts); i++) {
        const json_t *saved = json_array_get(restore->saved_contexts, i);
        if (field(saved, "notice"))
            notes_add(told, field(saved, "id"), "%s", field(saved, "notice"));
    }
    if (note && *note)
        notes_add(told, NULL, "%s", note);
    json_array_extend(told, restore->notes);
    struct context *context;
    TAILQ_FOREACH (context, &restore->contexts->all, link)
        notes_leave_with(told, context);
}

static void advance(void *owner)
{
    struct restore *restore = owner;
    if (!variables_transfer_is_done(restore->load))
        return;
    variables_transfer_free(take_pointer(&restore->load));
    if (!restore->archiver) {
        const struct buffer *envs = &restore->init->envs;
        if (json_is_true(json_object_get(restore->request, "tellsEnvs")))
            channel_send_data(restore->stream->channel, buffer_data(envs), buffer_size(envs));
        tell_contexts(restore);
        notes_send_report(restore->notes, restore->contexts, restore->stream, MESSAGE_ACCEPTED,
                          false);
        restore_free(restore);
        return;
    }
    const struct variables_transfer_plan plan = {
        .archiver = restore->archiver,
        .contexts = restore->contexts,
        .context_id = take_pointer(&restore->next_context_id),
        .seconds = MAX(restore->deadline - monotonic_seconds(), 1.0),
        .ran_on = ran_on(restore),
        .notes = restore->notes,
        .on_done = advance,
        .owner = restore,
    };
    struct error err;
    if (plan.context_id && variables_load(&plan, &restore->load, &err) < 0)
        on_failed(restore, &err);
}

static int merge_envs(const struct restore *restore, json_t *saved, struct error *err)
{
    struct buffer *text = &restore->init->envs;
    json_t *given = json_get(restore->request, "envs");
    AUTO_JSON json_t *envs = NULL;
    if (!json_is_object(saved))
        return error_set(err, EBADMSG, "the archive is damaged: it has no envs");
    if (json_parse_object(buffer_data(text), buffer_size(text), &envs, err) < 0)
        return error_result(err);
    AUTO_BUFFER struct buffer merged = { 0 };
    if (json_object_update(envs, saved) < 0 || (given && json_object_update(envs, given) < 0) ||
        json_append(&merged, envs) < 0)
        return error_set(err, ENOMEM, "no memory for the sandbox's variables");
    if (envs_check(envs, "envs, with those that were saved,", err) < 0)
        return error_result(err);
    buffer_done(text);
    *text = merged;
    merged = (struct buffer){ 0 };
    return 0;
}

static int add_context(struct contexts *contexts, const json_t *saved, struct error *err)
{
    const char *id = field(saved, "id"), *cwd = field(saved, "cwd");
    const char *language = field(saved, "language") ?: contexts->kernels.kinds->items->name;
    const struct kernel_kind *kind = NULL;
    uint32_t last_cell = 0;
    struct context *context;
    if (!id || strlen(id) >= CONTEXT_ID_BYTES || !cwd || strlen(cwd) >= PATH_MAX ||
        languages_find_stored(&contexts->kernels, language, &kind, err) < 0 ||
        json_get_unsigned(saved, "lastCell", &last_cell, err) < 0 ||
        contexts_find(contexts, id, &context, err) == 0)
        return error_set(err, EBADMSG, "the archive is damaged: a context is malformed");
    if (contexts_add(contexts, id, kind, cwd, &context, err) < 0)
        return error_result(err);
    context->last_cell = last_cell;
    return 0;
}

/* The kernel that was waiting has seen neither the files nor the envs, so it goes too. */
static int apply_manifest(struct restore *restore, const struct frame *frame, struct error *err)
{
    struct contexts *contexts = restore->contexts;
    AUTO_JSON json_t *manifest = NULL;
    if (json_parse_object(frame->payload, frame->size, &manifest, err) < 0 ||
        merge_envs(restore, json_object_get(manifest, "envs"), err) < 0)
        return error_result(err);
    const struct sandbox_limits *limits = &restore->init->spec->limits;
    if (limits->has_disk && wants_files(restore)) {
        /* hutchd may then forget the archive, which may have changed the system's authorities. */
        if (disk_sync(err) < 0 || trust_refresh(&restore->init->trust, err) < 0)
            return error_result(err);
        margin_take(&restore->init->margin, limits->disk_mb);
    }
    restore->init->was_restored = true;
    restore->saved_contexts = json_incref(json_object_get(manifest, "contexts"));
    while (!TAILQ_EMPTY(&contexts->all))
        contexts_remove(contexts, TAILQ_FIRST(&contexts->all));
    for (size_t i = 0; i < json_array_size(restore->saved_contexts); i++)
        if (add_context(contexts, json_array_get(restore->saved_contexts, i), err) < 0)
            return error_result(err);

    double seconds = json_number_value(json_object_get(restore->request, "seconds"));
    restore->deadline = monotonic_seconds() + (seconds > 0 ? seconds : DEFAULT_SECONDS);
    /* The others start when they are needed. */
    return TAILQ_EMPTY(&contexts->all) ? 0 : context_start_ahead(TAILQ_FIRST(&contexts->all), err);
}

static bool load_context(struct restore *restore, const struct frame *frame)
{
    uint32_t index = UINT32_MAX;
    if (frame->size == sizeof index)
        memcpy(&index, frame->payload, sizeof index);
    if (index >= json_array_size(restore->saved_contexts) || restore->was_offered[index] ||
        restore->next_context_id)
        return false;
    restore->was_offered[index] = true;
    if (!json_is_true(json_object_get(restore->request, "variables"))) {
        channel_send(restore->archiver->channel, MESSAGE_VARIABLES, NULL, 0);
        return true;
    }
    restore->next_context_id = field(json_array_get(restore->saved_contexts, index), "id");
    advance(restore);
    return true;
}

static bool on_archiver_frame(void *owner, const struct frame *frame)
{
    struct restore *restore = owner;
    struct error err;
    if (frame->type == MESSAGE_VARIABLES)
        return load_context(restore, frame);
    if (frame->type == MESSAGE_DATA && !restore->saved_contexts) {
        if (history_load(&restore->history, frame->payload, frame->size) < 0)
            on_failed(restore, error_format(&err, ENOMEM, "no memory for the history"));
        return true;
    }
    if (frame->type == MESSAGE_MANIFEST && !restore->saved_contexts) {
        if (apply_manifest(restore, frame, &err) < 0)
            on_failed(restore, &err);
        return true;
    }
    if (frame->type != MESSAGE_NOTES || !restore->saved_contexts ||
        !notes_add_frame(restore->notes, frame))
        return false;
    archiver_release(take_pointer(&restore->archiver));
    advance(restore);
    return true;
}

static int start_archiver(struct restore *restore, struct error *err)
{
    static const struct archiver_ops ops = { on_archiver_frame, on_failed };
    AUTO_CLOSE int archive_fd = take_fd(&restore->stream->archive_fd);
    if (!(restore->notes = json_array()))
        return error_set(err, ENOMEM, "no memory to restore the sandbox");
    if (wants_files(restore))
        margin_release(&restore->init->margin);
    const struct archiver_plan plan = {
        .account = rights_highest_account(), .archive_fd = archive_fd, .ops = &ops, .owner = restore
    };
    if (archiver_start(restore->init, &plan, &restore->archiver, err) < 0)
        return error_result(err);
    AUTO_JSON json_t *request = json_pack("{sb sO*}", "files", wants_files(restore), "image",
                                          json_get(restore->request, "image"));
    return archiver_send_json(restore->archiver, MESSAGE_RESTORE, request, err);
}

int restore_start(struct contexts *contexts, struct job_stream *stream, const struct frame *frame,
                  struct error *err)
{
    static const struct job_stream_ops ops = { .on_close = restore_free };
    struct restore *restore = malloc(sizeof *restore);
    if (!restore)
        return error_errno(err, "restore the sandbox");
    *restore = (struct restore){ .init = stream->init,
                                 .contexts = contexts,
                                 .stream = stream,
                                 .history.history = &contexts->history };
    if (json_parse_object(frame->payload, frame->size, &restore->request, err) < 0 ||
        start_archiver(restore, err) < 0) {
        restore_free(restore);
        return error_result(err);
    }
    job_stream_attach(stream, &ops, restore);
    return 0;
}
