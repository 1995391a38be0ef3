#include "sandbox/init/process_service.h"

#include "common/base64.h"
#include "common/json.h"
#include "sandbox/init/command.h"

#include <signal.h>
#include <stdio.h>

/* The newest that has the pid or the tag. */
static struct command *find_command(const struct rpc *rpc, bool must_run, struct error *err)
{
    const json_t *selector = json_get(rpc->request, "process");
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
    LIST_FOREACH (command, &rpc->stream->init->commands, link)
        if ((!must_run || command->state == COMMAND_RUNNING) &&
            (tag ? command->tag && streq(command->tag, tag) : (uint32_t)command->pid == pid))
            return command;
    if (tag)
        error_format(err, ENOENT, "a running command with tag '%.100s' was not found", tag);
    else
        error_format(err, ENOENT, "a running command with pid %u was not found", pid);
    return NULL;
}

static int process_start(const struct rpc *rpc, struct error *err)
{
    struct command_config config;
    if (command_config_parse(rpc->request, &config, err) < 0)
        return error_result(err);
    return command_start(rpc, &config, err);
}

static int process_connect(const struct rpc *rpc, struct error *err)
{
    struct command *command = find_command(rpc, false, err);
    return command ? command_listen(command, rpc, err) : error_result(err);
}

/* The listing was written before there was a pid, which goes in after its opening brace. */
static int append_entry(struct buffer *out, const struct command *command, bool is_first)
{
    char opening[32];
    snprintf(opening, sizeof opening, "%s{\"pid\":%d,", is_first ? "" : ",", command->pid);
    const struct buffer *listing = &command->listing;
    if (buffer_append(out, opening, strlen(opening)) < 0)
        return -ENOMEM;
    return buffer_append(out, buffer_data(listing) + 1, buffer_size(listing) - 1);
}

static int append_list(struct buffer *out, const struct init *init)
{
    static const char opening[] = "{\"processes\":[", closing[] = "]}";
    if (buffer_append(out, opening, strlen(opening)) < 0)
        return -ENOMEM;
    const struct command *command;
    LIST_FOREACH (command, &init->commands, link)
        if (command->state == COMMAND_RUNNING &&
            append_entry(out, command, buffer_size(out) == strlen(opening)) < 0)
            return -ENOMEM;
    return buffer_append(out, closing, strlen(closing));
}

static int process_list(const struct rpc *rpc, struct error *err)
{
    AUTO_BUFFER struct buffer reply = { 0 };
    if (append_list(&reply, rpc->stream->init) < 0)
        return error_set(err, ENOMEM, "no memory for the list of commands");
    rpc_reply(rpc->stream, buffer_data(&reply), buffer_size(&reply));
    return 0;
}

static int process_send_input(const struct rpc *rpc, struct error *err)
{
    struct command *command = find_command(rpc, true, err);
    if (!command)
        return error_result(err);
    const char *field = command->output.is_terminal ? "pty" : "stdin";
    const char *encoded = json_plain_text(json_get(json_get(rpc->request, "input"), field));
    AUTO_BUFFER struct buffer data = { 0 };
    int result = encoded ? base64_decode(&data, encoded, strlen(encoded)) : -EINVAL;
    if (result == -ENOMEM)
        return error_set(err, ENOMEM, "no memory for the input");
    if (result < 0)
        return error_set(err, EINVAL, "this command takes input.%s, a string of base64", field);
    return command_input_write(&command->input, rpc->stream, &data, err);
}

static int process_close_stdin(const struct rpc *rpc, struct error *err)
{
    struct command *command = find_command(rpc, true, err);
    if (!command)
        return error_result(err);
    if (command->output.is_terminal)
        return error_set(err, EINVAL, "a terminal's input cannot be closed: send Ctrl-D (0x04)");
    command_input_close(&command->input);
    rpc_reply_empty(rpc->stream);
    return 0;
}

static int process_update(const struct rpc *rpc, struct error *err)
{
    struct winsize size;
    const struct command *command = find_command(rpc, true, err);
    if (!command || command_parse_terminal_size(rpc->request, &size, err) < 0)
        return error_result(err);
    if (json_get(rpc->request, "pty") && ioctl(command->input.writer.fd, TIOCSWINSZ, &size) < 0)
        return error_set(err, EINVAL, "the command has no terminal to resize");
    rpc_reply_empty(rpc->stream);
    return 0;
}

static int process_send_signal(const struct rpc *rpc, struct error *err)
{
    const char *name = "";
    if (json_get_text(rpc->request, "signal", &name, err) < 0)
        return error_result(err);
    bool is_kill = streq(name, "SIGNAL_SIGKILL");
    if (!is_kill && !streq(name, "SIGNAL_SIGTERM"))
        return error_set(err, EINVAL, "signal must be SIGNAL_SIGKILL or SIGNAL_SIGTERM");
    struct command *command = find_command(rpc, true, err);
    if (!command)
        return error_result(err);
    command_signal(command, is_kill ? SIGKILL : SIGTERM);
    rpc_reply_empty(rpc->stream);
    return 0;
}

const struct rpc_method process_service[] = {
    { "/process.Process/Start", process_start },
    { "/process.Process/Connect", process_connect },
    { "/process.Process/List", process_list },
    { "/process.Process/SendInput", process_send_input },
    { "/process.Process/CloseStdin", process_close_stdin },
    { "/process.Process/SendSignal", process_send_signal },
    { "/process.Process/Update", process_update },
    { 0 },
};
