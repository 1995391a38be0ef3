#include "sandbox/init/saves/save.h"

#include "common/clock.h"
#include "common/json.h"
#include "sandbox/init/cells/contexts.h"
#include "sandbox/init/commands/command.h"
#include "sandbox/init/saves/notes.h"
#include "sandbox/init/saves/variables_save.h"
#include "sandbox/privilege.h"

#define DEFAULT_SECONDS 12.0
#define NAMED_COMMANDS_MAX 8

struct save {
    struct init *init;
    struct stream *stream;
    bool has_variables;
    double seconds;  /* for the variables of all contexts */
    double deadline; /* set when the first of them is reached */
    struct archiver *archiver;
    struct transfer *transfer;
    json_t *contexts, *notes;
    bool had_variables[CONTEXTS_MAX]; /* in the order of contexts */
    uint32_t next_context;
    bool has_report;
    TAILQ_ENTRY(save) link;
};

static void run_next(struct init *init);

static void discard(struct save *save)
{
    TAILQ_REMOVE(&save->init->saves, save, link);
    transfer_free(save->transfer);
    archiver_release(save->archiver);
    json_decref(save->contexts);
    json_decref(save->notes);
    free(save);
}

static void end(void *owner)
{
    struct save *save = owner;
    struct init *init = save->init;
    discard(save);
    run_next(init);
}

static void on_failed(void *owner, const struct error *err)
{
    struct save *save = owner;
    stream_fail(save->stream, err);
    end(save);
}

static bool may_have_variables(const json_t *context)
{
    return streq(json_string_value(json_object_get(context, "language")),
                 language_names[LANGUAGE_PYTHON]);
}

/* Half of the time that is left, unless it is the last: one that hangs must not starve the rest. */
static double share_of_time(struct save *save)
{
    double now = monotonic_seconds();
    if (save->deadline == 0)
        save->deadline = now + save->seconds;
    for (size_t i = save->next_context; i < json_array_size(save->contexts); i++)
        if (may_have_variables(json_array_get(save->contexts, i)))
            return (save->deadline - now) / 2;
    return save->deadline - now;
}

static bool save_next_context(struct save *save)
{
    const json_t *context = json_array_get(save->contexts, save->next_context++);
    if (!context || !transfer_is_done(save->transfer))
        return false;
    transfer_free(take_pointer(&save->transfer));
    if (!save->has_variables || !may_have_variables(context)) {
        channel_send(save->archiver->channel, MESSAGE_VARIABLES, NULL, 0);
        return true;
    }
    double seconds = share_of_time(save);
    const struct transfer_plan plan = {
        .archiver = save->archiver,
        .context_id = json_string_value(json_object_get(context, "id")),
        .had_variables = save->had_variables[save->next_context - 1],
        .seconds = MAX(seconds, 1.0),
        .notes = save->notes,
    };
    struct error err;
    if (variables_save(&plan, &save->transfer, &err) < 0)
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
    if (frame->type != MESSAGE_END || !save->archiver->has_accepted || !save->has_report)
        return archiver_pass_on(save->archiver, frame, save->stream);
    notes_send_report(save->notes, save->stream, MESSAGE_END);
    end(save);
    return true;
}

static void note_command(struct save *save, const struct command *command)
{
    AUTO_JSON json_t *listing = NULL;
    json_parse_object(buffer_data(&command->listing), buffer_size(&command->listing), &listing,
                      &(struct error){ 0 });
    const json_t *config = json_object_get(listing, "config");
    const json_t *args = json_object_get(config, "args");
    /* The SDKs run "bash -l -c TEXT". */
    size_t count = json_array_size(args);
    const char *option = count < 2 ? NULL : json_plain_text(json_array_get(args, count - 2));
    const char *text =
        json_plain_text(option && streq(option, "-c") ? json_array_get(args, count - 1)
                                                      : json_object_get(config, "cmd"));
    notes_add(save->notes, NULL, "A command that was running was not carried: %.80s (pid %d).",
              text ? text : "", command->pid);
}

