/* hutchd: the Hutch server. */
#include "common/spelling.h"
#include "server/base/log.h"
#include "server/builder/command.h"
#include "server/config/options_parse.h"
#include "server/doctor/doctor.h"
#include "server/host/diagnose.h"
#include "server/keys_command.h"
#include "server/reload_command.h"
#include "server/serve.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>

/* No descriptor is inherited by accident, and none of ours lands where a stray print would go. */
static int tidy_process(struct error *err)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return error_errno(err, "open /dev/null");
    if (close_range(STDERR_FILENO + 1, ~0U, 0) < 0)
        return error_errno(err, "close inherited descriptors (needs Linux 5.12)");
    return 0;
}

static void print_usage(void)
{
    printf("Usage: hutchd [OPTION]...\n"
           "       hutchd keys create|list|revoke|export|import ...   (see hutchd keys --help)\n"
           "       hutchd template build [NAME]... [--config FILE] [OPTION]...\n"
           "       hutchd doctor [--json] [--template NAME] [OPTION]...\n"
           "       hutchd reload [--config FILE] [--state-dir DIR]\n"
           "       hutchd --version\n"
           "Serve Python sandboxes to the E2B SDKs. Defaults are in brackets.\n\n");
    options_print_help(stdout);
}

static int doctor_command(char **arguments)
{
    return doctor_main(arguments, tidy_process);
}

static int build_command(char **arguments)
{
    return template_command(arguments, tidy_process);
}

static int run_command(const char *name, char **arguments)
{
    static const struct {
        const char *name;
        int (*run)(char **arguments);
    } commands[] = {
        { "keys", keys_command },
        { "template", build_command },
        { "doctor", doctor_command },
        { "reload", reload_command },
    };
    struct spelling spelling = { .typed = name };
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
        if (streq(name, commands[i].name))
            return commands[i].run(arguments);
        spelling_offer(&spelling, commands[i].name);
    }
    spelling_offer(&spelling, "--help");
    spelling_offer(&spelling, "--version");
    log_error("unknown command '%.100s'; the nearest is '%s'. See --help", name, spelling.nearest);
    return EXIT_USAGE;
}

/* Why a successor did not take over is for the supervisor to tell. */
static void report_failure(const struct serve_start *start, const struct error *err)
{
    if (start->foundation && !start->supervision->is_serving)
        supervision_report_failure(start->supervision, err);
    else
        log_error("%s", err->message);
}

static int run_server(const struct serve_start *start)
{
    struct own_option own[] = { { .name = "version" }, { 0 } };
    AUTO(options_done) struct options options;
    struct error err;
    int result = options_parse(&options, start->argv + 1, own, &err);
    if (own[0].value) { /* whatever is wrong with the settings */
        printf("hutchd " HUTCH_VERSION "\n");
        return EXIT_SUCCESS;
    }
    if (result < 0) {
        report_failure(start, &err);
        return EXIT_USAGE;
    }
    if (options.wants_help) {
        print_usage();
        return EXIT_SUCCESS;
    }

    log_set_format(options.log_format);
    log_set_level(options.log_level);
    result = !start->foundation && tidy_process(&err) < 0 ? -1 : serve(&options, start, &err);
    if (result < 0) {
        report_failure(start, &err);
        log_set_level(LOG_LEVEL_INFO);
        diagnose_host(&err);
    }
    if (SANITIZED)
        prctl(PR_SET_DUMPABLE, 1); /* LeakSanitizer traces the process at exit */
    return result < 0 ? EXIT_FAILURE : result;
}

int main(UNUSED int argc, char **argv)
{
    if (argv[1] && *argv[1] != '-')
        return run_command(argv[1], argv + 2);

    serve_hold_signals();
    AUTO(supervision_done) struct supervision supervision = SUPERVISION_NONE;
    struct foundation foundation;
    struct error err;
    int result = supervision_join(&supervision, &foundation, sizeof foundation, &err);
    const struct serve_start start = { argv, &supervision,
                                       supervision.fd >= 0 ? &foundation : NULL };
    if (result < 0) {
        report_failure(&start, &err);
        return EXIT_FAILURE;
    }
    return run_server(&start);
}
