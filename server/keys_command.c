#include "server/keys_command.h"

#include "common/io.h"
#include "common/spelling.h"
#include "common/text.h"
#include "server/base/keys.h"
#include "server/base/log.h"
#include "server/base/state_dir.h"
#include "server/config/options_parse.h"

#include <fcntl.h>
#include <time.h>

static const char usage[] =
    "Usage: hutchd keys create NAME [--max-sandboxes N]   print a new key, this once\n"
    "                          [--admin]                  it can also see and stop other keys' "
    "sandboxes\n"
    "       hutchd keys list [--json]\n"
    "       hutchd keys revoke NAME                       also deletes its sandboxes and "
    "snapshots\n"
    "       hutchd keys export                            print the names, quotas and hashes\n"
    "       hutchd keys import FILE                       take exactly the keys of an export\n"
    "Each takes the server's --state-dir DIR or --config FILE, and works while it runs.\n";

struct invocation {
    const struct action *action;
    const char *operand;
    struct key rights; /* of a new key */
    bool wants_json, wants_help;
    struct options options;
};

struct action {
    const char *word;
    int (*run)(const struct invocation *invocation, struct keys *keys, struct error *err);
    const char *own_options[2];
    const char *operand; /* what it is called; NULL if there is none */
    int (*check_operand)(const char *operand, struct error *err);
    bool creates_state;
    bool replaces_keys;
};

static int create_key(const struct invocation *invocation, struct keys *keys, struct error *err)
{
    char secret[KEY_SECRET_BYTES];
    const char *metrics_key = invocation->options.registry.metrics_key;
    if (invocation->rights.is_admin && metrics_key && streq(metrics_key, invocation->operand))
        return error_set(err, EINVAL, "--metrics-key names '%s', so it cannot be an administrator",
                         metrics_key);
    if (keys_add(keys, invocation->operand, invocation->rights, secret, err) < 0)
        return error_result(err);
    if (puts(secret) < 0 || fflush(stdout) != 0)
        return error_errno(err, "the key '%s' is stored but lost, so revoke it: print it",
                           invocation->operand);
    log_info("created the key '%s' in %s; it cannot be shown again", invocation->operand,
             invocation->options.host.state_dir);
    return 0;
}

static int revoke_key(const struct invocation *invocation, struct keys *keys, struct error *err)
{
    if (keys_revoke(keys, invocation->operand, err) < 0)
        return error_result(err);
    log_info("revoked the key '%s' in %s", invocation->operand, invocation->options.host.state_dir);
    return 0;
}

/* NULL if it is unknown. */
static const char *format_creation(const struct key *key, char text[TIMESTAMP_BYTES])
{
    time_t when = key->created_at;
    struct tm utc;
    return when && gmtime_r(&when, &utc) && strftime(text, TIMESTAMP_BYTES, "%FT%TZ", &utc) ? text
                                                                                            : NULL;
}

static int print_json(const struct keys *keys, struct error *err)
{
    AUTO_JSON json_t *list = json_array();
    char text[TIMESTAMP_BYTES];
    for (const struct key *key = keys->items; key < keys->items + keys->count; key++) {
        json_t *quota = key->max_sandboxes ? json_integer(key->max_sandboxes) : json_null();
        if (json_array_append_new(list, json_pack("{ss sb so ss?}", "name", key->name, "admin",
                                                  key->is_admin, "max_sandboxes", quota, "created",
                                                  format_creation(key, text))) < 0)
            return error_set(err, ENOMEM, "no memory to list the keys");
    }
    if (json_dumpf(list, stdout, JSON_INDENT(2)) < 0 || putchar('\n') < 0)
        return error_errno(err, "print the keys");
    return 0;
}

static void print_table(const struct keys *keys)
{
    int width = (int)strlen("NAME");
    for (size_t i = 0; i < keys->count; i++)
        width = MAX(width, (int)strlen(keys->items[i].name));
    printf("%-*s  %-20s  MAX SANDBOXES  ROLE\n", width, "NAME", "CREATED");
    for (const struct key *key = keys->items; key < keys->items + keys->count; key++) {
        char text[TIMESTAMP_BYTES];
        char quota[16] = "-";
        if (key->max_sandboxes)
            snprintf(quota, sizeof quota, "%u", key->max_sandboxes);
        printf("%-*s  %-20s  ", width, key->name, format_creation(key, text) ? text : "-");
        if (key->is_admin)
            printf("%-13s  admin\n", quota);
        else
            puts(quota);
    }
}

