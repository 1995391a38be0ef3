#include "server/builder/command.h"

#include "server/base/log.h"
#include "server/builder/builder.h"
#include "server/config/options_parse.h"

#define USAGE                                                                                      \
    "Usage: hutchd template build [NAME]... [--config FILE] [OPTION]...\n"                         \
    "Build the named templates, or all that the server offers, each inside a sandbox. A\n"         \
    "ready-made one, such as e2b, office or r, needs no config file. Give the server's "           \
    "--state-dir\n"                                                                                \
    "and --runtime too, unless the file has them.\n"

static int build_one(const struct options *options, const struct template_settings *settings,
                     struct error *err)
{
    if (!template_settings_needs_build(settings)) {
        printf("%s: nothing to build\n", settings->name);
        return 0;
    }
    /* Such as a requirements file that code could have changed. */
    if (settings->fault.code) {
        *err = settings->fault;
        return error_result(err);
    }
    return builder_run(options, settings, err);
}

/* With no names, every template but a default one that has nothing to build. */
static int choose(const struct options *options, char **names, size_t name_count,
                  bool chosen[TEMPLATES_MAX], struct error *err)
{
    for (size_t i = 0; i < options->templates.count; i++)
        chosen[i] =
            name_count == 0 &&
            (options->templates.items[i].role == TEMPLATE_NAMED || options->templates.count == 1 ||
             template_settings_needs_build(&options->templates.items[i]));
    for (size_t i = 0; i < name_count; i++) {
        const struct template_settings *settings;
        if (template_list_find(&options->templates, names[i], &settings, err) < 0)
            return error_result(err);
        chosen[settings - options->templates.items] = true;
    }
    return 0;
}

static int build_chosen(const struct options *options, const bool chosen[TEMPLATES_MAX])
{
    struct error err;
    int status = EXIT_SUCCESS;
    for (size_t i = 0; i < options->templates.count; i++) {
        if (chosen[i] && build_one(options, &options->templates.items[i], &err) < 0) {
            log_error("the template '%s' was not built: %s", options->templates.items[i].name,
                      err.message);
            status = EXIT_FAILURE;
        }
    }
    return status;
}

int template_command(char **arguments, int (*tidy_process)(struct error *err))
{
    if (!*arguments || !streq(*arguments, "build")) {
        bool wants_help = *arguments && (streq(*arguments, "--help") || streq(*arguments, "-h"));
        if (*arguments && !wants_help)
            log_error("unknown command 'template %.100s'; the only one is 'template build'",
                      *arguments);
        fputs(USAGE, wants_help ? stdout : stderr);
        return wants_help ? EXIT_SUCCESS : EXIT_USAGE;
    }
    char **names = arguments + 1;
    size_t name_count = 0;
    while (names[name_count] && *names[name_count] != '-')
        name_count++;

    AUTO(options_done) struct options options;
    bool chosen[TEMPLATES_MAX] = { 0 };
    struct error err;
    if (options_parse_after_names(&options, names, name_count, &err) < 0 ||
        (!options.wants_help && choose(&options, names, name_count, chosen, &err) < 0)) {
        log_error("%s", err.message);
        return EXIT_USAGE;
    }
    if (options.wants_help || (!options.host.config_file && name_count == 0)) {
        if (!options.wants_help)
            log_error("'template build' needs --config FILE, or the name of a ready-made template");
        fputs(USAGE, options.wants_help ? stdout : stderr);
        return options.wants_help ? EXIT_SUCCESS : EXIT_USAGE;
    }
    if (tidy_process(&err) < 0) {
        log_error("%s", err.message);
        return EXIT_FAILURE;
    }
    log_set_level(LOG_LEVEL_WARNING);
    return build_chosen(&options, chosen);
}
