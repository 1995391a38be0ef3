#include "sandbox/init/commands/command.h"

#include "common/json.h"
#include "sandbox/init/commands/process_tree.h"
#include "sandbox/init/core/memory_watch.h"
#include "sandbox/init/core/rights.h"

#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

/* Each takes three of init's descriptors, and often one of the sandbox's streams. */
#define RUNNING_MAX 128
#define ENDED_MAX 64
#define LISTINGS_MAX_BYTES (4 * MIB)
/* How long a daemon that escaped a kill may keep the pipes open. */
#define KILL_GRACE_SECONDS 1.0
/* What a shell reports for a child that was killed. */
#define SHELL_STATUS_KILLED (128 + SIGKILL)

static void command_free(struct command **command)
{
    if (!*command)
        return;
    buffer_done(&(*command)->listing);
    free((*command)->tag);
    free(*command);
}

/* One that left processes behind is kept, to answer for them. --max-pids bounds those. */
static void forget_old_commands(struct commands *commands)
{
    for (struct command *next = LIST_FIRST(&commands->all); next;) {
        struct command *command = next;
        next = LIST_NEXT(command, link);
        if (command->state == COMMAND_ENDED &&
            commands->ended_count - command->end_index > ENDED_MAX &&
            LIST_EMPTY(&command->output.listeners) && rights_kill(-command->pid, 0) < 0) {
            command_output_done(&command->output);
            LIST_REMOVE(command, link);
            command_free(&command);
        }
    }
}

static void end_if_over(void *owner)
{
    struct command *command = owner;
    if (ev_is_active(&command->exit_watcher) || !command_output_is_closed(&command->output))
        return;
    /* Its shell may have exited well before the rest was killed. */
    if (command->state == COMMAND_KILLED)
        command->wait_status = W_EXITCODE(0, SIGKILL);
    command->state = COMMAND_ENDED;
    command->end_index = command->commands->ended_count++;
    ev_timer_stop(command->init->loop, &command->timer);
    command_input_done(&command->input);
    buffer_done(&command->listing);
    command_output_end(&command->output, command->wait_status,
                       *command->cause ? command->cause : NULL, command->commands->forgets_output);
}

static void blame_memory(struct command *command)
{
    snprintf(command->cause, sizeof command->cause, "The command was killed: %s",
             memory_watch_cause(command->init->memory_watch));
    command_signal(command, SIGKILL);
}

static void on_process_exit(struct ev_loop *loop, ev_child *watcher, UNUSED int events)
{
    struct command *command = watcher->data;
    ev_child_stop(loop, watcher);
    int status = command->wait_status = watcher->rstatus;
    if (WIFEXITED(status) && WEXITSTATUS(status) == SHELL_STATUS_KILLED)
        status = W_EXITCODE(0, SIGKILL);
    if (memory_watch_explains(command->init->memory_watch, status) &&
        command->state == COMMAND_RUNNING)
        blame_memory(command);
    end_if_over(command);
}

static void on_timer(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct command *command = timer->data;
    ev_timer_stop(loop, timer);
    if (command->state == COMMAND_RUNNING) {
        snprintf(command->cause, sizeof command->cause,
                 "The command was killed at its timeout of %g s", timer->repeat);
        command_signal(command, SIGKILL);
    } else {
        command_output_close(&command->output);
        end_if_over(command);
    }
}

int command_signal(struct command *command, int signal_number)
{
    int result = process_tree_signal(command->pid, signal_number);
    if (signal_number != SIGKILL || command->state != COMMAND_RUNNING)
        return result;
    command->state = COMMAND_KILLED;
    command->timer.repeat = KILL_GRACE_SECONDS;
    ev_timer_again(command->init->loop, &command->timer);
    return result;
}

/* They belong to the account, or its programs could not open /dev/stdout or their terminal. */
static int open_fds(struct command_fds *fds, const struct command_config *config, struct error *err)
{
    AUTO_RIGHTS struct rights_scope scope = { 0 };
    if (rights_act_as(&scope, config->account, err) < 0)
        return error_result(err);
    return config->has_terminal ? command_fds_open_terminal(fds, &config->terminal_size, err)
                                : command_fds_open_pipes(fds, config->has_stdin, err);
}

