/*
 * The doctor starts as the server does, but owns no state directory and serves nothing. Probes
 * (probes.py) run as ordinary cells and only observe; the checks compare and fill the report.
 */
#include "server/doctor/doctor.h"

#include "common/io.h"
#include "common/json.h"
#include "server/base/log.h"
#include "server/config/options_parse.h"
#include "server/doctor/checks.h"
#include "server/host/diagnose.h"
#include "server/sandboxes/outdated.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>

static check_group_fn *const check_groups[] = { check_boundary, check_root,   check_neighbour,
                                                check_egress,   check_ports,  check_credentials,
                                                check_mounts,   check_volume, check_layer,
                                                check_limits };

static int examine(struct exam *exam, struct options *options, struct error *err)
{
    /* The variable comes before any fork. The holder of the files comes after the cgroups, since
     * under v2 we must be alone to make them. */
    if (canaries_init(&exam->canaries, err) < 0 ||
        host_init(&exam->host, &options->host, &options->templates, options->registry.max_sandboxes,
                  false, err) < 0)
        return error_result(err);
    exam->report.outdated = outdated_read(exam->host.state.path);
    exam->report.mode = exam->host.has_disks ? "full" : "reduced";
    row_write(exam->report.mode_reason, "%s", exam->host.reduced_reason);
    if (canaries_place(&exam->canaries, &exam->host, err) < 0 ||
        host_drop_privilege(&exam->host, err) < 0 || prepare_credentials(exam, err) < 0)
        return error_result(err);
    struct registry_options registry = options->registry;
    registry.upstream_authorities = exam->canary_authority.memory;
    if (trial_init(&exam->trial, &exam->host, &registry, &options->templates, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < ARRAY_SIZE(check_groups); i++)
        if (check_groups[i](exam, err) < 0)
            return error_result(err);
    return 0;
}

/* The lines that diagnose_host logs for this error. */
static json_t *collect_remedies(const struct error *err)
{
    json_t *remedies = json_array();
    char text[8 * KIB] = "", *rest = text;
    AUTO_CLOSE int log_fd = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    AUTO_CLOSE int capture_fd = memfd_create("remedies", MFD_CLOEXEC);
    bool captures = log_fd >= 0 && capture_fd >= 0 && dup2(capture_fd, STDERR_FILENO) >= 0;
    log_set_level(LOG_LEVEL_INFO);
    diagnose_host(err);
    log_set_level(LOG_LEVEL_WARNING);
    if (captures) {
        dup2(log_fd, STDERR_FILENO);
        read_text(capture_fd, text, sizeof text);
    }
    for (const char *line; (line = strsep(&rest, "\n")) && *line;) {
        const char *message = skip_prefix(line, "hutchd: ");
        json_array_append_new(remedies, json_from_text(message ? message : line));
    }
    return remedies;
}

static int run(struct options *options, bool as_json)
{
    struct exam exam = { .settings = &options->templates.items[0],
                         .max_lifetime_seconds = options->registry.max_lifetime_seconds,
                         .host = HOST_EMPTY };
    struct error err;
    report_init(&exam.report);
    log_set_level(LOG_LEVEL_WARNING);
    if (examine(&exam, options, &err) < 0)
        report_fail(&exam.report, &err, collect_remedies(&err));
    trial_done(&exam.trial);
    buffer_done(&exam.canary_authority);
    canaries_done(&exam.canaries);
    host_done(&exam.host);

    bool agrees = report_print(&exam.report, as_json) == 0 && report_agrees(&exam.report);
    report_done(&exam.report);
    if (SANITIZED)
        prctl(PR_SET_DUMPABLE, 1); /* LeakSanitizer traces the process at exit */
    return agrees ? EXIT_SUCCESS : EXIT_FAILURE;
}

int doctor_main(char **arguments, int (*tidy_process)(struct error *err))
{
    struct own_option own[] = { { .name = "json" }, { "template", .value_name = "NAME" }, { 0 } };
    const struct own_option *json = &own[0], *template = &own[1];
    AUTO(options_done) struct options options;
    struct error err;
    if (options_parse(&options, arguments, own, &err) < 0 ||
        (!options.wants_help &&
         template_list_keep(&options.templates, template->value ?: TEMPLATE_DEFAULT_NAME, &err) <
             0)) {
        log_error("%s", err.message);
        return EXIT_USAGE;
    }
    if (tidy_process(&err) < 0) {
        log_error("%s", err.message);
        return EXIT_FAILURE;
    }
    if (!options.wants_help)
        return run(&options, json->value != NULL);
    printf("Usage: hutchd doctor [--json] [--template NAME] [OPTION]...\n"
           "Try the boundary that these options give, from inside real sandboxes.\n\n");
    options_print_help(stdout);
    return EXIT_SUCCESS;
}
