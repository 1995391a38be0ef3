#include "common/json.h"
#include "common/text.h"
#include "copy.h"
#include "place.h"
#include "print.h"
#include "session.h"
#include "signals.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <termios.h>

#define INPUT_BYTES MIB
#define END_OF_FILE_KEY "\x04"

struct execution {
    const struct invocation *invocation;
    hutch_command *command;
    struct passage passages[2];  /* standard output and error */
    struct buffer unfinished[2]; /* for --json: the start of a character */
    struct winsize size;
    bool has_terminal;
    int stop_fd;
    hutch_error input_failure; /* set by the thread that forwards it */
};

static int print_as_json(struct execution *execution, int fd, const char *data, size_t size)
{
    struct buffer *text = &execution->unfinished[fd == STDERR_FILENO];
    if (buffer_append(text, data, size) < 0)
        return -ENOMEM;
    size_t whole =
        data ? utf8_complete_length(buffer_data(text), buffer_size(text)) : buffer_size(text);
    if (whole > 0)
        print_json(json_pack("{ss so}", "type", fd == STDERR_FILENO ? "stderr" : "stdout", "text",
                             json_from_bytes(buffer_data(text), whole)));
    buffer_consume(text, whole);
    return ferror(stdout);
}

static int on_output(void *context, int fd, const char *data, size_t size)
{
    struct execution *execution = context;
    if (option_value(execution->invocation, OPTION_JSON))
        return print_as_json(execution, fd, data, size);
    if (execution->has_terminal)
        return print_bytes(fd, data, size);
    return passage_write(&execution->passages[fd == STDERR_FILENO], data, size);
}

/* Being asked so often, it also follows the terminal's size. */
static bool is_cancelled(void *context)
{
    struct execution *execution = context;
    struct winsize size;
    if (execution->has_terminal && execution->command &&
        ioctl(STDIN_FILENO, TIOCGWINSZ, &size) == 0 &&
        (size.ws_col != execution->size.ws_col || size.ws_row != execution->size.ws_row)) {
        execution->size = size;
        hutch_command_resize(execution->command, size.ws_col, size.ws_row, NULL);
    }
    return signals_pending();
}

/* Returns whether to go on. A command must not take input with a hole in it for the whole. */
static bool pass_input(struct execution *execution, const char *data, size_t size)
{
    hutch_error err;
    int result = hutch_command_write(execution->command, data, size, &err);
    if (result != -ECONNRESET && result != -ECONNREFUSED)
        return result == 0;
    if (execution->has_terminal) {
        static const char note[] =
            "\r\nhutch: the connection was lost, and perhaps the last keys\r\n";
        print_bytes(STDERR_FILENO, note, strlen(note));
        return true;
    }
    hutch_error_set(&execution->input_failure, err.code,
                    "the command was killed, since a part of its input may be missing: %s",
                    err.message);
    hutch_command_kill(execution->command, NULL);
    return false;
}

static void *forward_input(void *context)
{
    struct execution *execution = context;
    struct pollfd watched[] = { { STDIN_FILENO, POLLIN, 0 }, { execution->stop_fd, POLLIN, 0 } };
    static char data[INPUT_BYTES];
    /* Each read costs a round trip, so let a pipe hold more than its usual 64 KiB. */
    fcntl(STDIN_FILENO, F_SETPIPE_SZ, (int)INPUT_BYTES);
    while (poll(watched, ARRAY_SIZE(watched), -1) > 0 && !watched[1].revents) {
        ssize_t size = read(STDIN_FILENO, data, sizeof data);
        if (size < 0 && errno == EAGAIN)
            continue;
        if (size < 0)
            print_note("read standard input: %m");
        if (size <= 0 || !pass_input(execution, data, (size_t)size))
            break;
    }
    if (execution->has_terminal)
        hutch_command_write(execution->command, END_OF_FILE_KEY, 1, NULL);
    else if (!execution->input_failure.code)
        hutch_command_close_stdin(execution->command, NULL);
    return NULL;
}

/* One word is a line for the shell. Several are a program and its arguments, as they are. */
static int start(struct execution *execution, const struct session *session, bool has_input,
                 hutch_error *err)
{
    const struct invocation *invocation = execution->invocation;
    const char *const shell[] = { "/bin/bash", "-l", "-c", "exec -- \"$@\"", "bash" };
    size_t count = invocation->operand_count, before = count == 1 ? 3 : ARRAY_SIZE(shell);
    AUTO_FREE const char **argv = calloc(before + count + 1, sizeof *argv);
    size_t env_count = 0;
    while (session->envs[env_count])
        env_count++;
    AUTO_FREE const char **envs = calloc(env_count + 2, sizeof *envs);
    if (!argv || !envs)
        return fail_no_memory(err);
    memcpy(argv, shell, before * sizeof *argv);
    memcpy(argv + before, invocation->operands, count * sizeof *argv);
    /* Not our own TERM, whose description the sandbox may lack. */
    envs[0] = "TERM=xterm-256color";
    memcpy(envs + 1, session->envs, env_count * sizeof *envs);

    ioctl(STDIN_FILENO, TIOCGWINSZ, &execution->size);
    const hutch_command_options options = {
        .size = sizeof options,
        .on_output = on_output,
        .is_cancelled = is_cancelled,
        .user_data = execution,
        .cwd = option_value(invocation, OPTION_CWD),
        .envs = envs + !execution->has_terminal,
        .timeout_seconds = invocation->numbers[OPTION_TIMEOUT],
        .flags = execution->has_terminal ? HUTCH_COMMAND_TERMINAL
                 : has_input             ? HUTCH_COMMAND_STDIN
                                         : 0,
        .columns = execution->size.ws_col,
        .rows = execution->size.ws_row,
    };
    return hutch_command_start(session->sandbox, argv, &options, &execution->command, err);
}

