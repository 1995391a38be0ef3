#include "sandbox/init/toolset/cell_report.h"

#include "common/format.h"
#include "common/json.h"
#include "sandbox/init/cells/contexts.h"
#include "sandbox/init/history/event_lines.h"
#include "sandbox/init/toolset/made_files.h"

#define OUTPUT_BYTES 30000
#define ERROR_BYTES 10000

void cell_report_init(struct cell_report *report, struct toolset_call *call,
                      const struct execution *execution)
{
    *report = (struct cell_report){ .call = call,
                                    .is_bash = streq(execution->language, "bash"),
                                    .output.max_bytes = OUTPUT_BYTES,
                                    .error.max_bytes = ERROR_BYTES };
    const struct kernel_kinds *kinds = call->contexts->kernels.kinds;
    for (size_t i = 0; i < kinds->count; i++)
        if (streq(kinds->items[i].name, execution->language))
            report->placeholder_text = kinds->items[i].placeholder_text;
}

void cell_report_done(struct cell_report *report)
{
    excerpt_done(&report->output);
    excerpt_done(&report->error);
    buffer_done(&report->file_notes);
}

void cell_report_note(struct cell_report *report, const char *format, ...)
{
    static const char mark[] = "[hutch] ";
    char note[512];
    format_arguments(note, sizeof note, format);
    excerpt_end_line(&report->output);
    excerpt_add(&report->output, mark, strlen(mark));
    excerpt_add(&report->output, note, strlen(note));
    excerpt_end_line(&report->output);
}

/* False if it could not be decoded. */
static bool add_string(struct excerpt *excerpt, struct event_member member)
{
    AUTO_JSON json_t *text =
        member.data ? json_parse(member.data, member.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL)
                    : NULL;
    if (text)
        excerpt_add(excerpt, json_string_value(text), json_string_length(text));
    return text || !member.data;
}

/* The text of a rich object is often only its class's name. */
static void add_result_text(struct excerpt *excerpt, const struct event_members *event,
                            const char *placeholder)
{
    /* The text is a JSON string, so it begins with a quote. */
    bool has_text =
        event->text.data && (!placeholder || event->text.size <= strlen(placeholder) ||
                             memcmp(event->text.data + 1, placeholder, strlen(placeholder)) != 0);
    if (event->markdown.data)
        add_string(excerpt, event->markdown);
    else if (!has_text && (event->latex.data || event->html.data))
        add_string(excerpt, event->latex.data ? event->latex : event->html);
    else if (!has_text && event->json.data)
        excerpt_add(excerpt, event->json.data, event->json.size);
    else
        add_string(excerpt, event->text);
}

static void add_result(struct cell_report *report, const struct event_members *event)
{
    struct event_member image = event->png.data ? event->png : event->jpeg;
    if (image.data) {
        report->omitted_images += !toolset_add_image(report->call, image.data + 1, image.size - 2);
        return;
    }
    excerpt_end_line(&report->output);
    add_result_text(&report->output, event, report->placeholder_text);
    excerpt_end_line(&report->output);
}

static void add_error(struct cell_report *report, const struct event_members *event)
{
    /* A shell's traceback would be that of the kernel which runs it. */
    struct event_member text = report->is_bash ? event->value : event->traceback;
    if (report->is_bash)
        excerpt_add(&report->error, "[hutch] ", strlen("[hutch] "));
    report->has_loss |=
        !add_string(&report->error, text.size > strlen("\"\"") ? text : event->name);
}

static void add_files(struct cell_report *report, const struct execution_piece *closing)
{
    AUTO_JSON json_t *event = json_loadb(closing->data, closing->size, 0, NULL);
    report->has_loss |= !event;
    if (!report->call->files)
        report->call->files = made_files_describe(event, &report->file_notes);
}

void cell_report_add(struct cell_report *report, const struct execution_piece *piece)
{
    struct event_members event;
    if (piece->dropped_lines > 0)
        cell_report_note(report, "%ju events of this cell are no longer kept.",
                         (uintmax_t)piece->dropped_lines);
    else if (!event_lines_parse(piece->data, piece->size, &event))
        return;
    else if (event_member_is(event.type, "stdout") || event_member_is(event.type, "stderr"))
        report->has_loss |= !add_string(&report->output, event.text);
    else if (event_member_is(event.type, "result"))
        add_result(report, &event);
    else if (event_member_is(event.type, "error"))
        add_error(report, &event);
    else if (event_member_is(event.type, "end_of_execution") && !report->is_bash)
        add_files(report, piece);
}

void cell_report_send(struct cell_report *report, enum toolset_outcome outcome)
{
    if (report->omitted_images > 0)
        cell_report_note(report,
                         "%zu images were left out: a call shows up to %d valid ones, of %zu MiB "
                         "each and %zu MiB in all, as base64.",
                         report->omitted_images, TOOLSET_IMAGES_MAX, TOOLSET_IMAGE_MAX_BYTES / MIB,
                         TOOLSET_IMAGES_MAX_BYTES / MIB);
    excerpt_end_line(&report->output);
    const struct buffer *file_notes = &report->file_notes;
    AUTO_BUFFER struct buffer text = { 0 };
    if (report->has_loss || excerpt_write(&report->output, &text) < 0 ||
        buffer_append(&text, buffer_data(file_notes), buffer_size(file_notes)) < 0 ||
        excerpt_write(&report->error, &text) < 0) {
        struct error err;
        toolset_fail(report->call, error_format(&err, ENOMEM, "no memory for the output"));
        return;
    }
    size_t size = buffer_size(&text);
    while (size > 0 && buffer_data(&text)[size - 1] == '\n')
        size--;
    toolset_finish(report->call, outcome, buffer_data(&text), size);
}