static void note_commands(struct save *save)
{
    size_t count = 0;
    const struct command *command;
    LIST_FOREACH (command, &save->init->commands, link)
        if (command->state == COMMAND_RUNNING && count++ < NAMED_COMMANDS_MAX)
            note_command(save, command);
    if (count > NAMED_COMMANDS_MAX)
        notes_add(save->notes, NULL, "Nor were %zu more.", count - NAMED_COMMANDS_MAX);
}

static json_t *describe_context(struct save *save, const struct context *context)
{
    if (context->running)
        notes_add(save->notes, context->id, "The cell that was running was not carried.");
    if (context->language == LANGUAGE_BASH && context->kernel.pid != 0)
        notes_add(save->notes, context->id,
                  "The shell's variables, functions and working directory were not carried.");
    return json_pack("{ss ss ss sI so*}", "id", context->id, "language",
                     language_names[context->language], "cwd", context->cwd, "lastCell",
                     (json_int_t)context->last_cell, "notice",
                     context->notice.name ? json_from_text(context->notice.text) : NULL);
}

static int run(struct save *save, struct error *err)
{
    static const struct archiver_ops ops = { on_archiver_frame, on_failed };
    struct init *init = save->init;
    AUTO_JSON json_t *envs = NULL;
    if (json_parse_object(buffer_data(&init->envs), buffer_size(&init->envs), &envs, err) < 0)
        return error_result(err);
    note_commands(save);
    const struct context *context;
    TAILQ_FOREACH (context, &init->contexts, link) {
        save->had_variables[json_array_size(save->contexts)] = variables_exist(context);
        if (json_array_append_new(save->contexts, describe_context(save, context)) < 0)
            return error_set(err, ENOMEM, "no memory to describe the contexts");
    }

    AUTO_JSON json_t *request = json_pack("{sO sO sO}", "envs", envs, "contexts", save->contexts,
                                          "fresh", init->fresh_files);
    if (privilege_set_soft_limit(RLIMIT_NPROC, init->spec->limits.max_pids + SPARE_PIDS) < 0)
        return error_errno(err, "make room for hutch-archive");
    int result = archiver_start(init, -1, &ops, save, &save->archiver, err);
    if (privilege_set_soft_limit(RLIMIT_NPROC, init->spec->limits.max_pids) < 0)
        return error_errno(err, "limit the number of processes");
    return result < 0 ? result : archiver_send_json(save->archiver, MESSAGE_SAVE, request, err);
}

static void run_next(struct init *init)
{
    struct error err;
    for (struct save *save = TAILQ_FIRST(&init->saves), *next;
         save && !save->archiver && run(save, &err) < 0; save = next) {
        next = TAILQ_NEXT(save, link);
        stream_fail(save->stream, &err);
        discard(save);
    }
}

static void on_drain(void *owner)
{
    struct save *save = owner;
    archiver_resume(save->archiver);
}

int save_start(struct stream *stream, const struct frame *frame, struct error *err)
{
    static const struct stream_ops ops = { .on_drain = on_drain, .on_close = end };
    AUTO_JSON json_t *request = NULL;
    if (json_parse_object(frame->payload, frame->size, &request, err) < 0)
        return error_result(err);
    double seconds = json_number_value(json_object_get(request, "seconds"));
    AUTO_JSON json_t *contexts = json_array();
    AUTO_JSON json_t *notes = json_array();
    struct save *save = contexts && notes ? malloc(sizeof *save) : NULL;
    if (!save)
        return error_set(err, ENOMEM, "no memory to save the sandbox");
    *save = (struct save){ .init = stream->init,
                           .stream = stream,
                           .has_variables = json_is_true(json_object_get(request, "variables")),
                           .seconds = seconds > 0 ? seconds : DEFAULT_SECONDS,
                           .contexts = take_pointer(&contexts),
                           .notes = take_pointer(&notes) };
    TAILQ_INSERT_TAIL(&stream->init->saves, save, link);
    stream_attach(stream, &ops, save);
    run_next(stream->init);
    return 0;
}