/* Keeps what a list shows, as text: a tree of JSON can be far larger. */
static int describe(struct command *command, const struct command_config *config, struct error *err)
{
    AUTO_JSON json_t *entry = json_pack("{sO ss*}", "config", config->as_given, "tag", config->tag);
    if (json_append(&command->listing, entry) < 0 ||
        (config->tag && !(command->tag = strdup(config->tag))))
        return error_set(err, ENOMEM, "no memory for the command");
    return 0;
}

static int check_room(const struct commands *commands, const struct command *newcomer,
                      struct error *err)
{
    size_t count = 0, listing_bytes = buffer_size(&newcomer->listing);
    const struct command *command;
    LIST_FOREACH (command, &commands->all, link) {
        count += command->state != COMMAND_ENDED;
        listing_bytes += buffer_size(&command->listing);
    }
    if (count >= RUNNING_MAX)
        return error_set(err, EAGAIN, "the sandbox is at its limit of %d commands at once",
                         RUNNING_MAX);
    if (listing_bytes > LISTINGS_MAX_BYTES)
        return error_set(err, EAGAIN,
                         "the text and variables of the running commands would be over %zu MiB",
                         LISTINGS_MAX_BYTES / MIB);
    return 0;
}

static void watch(struct commands *commands, struct command *command, struct command_fds *fds,
                  double lifetime_seconds)
{
    struct init *init = command->init;
    command_output_init(&command->output, init->loop, fds, &commands->tails, end_if_over, command);
    command->commands = commands;
    command_input_init(&command->input, init->loop, &commands->waiting_input_bytes,
                       take_fd(&fds->ours[STDIN_FILENO]));
    ev_child_init(&command->exit_watcher, on_process_exit, command->pid, 0);
    ev_timer_init(&command->timer, on_timer, 0, lifetime_seconds);
    command->exit_watcher.data = command->timer.data = command;
    ev_child_start(init->loop, &command->exit_watcher);
    ev_timer_again(init->loop, &command->timer);
    LIST_INSERT_HEAD(&commands->all, command, link);
    memory_watch_wake(init->memory_watch);
}

int command_start(struct commands *commands, const struct rpc *rpc,
                  const struct command_config *config, struct error *err)
{
    struct init *init = commands->init;
    forget_old_commands(commands);
    AUTO(command_fds_done) struct command_fds fds = COMMAND_FDS_NONE;
    AUTO(command_free) struct command *owned = calloc(1, sizeof *owned);
    if (!owned)
        return error_errno(err, "start the command");
    owned->init = init;
    if (describe(owned, config, err) < 0 || check_room(commands, owned, err) < 0 ||
        open_fds(&fds, config, err) < 0 ||
        (owned->pid = command_exec(init, config, fds.theirs, err)) < 0)
        return error_result(err);

    struct command *command = take_pointer(&owned);
    watch(commands, command, &fds, rpc->timeout_seconds);
    int result = command_output_listen(&command->output, rpc, command->pid, err);
    if (result < 0)
        command_signal(command, SIGKILL);
    return result;
}

struct command *commands_find(const struct commands *commands, const json_t *selector,
                              bool must_run, struct error *err)
{
    uint32_t pid = 0;
    const char *tag = NULL;
    if (json_get_unsigned(selector, "pid", &pid, err) < 0 ||
        json_get_text(selector, "tag", &tag, err) < 0)
        return NULL;
    if (!tag && !json_get(selector, "pid")) {
        error_format(err, EINVAL, "process must give a pid or a tag");
        return NULL;
    }

    struct command *command;
    LIST_FOREACH (command, &commands->all, link)
        if ((!must_run || command->state == COMMAND_RUNNING) &&
            (tag ? command->tag && streq(command->tag, tag) : (uint32_t)command->pid == pid))
            return command;
    if (tag)
        error_format(err, ENOENT, "a running command with tag '%.100s' was not found", tag);
    else
        error_format(err, ENOENT, "a running command with pid %u was not found", pid);
    return NULL;
}

bool commands_are_running(const struct commands *commands)
{
    const struct command *command;
    LIST_FOREACH (command, &commands->all, link)
        if (command->state != COMMAND_ENDED)
            return true;
    return false;
}

static bool claim_session(void *context, pid_t session)
{
    const struct commands *commands = context;
    struct command *command;
    LIST_FOREACH (command, &commands->all, link) {
        if (command->pid != session)
            continue;
        if (command->state == COMMAND_RUNNING)
            blame_memory(command);
        return true;
    }
    return false;
}

bool commands_claim_memory_victim(struct commands *commands, pid_t victim)
{
    return process_tree_find_session(victim, claim_session, commands);
}
