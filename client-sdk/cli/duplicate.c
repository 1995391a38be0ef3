/* The commands that copy a sandbox: into a snapshot, or straight into new sandboxes. */
#include "api.h"
#include "arguments.h"
#include "print.h"
#include "session.h"

/* A paused one is resumed first, as by every other command that uses a sandbox. */
static int copy(const struct invocation *invocation, const char *action, const json_t *body,
                json_t **out, hutch_error *err)
{
    const char *id = invocation->operands[0];
    AUTO_FREE char *path = api_path("/sandboxes/", id, action);
    if (!body)
        return fail_no_memory(err);
    hutch_sandbox *sandbox = NULL;
    int result = hutch_sandbox_connect(invocation->client, id, 0, &sandbox, err);
    hutch_sandbox_free(sandbox);
    return result ?: api_call(invocation->client, "POST", path, body, out, err);
}

static void warn_of_losses(const json_t *sentences)
{
    for (size_t i = 0; i < json_array_size(sentences); i++)
        print_note("not carried: %s", json_string_value(json_array_get(sentences, i)) ?: "");
}

static void print_id(const char *id)
{
    escape_text(stdout, id);
    putchar('\n');
}

int command_snapshot(const struct invocation *invocation, hutch_error *err)
{
    const char *first = invocation->operands[0], *name = invocation->operands[1];
    const struct command *listing, *action;
    if (arguments_find_command("snapshots", &listing, NULL) == 0 &&
        arguments_find_action(listing, first, &action, NULL) == 0)
        return fail(err, EUSAGE, "snapshot makes a snapshot; did you mean \"hutch snapshots %s\"?",
                    first);
    AUTO_JSON json_t *body = name ? json_pack("{so}", "name", json_from_text(name)) : json_object();
    AUTO_JSON json_t *snapshot = NULL;
    int result = copy(invocation, "/snapshots", body, &snapshot, err);
    if (result < 0)
        return result;
    if (option_value(invocation, OPTION_JSON)) {
        print_json(take_pointer(&snapshot));
        return 0;
    }
    print_id(api_text(snapshot, "snapshotID"));
    warn_of_losses(json_get(snapshot, "notCarried"));
    return 0;
}

static int request_forks(const struct invocation *invocation, uint64_t seconds, json_t **out,
                         hutch_error *err)
{
    AUTO_JSON json_t *body =
        json_pack("{sI so*}", "count", (json_int_t)(invocation->numbers[OPTION_COPIES] ?: 1),
                  "timeout", seconds ? json_integer((json_int_t)seconds) : NULL);
    return copy(invocation, "/fork", body, out, err);
}

int command_fork(const struct invocation *invocation, hutch_error *err)
{
    uint64_t asked = invocation->numbers[OPTION_LIFETIME];
    AUTO_JSON json_t *forks = NULL;
    int failure = request_forks(invocation, asked ?: DEFAULT_LIFETIME_SECONDS, &forks, err);
    /* The server may allow less than our default. */
    if (failure == -EINVAL && !asked)
        failure = request_forks(invocation, 0, &forks, err);
    json_t *losses = NULL;
    for (size_t i = 0; i < json_array_size(forks); i++) {
        const json_t *fork = json_array_get(forks, i);
        const char *id = api_text(json_get(fork, "sandbox"), "sandboxID");
        hutch_error latest;
        if (!*id) {
            hutch_error_set(&latest, EIO, "a copy did not start: %s",
                            api_text(json_get(fork, "error"), "message"));
            failure = print_note_earlier(failure, &latest, err);
        } else if (option_value(invocation, OPTION_JSON)) {
            print_json(json_pack("{ss ss sO*}", "type", "forked", "sandboxID", id, "notCarried",
                                 json_get(fork, "notCarried")));
        } else {
            print_id(id);
            losses = json_get(fork, "notCarried");
        }
    }
    warn_of_losses(losses);
    return failure;
}
