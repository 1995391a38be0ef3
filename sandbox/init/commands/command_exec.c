#include "sandbox/init/commands/command_exec.h"

#include "common/envs.h"
#include "common/json.h"
#include "sandbox/files/lookup.h"
#include "sandbox/files/paths.h"
#include "sandbox/init/core/child.h"
#include "sandbox/init/core/rights.h"
#include "sandbox/init/core/size_service.h"

#include <stdio.h>

#define ARGUMENT_MAX_BYTES ENV_ENTRY_MAX_BYTES /* Linux has one limit for both */
#define TAG_MAX_BYTES 256
#define ROOT_PATH ":/usr/local/sbin:/usr/sbin:/sbin"
#define STATUS_CANNOT_RUN 126
#define STATUS_NOT_FOUND 127

static int check_args(const json_t *args, struct error *err)
{
    if (args && !json_is_array(args))
        return error_set(err, EINVAL, "args must be an array of strings");
    for (size_t i = 0; i < json_array_size(args); i++) {
        const char *text = json_plain_text(json_array_get(args, i));
        if (!text)
            return error_set(err, EINVAL, "the command and its args must be strings without NUL");
        if (strlen(text) > ARGUMENT_MAX_BYTES)
            return error_set(err, EINVAL,
                             "the command is over the limit of 128 KiB: run it from a file");
    }
    return 0;
}

static int resolve_cwd(const char *cwd, const struct account *account, char out[PATH_MAX],
                       struct error *err)
{
    struct stat status;
    AUTO_RIGHTS struct rights_scope scope = { 0 };
    if (path_absolute_from(account->home, cwd, strlen(cwd), out, err) < 0 ||
        rights_act_as(&scope, account, err) < 0)
        return error_result(err);
    AUTO_LOOKUP struct lookup found = LOOKUP_EMPTY;
    if (lookup_status(out, LOOKUP_FOLLOW, &found, &status) < 0)
        return error_set(err, EINVAL, "cwd %.500s: %s", out, strerror(errno));
    if (!S_ISDIR(status.st_mode))
        return error_set(err, EINVAL, "cwd %.500s is not a directory", out);
    return 0;
}

int command_parse_terminal_size(const json_t *request, struct winsize *out, struct error *err)
{
    const json_t *size = json_get(json_get(request, "pty"), "size");
    uint32_t rows = 0, columns = 0;
    if (json_get_unsigned(size, "rows", &rows, err) < 0 ||
        json_get_unsigned(size, "cols", &columns, err) < 0)
        return error_result(err);
    if (rows > UINT16_MAX || columns > UINT16_MAX)
        return error_set(err, EINVAL, "rows and cols must be at most %d", UINT16_MAX);
    *out = (struct winsize){ .ws_row = (uint16_t)rows, .ws_col = (uint16_t)columns };
    return 0;
}

int command_config_parse(const json_t *request, const struct account *account,
                         struct command_config *config, struct error *err)
{
    json_t *process = json_get(request, "process");
    const char *cwd = "";
    *config = (struct command_config){ .account = account,
                                       .program = "",
                                       .args = json_get(process, "args"),
                                       .envs = json_get(process, "envs"),
                                       .has_stdin = true,
                                       .has_terminal = json_get(request, "pty") != NULL,
                                       .as_given = process };
    if (json_get_text(process, "cmd", &config->program, err) < 0 ||
        json_get_text(process, "cwd", &cwd, err) < 0 ||
        json_get_text(request, "tag", &config->tag, err) < 0 ||
        json_get_bool(request, "stdin", &config->has_stdin, err) < 0 ||
        command_parse_terminal_size(request, &config->terminal_size, err) < 0 ||
        check_args(config->args, err) < 0 ||
        (config->envs && envs_check(config->envs, "envs", err) < 0))
        return error_result(err);
    if (!*config->program)
        return error_set(err, EINVAL, "process.cmd is required");
    if (config->tag && strlen(config->tag) > TAG_MAX_BYTES)
        return error_set(err, EINVAL, "tag is over the limit of %d bytes", TAG_MAX_BYTES);
    return *cwd ? resolve_cwd(cwd, account, config->cwd, err) : 0;
}

