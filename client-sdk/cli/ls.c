#include "owners.h"
#include "place.h"
#include "print.h"
#include "session.h"
#include "table.h"

struct listing {
    bool prints_json, is_quiet;
};

static const struct table sandbox_table = {
    "sandboxes",
    {
        { "ID", "sandboxID", CELL_TEXT, NULL },
        { "KEY", "key", CELL_OWNER, NULL },
        { "STATE", "state", CELL_TEXT, NULL },
        { "TEMPLATE", "templateID", CELL_TEXT, NULL },
        { "AGE", "startedAt", CELL_AGE, NULL },
        { "LEFT", "endAt", CELL_TIME_LEFT, NULL },
        { "METADATA", "metadata", CELL_PAIRS, NULL },
    },
};

static const struct table ended_table = {
    "sandboxes that have recently ended",
    {
        { "ID", "sandboxID", CELL_TEXT, NULL },
        { "KEY", "key", CELL_OWNER, NULL },
        { "TEMPLATE", "templateID", CELL_TEXT, NULL },
        { "ENDED", "endedAt", CELL_AGE, NULL },
        { "REASON", "reason", CELL_TEXT, NULL },
        { "METADATA", "metadata", CELL_PAIRS, NULL },
    },
};

static int list_sandboxes(const struct invocation *invocation, hutch_error *err)
{
    bool have_ended = option_value(invocation, OPTION_ENDED);
    const char *own_path = have_ended ? "/hutch/v1/ended-sandboxes" : "/v2/sandboxes";
    const char *admin_path =
        have_ended ? ADMIN_ROUTES "/ended-sandboxes" : ADMIN_ROUTES "/sandboxes";
    AUTO_JSON json_t *sandboxes = json_array();
    int result = owners_are_asked_for(invocation)
                     ? owners_list_across(invocation, admin_path, sandboxes, err)
                     : api_list(invocation->client, own_path, sandboxes, err);
    return result
               ?: table_print(have_ended ? &ended_table : &sandbox_table, sandboxes, invocation,
                              err);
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
    if (invocation->operand_count > 0 &&
        (owners_are_asked_for(invocation) || option_value(invocation, OPTION_ENDED)))
        return fail(err, EUSAGE, "--all, --owner and --ended are for listing sandboxes, not files");
    if (invocation->operand_count > 0)
        return list_files(invocation, &listing, err);
    if (option_value(invocation, OPTION_USER))
        return fail(err, EUSAGE, "--user is for listing the files of a sandbox");
    return list_sandboxes(invocation, err);
}
