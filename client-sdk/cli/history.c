/* The commands that list, await, interrupt and save the cells that a sandbox remembers. */
#include "common/text.h"
#include "local_file.h"
#include "owners.h"
#include "place.h"
#include "print.h"
#include "runner.h"
#include "signals.h"

#include <libgen.h>

#define AUTO_SANDBOX AUTO(release_handle)
#define CODE_COLUMN_BYTES 60

struct listing {
    const struct invocation *invocation;
    const char *sandbox_id;
    bool has_heading;
};

static void release_handle(hutch_sandbox **sandbox)
{
    hutch_sandbox_free(*sandbox);
}

/* For SANDBOX[:CONTEXT], where the context may be NULL. The client must outlast the handle. */
static int connect_to_context(const struct invocation *invocation, hutch_client **out_client,
                              hutch_sandbox **out, const char **out_context, hutch_error *err)
{
    const struct place place = place_parse(invocation->operands[0]);
    *out_context = *place.sandbox_id && *place.path ? place.path : NULL;
    const char *id = *place.sandbox_id ? place.sandbox_id : place.path;
    return owners_open_for_sandbox(invocation, id, out_client, err)
               ?: hutch_sandbox_connect(*out_client, id, 0, out, err);
}

static void print_row(const char *const cells[5], size_t id_width)
{
    const size_t widths[] = { id_width, strlen("out_of_memory"), strlen("CONTEXT"),
                              strlen("23h59m"), strlen("23h59m") };
    for (size_t i = 0; i < ARRAY_SIZE(widths); i++)
        print_column(cells[i], widths[i]);
}

static void print_first_line(const char *code)
{
    char line[CODE_COLUMN_BYTES];
    code += strspn(code, " \t\r\n");
    snprintf(line, sizeof line, "%.*s", (int)MIN(strcspn(code, "\r\n"), sizeof line), code);
    line[utf8_complete_length(line, strlen(line))] = '\0';
    escape_text(stdout, line);
}

static int print_execution(void *context, const hutch_execution_info *info)
{
    struct listing *listing = context;
    if (option_value(listing->invocation, OPTION_JSON))
        return puts(info->json) < 0;
    char handle[256], age[SPAN_TEXT_BYTES], took[SPAN_TEXT_BYTES];
    snprintf(handle, sizeof handle, "%s:%s", listing->sandbox_id, info->id);
    if (option_value(listing->invocation, OPTION_QUIET)) {
        escape_text(stdout, handle);
        return putchar('\n') < 0;
    }
    if (!listing->has_heading) {
        print_row((const char *[]){ "CELL", "STATUS", "CONTEXT", "AGE", "TOOK" }, strlen(handle));
        puts("CODE");
        listing->has_heading = true;
    }
    print_row(
        (const char *[]){
            handle, info->status, info->context_id, format_span(info->submitted_at, -1, age),
            info->has_ended ? format_seconds((long)(info->wall_us / 1000000), took) : "-" },
        0);
    print_first_line(info->code);
    return putchar('\n') < 0;
}

int command_history(const struct invocation *invocation, hutch_error *err)
{
    AUTO_CLIENT hutch_client *client = NULL;
    AUTO_SANDBOX hutch_sandbox *sandbox = NULL;
    const char *context_id;
    int result = connect_to_context(invocation, &client, &sandbox, &context_id, err);
    if (result < 0)
        return result;
    struct listing listing = { .invocation = invocation, .sandbox_id = hutch_sandbox_id(sandbox) };
    result = hutch_execution_list(sandbox, context_id, print_execution, &listing, err);
    if (result == 0 && !listing.has_heading && !option_value(invocation, OPTION_JSON) &&
        !option_value(invocation, OPTION_QUIET))
        print_note("there are no cells");
    return result;
}

struct outcome {
    bool prints_json, has_failed;
};

static int report_outcome(void *context, const hutch_execution_info *info)
{
    struct outcome *outcome = context;
    outcome->has_failed = runner_has_failed(info);
    if (outcome->prints_json)
        puts(info->json);
    else if (outcome->has_failed)
        print_note("the cell ended with %s%s%s",
                   *info->error_name ? info->error_name : info->status,
                   *info->error_value ? ": " : "", info->error_value);
    return 0;
}

int command_wait(const struct invocation *invocation, hutch_error *err)
{
    AUTO_SESSION struct session session = { 0 };
    struct outcome outcome = { .prints_json = option_value(invocation, OPTION_JSON) };
    const hutch_wait_options options = {
        .size = sizeof options,
        .on_execution = report_outcome,
        .is_cancelled = signals_is_pending,
        .user_data = &outcome,
        .timeout_seconds = invocation->numbers[OPTION_TIMEOUT],
    };
    struct place cell;
    int result = place_of_handle(invocation, &cell, err)
                     ?: session_attach(&session, invocation, cell.sandbox_id, err);
    if (result < 0)
        return result;
    result = hutch_execution_wait(session.sandbox, cell.path, &options, err);
    if (result == -ETIMEDOUT && options.timeout_seconds) {
        print_note("%s", err->message);
        return STATUS_TIMED_OUT;
    }
    return result < 0 ? result : outcome.has_failed ? STATUS_CODE_FAILED : 0;
}

int command_interrupt(const struct invocation *invocation, hutch_error *err)
{
    AUTO_SANDBOX hutch_sandbox *sandbox = NULL;
    struct place cell;
    return place_of_handle(invocation, &cell, err)
               ?: hutch_sandbox_connect(invocation->client, cell.sandbox_id, 0, &sandbox, err)
               ?: hutch_execution_interrupt(sandbox, cell.path, err);
}

static int save_notebook(hutch_sandbox *sandbox, const char *context_id, const char *path,
                         enum clash clash, hutch_error *err)
{
    AUTO_FREE char *folder = strdup(path);
    AUTO_FREE char *name = strdup(path);
    if (!folder || !name)
        return fail_no_memory(err);
    AUTO_CLOSE int folder_fd = local_open_root(dirname(folder), err);
    if (folder_fd < 0)
        return folder_fd;
    AUTO_LOCAL_FILE struct local_file file = LOCAL_FILE_INIT;
    const hutch_transfer_options options = { .size = sizeof options,
                                             .is_cancelled = signals_is_pending };
    signals_catch();
    int result = local_file_open(&file, folder_fd, basename(name), 0666, clash, err)
                     ?: hutch_context_download_notebook(sandbox, context_id, file.fd, &options, err)
                     ?: local_file_commit(&file, err);
    return result < 0 ? fail(err, -result, "save %s: %s", path, err->message) : 0;
}

int command_notebook(const struct invocation *invocation, hutch_error *err)
{
    AUTO_CLIENT hutch_client *client = NULL;
    AUTO_SANDBOX hutch_sandbox *sandbox = NULL;
    const char *context_id, *path = invocation->operands[1] ?: "-";
    if (!invocation->operands[1] && isatty(STDOUT_FILENO))
        return fail(err, EUSAGE, "notebook needs a FILE, or its output to be redirected");
    int result = connect_to_context(invocation, &client, &sandbox, &context_id, err);
    if (result < 0)
        return result;
    if (streq(path, "-"))
        return hutch_context_download_notebook(sandbox, context_id ?: "python", STDOUT_FILENO, NULL,
                                               err);
    return save_notebook(sandbox, context_id ?: "python", path,
                         option_value(invocation, OPTION_FORCE) ? CLASH_REPLACE : CLASH_REFUSE,
                         err);
}
