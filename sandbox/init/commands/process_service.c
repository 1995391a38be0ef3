#include "sandbox/init/commands/process_service.h"

#include "common/json.h"
#include "sandbox/init/commands/command.h"
#include "sandbox/init/commands/input_calls.h"

#include <signal.h>
#include <stdio.h>

static struct command *find_command(const struct rpc *rpc, bool must_run, struct error *err)
{
    return commands_find(rpc->state, json_get(rpc->request, "process"), must_run, err);
}

static int process_start(const struct rpc *rpc, struct error *err)
{
    struct command_config config;
    if (command_config_parse(rpc->request, &rpc->stream->account, &config, err) < 0)
        return error_result(err);
    return command_start(rpc->state, rpc, &config, err);
}

static int process_connect(const struct rpc *rpc, struct error *err)
{
    struct command *command = find_command(rpc, false, err);
    return command ? command_output_listen(&command->output, rpc, command->pid, err)
                   : error_result(err);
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

static int append_list(struct buffer *out, const struct commands *commands)
{
    static const char opening[] = "{\"processes\":[", closing[] = "]}";
    if (buffer_append(out, opening, strlen(opening)) < 0)
        return -ENOMEM;
    const struct command *command;
    LIST_FOREACH (command, &commands->all, link)
        if (command->state == COMMAND_RUNNING &&
            append_entry(out, command, buffer_size(out) == strlen(opening)) < 0)
            return -ENOMEM;
    return buffer_append(out, closing, strlen(closing));
}

static int process_list(const struct rpc *rpc, struct error *err)
{
    AUTO_BUFFER struct buffer reply = { 0 };
    if (append_list(&reply, rpc->state) < 0)
        return error_set(err, ENOMEM, "no memory for the list of commands");
    rpc_reply(rpc->stream, buffer_data(&reply), buffer_size(&reply));
    return 0;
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
    json_int_t number = json_integer_value(json_get(rpc->request, "signal"));
    if (number != SIGKILL && number != SIGTERM)
        return error_set(err, EINVAL, "signal must be SIGNAL_SIGKILL or SIGNAL_SIGTERM");
    struct command *command = find_command(rpc, true, err);
    if (!command)
        return error_result(err);
    int result = command_signal(command, (int)number);
    if (result < 0)
        return error_set(err, -result, "list the command's processes: %s", strerror(-result));
    rpc_reply_empty(rpc->stream);
    return 0;
}

const struct rpc_method process_service[] = {
    { "/process.Process/Start", process_start, rpc_start_request },
    { "/process.Process/Connect", process_connect, rpc_connect_request },
    { "/process.Process/List", process_list, rpc_empty_request },
    { "/process.Process/SendInput", input_send, rpc_input_request },
    { "/process.Process/StreamInput", .run = input_stream_start },
    { "/process.Process/CloseStdin", process_close_stdin, rpc_command_request },
    { "/process.Process/SendSignal", process_send_signal, rpc_signal_request },
    { "/process.Process/Update", process_update, rpc_update_request },
    { 0 },
};
