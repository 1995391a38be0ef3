/* The commands that make, end and describe one sandbox. */
#include "arguments.h"
#include "owners.h"
#include "print.h"
#include "session.h"

int command_create(const struct invocation *invocation, hutch_error *err)
{
    AUTO_SESSION struct session session = { 0 };
    int result = session_create_kept(&session, invocation, err);
    if (result < 0)
        return result;
    const char *id = hutch_sandbox_id(session.sandbox);
    if (option_value(invocation, OPTION_JSON))
        print_sandbox_event("created", id);
    else
        puts(id);
    /* Nobody has learnt its id if that failed. */
    session.is_temporary = fflush(stdout) != 0 || ferror(stdout);
    return 0;
}

static void confirm(const struct invocation *invocation, const char *done, const char *id)
{
    if (option_value(invocation, OPTION_JSON))
        print_sandbox_event(done, id);
}

typedef int action_fn(const struct invocation *invocation, const char *id, hutch_error *err);

/* Goes on after a failure. An errno of `harmless` means that there was nothing to do. */
static int apply(const struct invocation *invocation, const json_t *ids, action_fn *action,
                 const char *done, int harmless, hutch_error *err)
{
    int failure = 0;
    for (size_t i = 0; i < json_array_size(ids); i++) {
        const char *id = json_string_value(json_array_get(ids, i));
        hutch_error latest;
        int result = action(invocation, id, &latest);
        if (result == 0 || result == -harmless)
            confirm(invocation, done, id);
        else
            failure = print_note_earlier(failure, &latest, err);
    }
    return failure;
}

/* Only --owner reaches other keys, or an administrator's script would end every tenant's work. */
static bool is_across_keys(const struct invocation *invocation)
{
    return option_value(invocation, OPTION_OWNER);
}

static int collect_ids(const struct invocation *invocation, json_t *ids, hutch_error *err)
{
    const char *command = invocation->command->name;
    bool takes_all = option_value(invocation, OPTION_EVERY);
    if (invocation->operand_count == 0 && !takes_all)
        return fail(err, EUSAGE, "%s needs either ids or --all", command);
    /* If this were allowed, "--all $id" would take everything when the variable is empty. */
    if (invocation->operand_count > 0 && takes_all)
        return fail(err, EUSAGE,
                    "%s takes either ids or --all; for another key's sandbox, give --owner KEY",
                    command);
    for (const char *const *id = invocation->operands; *id; id++)
        if (json_array_append_new(ids, json_string(*id)) < 0)
            return fail(err, EUSAGE, "an id is not valid UTF-8");
    if (invocation->operand_count > 0)
        return 0;
    AUTO_JSON json_t *sandboxes = json_array();
    int result = is_across_keys(invocation)
                     ? owners_list_across(invocation, ADMIN_ROUTES "/sandboxes", sandboxes, err)
                     : api_list(invocation->client, "/v2/sandboxes", sandboxes, err);
    for (size_t i = 0; result == 0 && i < json_array_size(sandboxes); i++)
        if (json_array_append_new(
                ids, json_string(api_text(json_array_get(sandboxes, i), "sandboxID"))) < 0)
            return fail_no_memory(err);
    return result;
}

static int act_as_administrator(const struct invocation *invocation, const char *method,
                                const char *id, const char *action, hutch_error *err)
{
    AUTO_FREE char *path = api_path(ADMIN_ROUTES "/sandboxes/", id, action);
    bool was_typed = invocation->operand_count > 0;
    return (was_typed ? owners_check_sandbox(invocation, id, err) : 0)
               ?: api_call(invocation->client, method, path, NULL, NULL, err);
}

static int kill_one(const struct invocation *invocation, const char *id, hutch_error *err)
{
    return is_across_keys(invocation) ? act_as_administrator(invocation, "DELETE", id, "", err)
                                      : hutch_sandbox_kill(invocation->client, id, err);
}

static int pause_one(const struct invocation *invocation, const char *id, hutch_error *err)
{
    return is_across_keys(invocation) ? act_as_administrator(invocation, "POST", id, "/pause", err)
                                      : hutch_sandbox_pause(invocation->client, id, err);
}

static int resume_one(const struct invocation *invocation, const char *id, hutch_error *err)
{
    uint64_t asked = invocation->numbers[OPTION_LIFETIME];
    hutch_sandbox *sandbox = NULL;
    int result = hutch_sandbox_connect(invocation->client, id, asked ?: DEFAULT_LIFETIME_SECONDS,
                                       &sandbox, err);
    /* The server may allow less than our default. */
    if (result == -EINVAL && !asked)
        result = hutch_sandbox_connect(invocation->client, id, 0, &sandbox, err);
    hutch_sandbox_free(sandbox);
    return result;
}

int command_kill(const struct invocation *invocation, hutch_error *err)
{
    AUTO_JSON json_t *ids = json_array();
    int harmless = invocation->operand_count == 0 ? ENOENT : 0;
    return collect_ids(invocation, ids, err)
               ?: apply(invocation, ids, kill_one, "killed", harmless, err);
}

int command_pause(const struct invocation *invocation, hutch_error *err)
{
    AUTO_JSON json_t *ids = json_array();
    return collect_ids(invocation, ids, err)
               ?: apply(invocation, ids, pause_one, "paused", EEXIST, err);
}

int command_resume(const struct invocation *invocation, hutch_error *err)
{
    AUTO_JSON json_t *ids = json_array();
    return collect_ids(invocation, ids, err)
               ?: apply(invocation, ids, resume_one, "resumed", 0, err);
}

int command_extend(const struct invocation *invocation, hutch_error *err)
{
    uint64_t seconds;
    const char *id = invocation->operands[0];
    int result = arguments_parse_duration(invocation->operands[1], &seconds, err)
                     ?: hutch_sandbox_set_timeout(invocation->client, id, seconds, err);
    if (result == 0)
        confirm(invocation, "extended", id);
    return result;
}

static int print_log_entry(void *context, const hutch_log_entry *entry)
{
    if (option_value(context, OPTION_JSON))
        return puts(entry->json) < 0;
    print_log_line(entry->time, entry->message);
    return ferror(stdout);
}

int command_logs(const struct invocation *invocation, hutch_error *err)
{
    const char *id = invocation->operands[0];
    AUTO_CLIENT hutch_client *client = NULL;
    return owners_open_for_sandbox(invocation, id, &client, err)
               ?: hutch_sandbox_logs(client, id, print_log_entry, (void *)invocation, err);
}
