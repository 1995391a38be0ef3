/* hutch: the command-line client. It reaches the server only through libhutch. */
#include "arguments.h"
#include "common/json.h"
#include "completion.h"
#include "print.h"
#include "renewer.h"
#include "signals.h"

#include <fcntl.h>

static void help_overview(FILE *out)
{
    fputs("Run code in the sandboxes of a Hutch server.\n\n"
          "Usage: hutch COMMAND [OPTIONS]\n\nCommands:\n",
          out);
    for (const struct command *command = commands; command->name; command++)
        fprintf(out, "  %-12s%s\n", command->name, command->summary);
    fputs("\nThe server is E2B_API_URL and the key is E2B_API_KEY. Without them, hutch uses\n"
          "the server that runs on this machine.\n\n"
          "Exit status: 1 if the code fails, 2 for a wrong command line, and 125 if hutch\n"
          "itself fails.\n\n"
          "\"hutch COMMAND --help\" says more. \"hutch --version\" names the release.\n",
          out);
}

static void help_command(const struct command *command)
{
    printf("%s.\n\nUsage: hutch %s [OPTIONS]%s%s\n\n", command->summary, command->name,
           command->operands ? " " : "", command->operands ?: "");
    if (command->details)
        printf("%s\n\n", command->details);
    for (const struct command *action = command->actions; action && action->name; action++) {
        char label[64];
        snprintf(label, sizeof label, "%s %s", action->name, action->operands ?: "");
        bool is_default = action == command->actions;
        printf("%s  %-20s%s%s\n%s", is_default ? "Actions:\n" : "", label, action->summary,
               is_default ? " (the default)" : "", action[1].name ? "" : "\n");
    }
    puts("Options:");
    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        const struct option_spec *spec = &option_specs[id];
        char label[64];
        if (!command_takes(command, id))
            continue;
        snprintf(label, sizeof label, "--%s %s", spec->name, spec->value_name ?: "");
        printf("  %-4s%-22s%s%s\n", spec->letter ? (char[]){ '-', spec->letter, ',', '\0' } : "",
               label, spec->help, spec->repeats ? ". Repeats" : "");
    }
}

int command_help(const struct invocation *invocation, hutch_error *err)
{
    const struct command *command;
    if (invocation->operand_count == 0) {
        help_overview(stdout);
        return 0;
    }
    int result = arguments_find_command(invocation->operands[0], &command, err);
    if (result == 0)
        help_command(command);
    return result;
}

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
    return result < 0 ? result : (invocation->action ?: invocation->command)->run(invocation, err);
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