static int set_variables(const json_t *envs, struct error *err)
{
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)envs, name, value)
        if (setenv(name, json_string_value(value), 1) < 0)
            return error_errno(err, "set a variable");
    return 0;
}

/* Init has those of `user`, as the template may have changed them. */
static int set_account_variables(const struct account *account, struct error *err)
{
    if (streq(account->name, account_of_user.name))
        return 0;
    AUTO_JSON json_t *path =
        json_sprintf("%s%s", getenv("PATH") ?: "/usr/bin:/bin", account->uid == 0 ? ROOT_PATH : "");
    if (!path || setenv("PATH", json_string_value(path), 1) < 0 ||
        setenv("HOME", account->home, 1) < 0 || setenv("USER", account->name, 1) < 0 ||
        setenv("LOGNAME", account->name, 1) < 0)
        return error_errno(err, "set a variable");
    return 0;
}

/* Returns only on failure. */
static int execute(const struct init *init, const struct command_config *config, struct error *err)
{
    AUTO_JSON json_t *sandbox_envs = NULL;
    const struct buffer *envs = &init->envs;
    AUTO_JSON json_t *trust_envs = trust_make_envs(&init->trust, envs);
    if (!trust_envs)
        return error_set(err, ENOMEM, "no memory for the sandbox's variables");
    if (json_parse_object(buffer_data(envs), buffer_size(envs), &sandbox_envs, err) < 0 ||
        set_account_variables(config->account, err) < 0 || set_variables(sandbox_envs, err) < 0 ||
        set_variables(trust_envs, err) < 0 || set_variables(config->envs, err) < 0)
        return error_result(err);
    if (config->has_terminal && ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0)
        return error_errno(err, "take control of the terminal");
    if (*config->cwd && chdir(config->cwd) < 0)
        return error_errno(err, "enter %.500s", config->cwd);
    /* Refusing would leave no command by which to put the folder back. */
    if (!*config->cwd && init->default_cwd && chdir(init->default_cwd) < 0)
        dprintf(STDERR_FILENO, "[hutch] cannot enter the template's working directory %s: %m\n",
                init->default_cwd);

    size_t count = json_array_size(config->args);
    AUTO_FREE const char **arguments = calloc(count + 2, sizeof *arguments);
    if (arguments) {
        arguments[0] = config->program;
        for (size_t i = 0; i < count; i++)
            arguments[i + 1] = json_string_value(json_array_get(config->args, i));
        execvp(config->program, (char *const *)arguments);
    }
    return error_errno(err, "run %.500s", config->program);
}

_Noreturn static void become_command(const struct init *init, const struct command_config *config,
                                     const int standard_fds[STANDARD_FD_COUNT])
{
    child_reset_signals();
    struct error err;
    if (child_leave_init(init, config->account, standard_fds, STANDARD_FD_COUNT, &err) == 0)
        execute(init, config, &err);
    dprintf(STDERR_FILENO, "[hutch] %s\n", err.message);
    _exit(err.code == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN);
}

pid_t command_exec(const struct init *init, const struct command_config *config,
                   const int standard_fds[STANDARD_FD_COUNT], struct error *err)
{
    size_service_refresh(init->size_service);
    /*
     * _Fork skips the preloaded libraries' fork handlers, which an exec has no use for. vfork would
     * be cheaper still, but a child that became dumpable in init's memory would make init so too.
     */
    pid_t pid = _Fork();
    if (pid == 0)
        become_command(init, config, standard_fds);
    if (pid < 0 && errno == EAGAIN) {
        init_report_incident(init, INCIDENT_PROCESS_LIMIT);
        return error_set(err, EAGAIN, "the sandbox is at its limit of %u processes (--max-pids)",
                         init->spec->limits.max_pids);
    }
    return pid < 0 ? error_errno(err, "start the command") : pid;
}
