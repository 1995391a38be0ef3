#include "server/config/options_parse.h"

#include "server/base/keys.h"
#include "server/config/config_file.h"
#include "server/config/exposure.h"
#include "server/config/ready_made.h"

struct argument {
    const struct option_spec *spec; /* NULL for an own option */
    struct own_option *own;
    const char *value;
};

static int identify(const char *word, struct own_option *own, struct argument *out,
                    struct error *err)
{
    const char *name = skip_prefix(word, "--") ?: "";
    struct spelling spelling = { .typed = word + strspn(word, "-") };
    spelling_offer(&spelling, "help");
    for (; own->name && !streq(own->name, name); own++)
        spelling_offer(&spelling, own->name);
    *out = (struct argument){ .own = own };
    if (own->name || (out->spec = option_find(name, &spelling)))
        return 0;
    return error_set(err, EINVAL, "unknown option '%.100s'; the nearest is '--%s'. See --help",
                     word, spelling.nearest);
}

/* Reads "--name value", "--name=value" or "--flag", and moves past it. */
static int next_argument(char ***cursor, struct own_option *own, struct argument *out,
                         struct error *err)
{
    const char *word = *(*cursor)++, *equals = strchrnul(word, '=');
    if (*word != '-')
        return error_set(err, EINVAL,
                         "expected an option, not '%.100s'; commands and names come before options",
                         word);
    AUTO_FREE char *name = strndup(word, (size_t)(equals - word));
    if (!name)
        return error_errno(err, "read the command line");
    if (identify(name, own, out, err) < 0)
        return error_result(err);
    const char *value_name = out->spec ? out->spec->value_name : out->own->value_name;
    if (!*equals && value_name && !**cursor)
        return error_set(err, EINVAL, "%s needs a value: %s", name, value_name);
    if (*equals && !value_name && !out->spec)
        return error_set(err, EINVAL, "%s takes no value", name);
    out->value = *equals ? equals + 1 : value_name ? *(*cursor)++ : "true";
    return 0;
}

/* The first pass checks the names, and finds the file, which has to be read first. */
static int survey_arguments(struct options *options, char **arguments, struct own_option *own,
                            const char **config_file, struct error *err)
{
    bool seen[OPTION_SPECS_MAX] = { 0 };
    while (*arguments) {
        if (streq(*arguments, "--help") || streq(*arguments, "-h")) {
            options->wants_help = true;
            return 0;
        }
        struct argument argument;
        if (next_argument(&arguments, own, &argument, err) < 0)
            return error_result(err);
        if (!argument.spec) {
            if (argument.own->value)
                return error_set(err, EINVAL, "--%s is given twice", argument.own->name);
            argument.own->value = argument.value;
            continue;
        }
        if (seen[argument.spec - option_specs] && !argument.spec->repeats)
            return error_set(err, EINVAL, "--%s is given twice", argument.spec->name);
        seen[argument.spec - option_specs] = true;
        if (streq(argument.spec->name, "config") && *argument.value)
            *config_file = argument.value;
    }
    return 0;
}

static int apply_arguments(struct options *options, char **arguments, struct own_option *own,
                           struct error *err)
{
    while (*arguments) {
        struct argument argument;
        if (next_argument(&arguments, own, &argument, err) < 0)
            return error_result(err);
        if (argument.spec && option_set(options, argument.spec, argument.value, err) < 0)
            return error_wrap(err, "--%s", argument.spec->name);
    }
    return 0;
}

static int apply_defaults(struct options *options, struct error *err)
{
    for (const struct option_spec *spec = option_specs; spec < option_specs + option_spec_count;
         spec++)
        if (spec->default_value && option_set(options, spec, spec->default_value, err) < 0)
            return error_result(err);
    return 0;
}

static int default_state_dir(struct options *options, struct error *err)
{
    const char *state_home = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    const char *base = geteuid() == 0                     ? "/var/lib"
                       : state_home && *state_home == '/' ? state_home
                                                          : NULL;
    if (!base && (!home || *home != '/'))
        return error_set(err, EINVAL, "HOME is not set, so give --state-dir");
    if (asprintf(&options->host.state_dir, base ? "%s/hutch" : "%s/.local/state/hutch",
                 base ? base : home) < 0) {
        options->host.state_dir = NULL;
        return error_errno(err, "name the state directory");
    }
    return 0;
}

static int check_together(const struct options *options, struct error *err)
{
    if (options->listen.tls_certificate && !options->listen.tls_key)
        return error_set(err, EINVAL, "--tls-cert needs --tls-key");
    if (options->listen.tls_key && !options->listen.tls_certificate)
        return error_set(err, EINVAL, "--tls-key needs --tls-cert");
    const char *name = options->registry.metrics_key;
    if (name && (skip_prefix(name, KEY_PREFIX) || streq(name, "default")))
        return error_set(
            err, EINVAL,
            "--metrics-key takes the name of a key that is made for the purpose, as by "
            "'hutchd keys create prometheus'");
    return 0;
}

static int allow_api_name(struct options *options, struct error *err)
{
    char name[HOST_NAME_BYTES];
    snprintf(name, sizeof name, DOMAIN_API_PREFIX "%s", options->registry.domain.name);
    if (*options->registry.domain.name &&
        allowed_hosts_add(&options->listen.allowed_hosts, name, err) < 0)
        return error_wrap(err, "--allow-host, with the API's name under --domain");
    return 0;
}

/* An unsafe path rules out the template that names it, and the server if that is the default. */
static int complete_templates(struct options *options, struct error *err)
{
    for (size_t i = 0; i < options->templates.count; i++) {
        struct template_settings *settings = &options->templates.items[i];
        if (options_inherit(settings, &options->templates.inherited, err) < 0)
            return i == 0 ? error_result(err) : error_wrap(err, "[template %s]", settings->name);
        if (settings->role == TEMPLATE_DISPLACED)
            settings->pool_size = 0;
    }
    if (exposure_check(options, err) < 0)
        return error_result(err);
    *err = options->templates.items[0].fault;
    return -err->code;
}

static int parse(struct options *options, char *const *names, char **arguments,
                 struct own_option *own, struct error *err)
{
    *options = (struct options){ .stop_seconds = STOP_SECONDS_UNLIMITED };
    const char *config_file = NULL;
    if (survey_arguments(options, arguments, own, &config_file, err) < 0)
        return error_result(err);
    if (options->wants_help)
        return 0;
    if (template_settings_init(&options->templates.items[options->templates.count++],
                               TEMPLATE_DEFAULT_NAME, err) < 0)
        return error_result(err);
    options->templates.items[0].role = TEMPLATE_DEFAULT;
    if (apply_defaults(options, err) < 0 ||
        (config_file && config_file_apply(options, config_file, err) < 0) ||
        apply_arguments(options, arguments, own, err) < 0 || check_together(options, err) < 0 ||
        allow_api_name(options, err) < 0 ||
        (!options->host.state_dir && default_state_dir(options, err) < 0) ||
        ready_made_add(options, names, err) < 0 ||
        template_list_choose_default(&options->templates, err) < 0)
        return error_result(err);
    return complete_templates(options, err);
}

int options_parse(struct options *options, char **arguments, struct own_option *own,
                  struct error *err)
{
    return parse(options, (char *[]){ NULL }, arguments, own ?: &(struct own_option){ 0 }, err);
}

int options_parse_after_names(struct options *options, char **arguments, size_t name_count,
                              struct error *err)
{
    return parse(options, arguments, arguments + name_count, &(struct own_option){ 0 }, err);
}