static int attend(struct execution *execution, bool has_input, hutch_error *err)
{
    struct termios normal;
    bool is_raw = execution->has_terminal && tcgetattr(STDIN_FILENO, &normal) == 0;
    if (is_raw) {
        struct termios raw = normal;
        cfmakeraw(&raw);
        tcsetattr(STDIN_FILENO, TCSADRAIN, &raw);
    }
    pthread_t forwarder;
    int code = has_input ? signals_start_thread(&forwarder, forward_input, execution) : 0;
    int status = code ? fail(err, code, "start a thread: %s", strerror(code))
                      : hutch_command_wait(execution->command, err);
    if (status < 0)
        hutch_command_kill(execution->command, NULL);
    if (has_input && !code) {
        eventfd_write(execution->stop_fd, 1);
        pthread_join(forwarder, NULL);
    }
    if (is_raw)
        tcsetattr(STDIN_FILENO, TCSADRAIN, &normal);
    if (status >= 0 && execution->input_failure.code)
        return fail(err, execution->input_failure.code, "%s", execution->input_failure.message);
    return status;
}

static int conclude(struct execution *execution, int status, bool has_ended, hutch_error *err)
{
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
        passage_settle(&execution->passages[fd == STDERR_FILENO]);
        print_as_json(execution, fd, NULL, 0);
        buffer_done(&execution->unfinished[fd == STDERR_FILENO]);
    }
    hutch_command_free(execution->command);
    if (status == -ETIMEDOUT && option_value(execution->invocation, OPTION_TIMEOUT)) {
        print_note("%s", err->message);
        status = STATUS_TIMED_OUT;
    }
    if (status >= 0 && has_ended && option_value(execution->invocation, OPTION_JSON))
        print_json(json_pack("{ss si}", "type", "exit", "status", status));
    return status == -ECANCELED ? fail(err, EIO, "the output could not be written") : status;
}

int command_exec(const struct invocation *invocation, hutch_error *err)
{
    AUTO_SESSION struct session session = { 0 };
    AUTO_CLOSE int stop_fd = eventfd(0, EFD_CLOEXEC);
    if (stop_fd < 0)
        return fail(err, errno, "make an eventfd: %m");
    struct execution execution = {
        .invocation = invocation,
        .passages = { { .fd = STDOUT_FILENO }, { .fd = STDERR_FILENO } },
        .has_terminal = option_value(invocation, OPTION_TERMINAL),
        .stop_fd = stop_fd,
    };
    AUTO_COPY struct copy inputs = { 0 };
    bool detaches = option_value(invocation, OPTION_DETACH);
    bool has_input = !detaches && (execution.has_terminal || !isatty(STDIN_FILENO));
    int status = session_open(&session, invocation, err)
                     ?: session_choose_account(invocation, &session.sandbox, err)
                     ?: copy_inputs(&inputs, session.sandbox, invocation, err)
                     ?: start(&execution, &session, has_input, err);
    if (status == 0 && detaches)
        status = session_announce(&session, "pid",
                                  json_integer(hutch_command_pid(execution.command)), err);
    else if (status == 0)
        status = attend(&execution, has_input, err);
    return conclude(&execution, status, !detaches, err);
}

int command_tail(const struct invocation *invocation, hutch_error *err)
{
    AUTO_SESSION struct session session = { 0 };
    struct execution execution = {
        .invocation = invocation,
        .passages = { { .fd = STDOUT_FILENO }, { .fd = STDERR_FILENO } },
    };
    const hutch_command_options options = {
        .size = sizeof options,
        .on_output = on_output,
        .is_cancelled = is_cancelled,
        .user_data = &execution,
        .tail_bytes = invocation->numbers[OPTION_BYTES],
    };
    struct place place;
    uint64_t pid = 0;
    int status = place_of_handle(invocation, &place, err);
    if (status == 0 && !parse_unsigned(place.path, INT_MAX, &pid))
        status =
            fail(err, EUSAGE, "\"%s\" is not a pid; \"hutch follow\" shows a cell", place.path);
    if (status < 0 || (status = session_attach(&session, invocation, place.sandbox_id, err)) < 0)
        return status;
    bool follows = option_value(invocation, OPTION_FOLLOW);
    if (follows)
        status = hutch_command_connect(session.sandbox, (int)pid, &options, &execution.command, err)
                     ?: hutch_command_wait(execution.command, err);
    else
        status = hutch_command_tail(session.sandbox, (int)pid, &options, err);
    return conclude(&execution, status, follows, err);
}