static int list_keys(const struct invocation *invocation, struct keys *keys, struct error *err)
{
    if (!invocation->wants_json)
        print_table(keys);
    else if (print_json(keys, err) < 0)
        return error_result(err);
    return fflush(stdout) != 0 ? error_errno(err, "print the keys") : 0;
}

static int export_keys(UNUSED const struct invocation *invocation, struct keys *keys,
                       struct error *err)
{
    /* Imported, an empty list would end everybody's sandboxes. */
    if (keys->file_fd < 0)
        return error_set(err, ENOENT, "no key has ever been made here");
    AUTO_BUFFER struct buffer text = { 0 };
    if (keys_encode(keys, &text, err) < 0)
        return error_result(err);
    if (printf("%.*s\n", (int)buffer_size(&text), buffer_data(&text)) < 0 || fflush(stdout) != 0)
        return error_errno(err, "print the keys");
    return 0;
}

static int import_keys(const struct invocation *invocation, struct keys *keys, struct error *err)
{
    if (keys_import(keys, invocation->operand, err) < 0)
        return error_result(err);
    log_info("imported the keys into %s, which now has %zu", invocation->options.host.state_dir,
             keys->count);
    return 0;
}

static const struct action actions[] = {
    { "create",
      create_key,
      { "--max-sandboxes", "--admin" },
      "name",
      keys_check_name,
      .creates_state = true },
    { "list", list_keys, .own_options = { "--json" } },
    { "revoke", revoke_key, .operand = "name", .check_operand = keys_check_name },
    { "export", .run = export_keys },
    { "import", import_keys, .operand = "file", .creates_state = true, .replaces_keys = true },
};

static int find_action(const char *word, const struct action **out, struct error *err)
{
    struct spelling spelling = { .typed = word };
    for (size_t i = 0; i < ARRAY_SIZE(actions); i++) {
        if (streq(word, actions[i].word)) {
            *out = &actions[i];
            return 0;
        }
        spelling_offer(&spelling, actions[i].word);
    }
    return error_set(err, EINVAL, "unknown command 'keys %.20s'; the nearest is 'keys %s'", word,
                     spelling.nearest);
}

static int find_option(const struct action *action, const char *word, const char **out,
                       struct error *err)
{
    const char *const names[] = { "--state-dir", "--config", action->own_options[0],
                                  action->own_options[1] };
    char typed[64];
    snprintf(typed, sizeof typed, "%.*s", (int)strcspn(word, "="), word);
    struct spelling spelling = { .typed = typed };
    for (size_t i = 0; i < ARRAY_SIZE(names) && names[i]; i++) {
        if (streq(typed, names[i])) {
            *out = names[i];
            return 0;
        }
        spelling_offer(&spelling, names[i]);
    }
    spelling_offer(&spelling, "--help");
    return error_set(err, EINVAL, "'keys %s' has no option '%s'; the nearest is '%s'", action->word,
                     typed, spelling.nearest);
}

static int read_quota(struct invocation *invocation, const char *text, struct error *err)
{
    uint64_t quota;
    if (invocation->rights.max_sandboxes)
        return error_set(err, EINVAL, "--max-sandboxes is given twice");
    if (!parse_unsigned(text, INT32_MAX, &quota) || quota == 0)
        return error_set(err, EINVAL, "--max-sandboxes: expected a whole number above 0, not '%s'",
                         text);
    invocation->rights.max_sandboxes = (uint32_t)quota;
    return 0;
}

