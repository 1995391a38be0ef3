#include "cli.h"
#include "place.h"
#include "print.h"
#include "session.h"

struct listing {
    bool prints_json, is_quiet, has_heading;
};

static void print_row(const char *const cells[5], size_t id_width)
{
    const size_t widths[] = { id_width, strlen("running"), strlen("code-interpreter-v1"),
                              strlen("23h59m"), strlen("23h59m") };
    for (size_t i = 0; i < ARRAY_SIZE(widths); i++)
        print_column(cells[i], widths[i]);
}

static int print_sandbox(void *context, const hutch_sandbox_info *info)
{
    struct listing *listing = context;
    if (listing->prints_json)
        return puts(info->json) < 0;
    if (listing->is_quiet) {
        escape_text(stdout, info->id);
        return putchar('\n') < 0;
    }
    if (!listing->has_heading) {
        print_row((const char *[]){ "ID", "STATE", "TEMPLATE", "AGE", "LEFT" }, strlen(info->id));
        puts("METADATA");
        listing->has_heading = true;
    }
    char age[SPAN_TEXT_BYTES], left[SPAN_TEXT_BYTES];
    print_row((const char *[]){ info->id, info->state, info->template_name,
                                format_span(info->started_at, -1, age),
                                streq(info->state, "running") ? format_span(info->ends_at, 1, left)
                                                              : "-" },
              0);
    for (const char *const *pair = info->metadata; *pair; pair++) {
        fputs(pair > info->metadata ? " " : "", stdout);
        escape_text(stdout, *pair);
    }
    return putchar('\n') < 0;
}

static int print_file(void *context, const hutch_file_info *info)
{
    const struct listing *listing = context;
    if (listing->prints_json)
        return puts(info->json) < 0;
    if (!listing->is_quiet) {
        char size[SIZE_TEXT_BYTES], modified[sizeof "2000-01-01T00:00"];
        snprintf(modified, sizeof modified, "%s", info->modified_at);
        printf("%10s  ",
               info->is_folder || info->is_link ? "-" : format_size(info->size_bytes, size));
        escape_text(stdout, modified);
        fputs("Z  ", stdout);
    }
    escape_text(stdout, info->name);
    if (!listing->is_quiet && (info->is_link || info->is_folder))
        putchar(info->is_link ? '@' : '/');
    return putchar('\n') < 0;
}

static int list_files(const struct invocation *invocation, struct listing *listing,
                      hutch_error *err)
{
    const struct place place = place_parse(invocation->operands[0]);
    const char *id = *place.sandbox_id ? place.sandbox_id : place.path;
    const char *path = *place.sandbox_id && *place.path ? place.path : ".";
    hutch_sandbox *sandbox = NULL;
    int result = hutch_sandbox_connect(invocation->client, id, 0, &sandbox, err)
                     ?: session_choose_account(invocation, &sandbox, err)
                     ?: hutch_file_list(sandbox, path, 1, print_file, listing, err);
    if (result == -EINVAL && sandbox)
        result = hutch_file_stat(sandbox, path, print_file, listing, err);
    hutch_sandbox_free(sandbox);
    return result;
}

int command_ls(const struct invocation *invocation, hutch_error *err)
{
    struct listing listing = {
        .prints_json = option_value(invocation, OPTION_JSON),
        .is_quiet = option_value(invocation, OPTION_QUIET),
    };
    if (invocation->operand_count > 0)
        return list_files(invocation, &listing, err);
    if (option_value(invocation, OPTION_USER))
        return fail(err, EUSAGE, "--user is for listing the files of a sandbox");
    int result = hutch_sandbox_list(invocation->client, print_sandbox, &listing, err);
    if (result == 0 && !listing.has_heading && !listing.prints_json && !listing.is_quiet)
        print_note("there are no sandboxes");
    return result;
}
