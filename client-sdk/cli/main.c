/* hutch: the command-line client. It reaches the server only through libhutch. */
#include "arguments.h"
#include "common/json.h"
#include "completion.h"
#include "help.h"
#include "print.h"
#include "renewer.h"
#include "signals.h"

#include <fcntl.h>

static int dispatch(struct invocation *invocation, char **argv, hutch_error *err)
{
    if (!*argv) {
        help_overview(stderr);
        return STATUS_USAGE;
    }
    if (streq(*argv, "--help") || streq(*argv, "-h")) {
        help_overview(stdout);
        return 0;
    }
    if (streq(*argv, "--version")) {
        printf("hutch %s\n", hutch_version());
        return 0;
    }
    if (streq(*argv, COMPLETION_COMMAND)) {
        completion_suggest(argv + 1);
        return 0;
    }
    if (streq(*argv, RENEWER_COMMAND))
        return renewer_main(argv + 1, err);
    int result = arguments_parse(invocation, argv, err);
    if (result < 0)
        return result;
    if (option_value(invocation, OPTION_HELP)) {
        help_command(invocation->command);
        return 0;
    }
    const hutch_client_options options = {
        .size = sizeof options,
        .state_dir = option_value(invocation, OPTION_STATE_DIR),
    };
    if (!invocation->command->is_offline)
        result = hutch_client_new(&options, &invocation->client, err);
    return result < 0 ? result : invocation->command->run(invocation, err);
}

static int report(const struct invocation *invocation, const hutch_error *err)
{
    print_note("%s", err->message);
    if (option_value(invocation, OPTION_JSON))
        print_json(
            json_pack("{ss so}", "type", "failure", "message", json_from_text(err->message)));
    if (err->code != EUSAGE)
        return STATUS_HUTCH_FAILED;
    const struct command *command = invocation->command;
    fprintf(stderr, "See \"hutch %s%s--help\".\n", command ? command->name : "",
            command ? " " : "");
    return STATUS_USAGE;
}

/* Otherwise a socket would take the number of a closed one, and be read or written in its place. */
static void fill_standard_fds(void)
{
    int fd;
    do
        fd = open("/dev/null", O_RDWR);
    while (fd >= 0 && fd <= STDERR_FILENO);
    close_fd(&fd);
}

int main(UNUSED int argc, char **argv)
{
    struct invocation invocation = { 0 };
    hutch_error err = { 0 };
    fill_standard_fds();
    setvbuf(stderr, NULL, _IOLBF, 0);
    int status = dispatch(&invocation, argv + 1, &err);
    if ((fflush(stdout) != 0 || ferror(stdout)) && status >= 0)
        status = fail(&err, EIO, "the output could not be written");
    if (status < 0 && !signals_pending())
        status = report(&invocation, &err);
    hutch_client_free(invocation.client);
    arguments_done(&invocation);
    signals_die_of_pending();
    return status;
}