/* Moves past one option. Those that it shares with the server are appended at *passed_on. */
static int read_option(struct invocation *invocation, char ***cursor, char ***passed_on,
                       struct error *err)
{
    char *word = *(*cursor)++, *equals = strchr(word, '=');
    const char *option;
    if (find_option(invocation->action, word, &option, err) < 0)
        return error_result(err);
    if (streq(option, "--json") || streq(option, "--admin")) {
        *(streq(option, "--json") ? &invocation->wants_json : &invocation->rights.is_admin) = true;
        return equals ? error_set(err, EINVAL, "%s takes no value", option) : 0;
    }
    char *value = equals ? equals + 1 : **cursor ? *(*cursor)++ : NULL;
    if (!value)
        return error_set(err, EINVAL, "%s needs a value", option);
    if (streq(option, "--max-sandboxes"))
        return read_quota(invocation, value, err);
    *(*passed_on)++ = (char *)option;
    *(*passed_on)++ = value;
    return 0;
}

static int read_arguments(struct invocation *invocation, char **arguments, struct error *err)
{
    size_t count = 0;
    for (; arguments[count]; count++)
        invocation->wants_help |=
            streq(arguments[count], "--help") || streq(arguments[count], "-h");
    if (invocation->wants_help)
        return 0;
    if (count == 0)
        return error_set(err, EINVAL,
                         "'keys' needs a command: create, list, revoke, export or import");
    if (find_action(*arguments++, &invocation->action, err) < 0)
        return error_result(err);

    const struct action *action = invocation->action;
    AUTO_FREE char **server_arguments = calloc(2 * count, sizeof *server_arguments);
    if (!server_arguments)
        return error_errno(err, "read the command line");
    for (char **end = server_arguments; *arguments;) {
        if (**arguments != '-' && (invocation->operand || !action->operand))
            return error_set(err, EINVAL, "'keys %s' takes %s %s", action->word,
                             action->operand ? "one" : "no", action->operand ?: "name");
        if (**arguments != '-')
            invocation->operand = *arguments++;
        else if (read_option(invocation, &arguments, &end, err) < 0)
            return error_result(err);
    }
    if (action->operand && !invocation->operand)
        return error_set(err, EINVAL, "'keys %s' needs a %s", action->word, action->operand);
    if (action->check_operand && action->check_operand(invocation->operand, err) < 0)
        return error_result(err);
    return options_parse(&invocation->options, server_arguments, NULL, err);
}

/* A new data/ goes to the state directory's owner. A server that root starts takes it over. */
static int open_data(const char *path, bool may_create, struct error *err)
{
    /* The server's own test, and again once the folder exists: another user may have been first. */
    struct state_dir state;
    if (state_dir_locate(&state, path, err) < 0 ||
        (may_create &&
         (make_directories(path, 0700, err) < 0 || state_dir_locate(&state, path, err) < 0)))
        return error_result(err);
    struct stat status;
    AUTO_CLOSE int state_fd = open(state.path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (state_fd < 0 || fstat(state_fd, &status) < 0)
        return error_errno(err, "open the state directory");

    bool is_new = may_create && mkdirat(state_fd, "data", 0700) == 0;
    if (may_create && !is_new && errno != EEXIST)
        return error_errno(err, "create data/");
    AUTO_CLOSE int fd = openat(state_fd, "data", O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || (is_new && geteuid() == 0 && fchown(fd, status.st_uid, status.st_gid) < 0))
        return error_errno(err, "open data/");
    return take_fd(&fd);
}

static int run(const struct invocation *invocation, struct error *err)
{
    const char *path = invocation->options.host.state_dir;
    AUTO_CLOSE int data_fd = open_data(path, invocation->action->creates_state, err);
    AUTO(keys_done) struct keys keys = { .data_fd = data_fd, .file_fd = -1 };
    if (data_fd < 0 || (!invocation->action->replaces_keys && keys_load(&keys, data_fd, err) < 0) ||
        invocation->action->run(invocation, &keys, err) < 0)
        return error_wrap(err, "%s", path);
    return 0;
}

int keys_command(char **arguments)
{
    struct invocation invocation = { 0 };
    struct error err;
    int status = EXIT_SUCCESS;
    if (read_arguments(&invocation, arguments, &err) < 0)
        status = EXIT_USAGE;
    else if (invocation.wants_help)
        fputs(usage, stdout);
    else if (run(&invocation, &err) < 0)
        status = EXIT_FAILURE;
    if (status != EXIT_SUCCESS)
        log_error("%s", err.message);
    options_done(&invocation.options);
    return status;
}
