#include "server/options.h"

#include "common/text.h"

struct option_spec;
typedef int parse_fn(const struct option_spec *spec, const char *text, void *field,
                     struct error *err);

struct option_spec {
    const char *name;
    const char *value_name; /* NULL for a flag */
    parse_fn *parse;
    size_t offset;
    const char *default_value;
    const char *help;
    uint32_t min, max;
};

static int parse_text(const struct option_spec *spec, const char *text, void *field,
                      struct error *err)
{
    if (!*text)
        return error_set(err, EINVAL, "expected %s, but the value is empty", spec->value_name);
    free(*(char **)field);
    return (*(char **)field = strdup(text)) ? 0 : error_errno(err, "copy the value");
}

static int parse_number(const struct option_spec *spec, const char *text, void *field,
                        struct error *err)
{
    uint64_t value;
    if (!parse_unsigned(text, spec->max, &value) || value < spec->min)
        return error_set(err, EINVAL, "expected a whole number from %u to %u, not '%s'", spec->min,
                         spec->max, text);
    *(uint32_t *)field = (uint32_t)value;
    return 0;
}

static int parse_thousandths(const struct option_spec *spec, const char *text, void *field,
                             struct error *err)
{
    char *end;
    double value = strtod(text, &end) * 1000 + 0.5;
    if (*end || !(value >= spec->min && value < spec->max + 1.0))
        return error_set(err, EINVAL, "expected a number from %g to %g, not '%s'",
                         spec->min / 1000.0, spec->max / 1000.0, text);
    *(uint32_t *)field = (uint32_t)value;
    return 0;
}

static int parse_range(UNUSED const struct option_spec *spec, const char *text, void *field,
                       struct error *err)
{
    const char *colon = strchr(text, ':');
    AUTO_FREE char *start = colon ? strndup(text, (size_t)(colon - text)) : NULL;
    uint64_t first, count;
    if (!start || !parse_unsigned(start, INT32_MAX, &first) ||
        !parse_unsigned(colon + 1, INT32_MAX - first, &count) || first == 0 || count == 0)
        return error_set(err, EINVAL, "expected FIRST:COUNT, both above 0, not '%s'", text);
    *(struct id_range *)field = (struct id_range){ (uint32_t)first, (uint32_t)count };
    return 0;
}

static int parse_flag(UNUSED const struct option_spec *spec, const char *text, void *field,
                      struct error *err)
{
    if (!streq(text, "true") && !streq(text, "false"))
        return error_set(err, EINVAL, "expected true or false, not '%s'", text);
    *(bool *)field = streq(text, "true");
    return 0;
}

static int parse_share(UNUSED const struct option_spec *spec, const char *text, void *field,
                       struct error *err)
{
    return share_list_add(field, text, err);
}

#define FIELD(member) offsetof(struct options, member)
#define YEAR_SECONDS (366 * 24 * 3600)

/* clang-format off */
static const struct option_spec specs[] = {
    { "listen", "HOST:PORT", parse_text, FIELD(listen), "127.0.0.1:7480",
      .help = "address to serve on; port 0 picks a free one" },
    { "state-dir", "DIR", parse_text, FIELD(state_dir),
      .help = "keys and the env file (/var/lib/hutch for root, else ~/.local/state/hutch)" },
    { "runtime", "DIR", parse_text, FIELD(runtime_dir),
      .help = "the Python packages (lib/hutch/runtime beside this program's folder)" },
    { "user", "NAME", parse_text, FIELD(user),
      .help = "account that root hands over to (hutch if it exists, else an unused uid)" },
    { "uid-range", "FIRST:COUNT", parse_range, FIELD(uid_range),
      .help = "host uids that root may give to sandboxes (an unused range)" },

    { "pool-size", "N", parse_number, FIELD(pool_size), "4",
      "sandboxes kept ready", 0, 256 },
    { "max-sandboxes", "N", parse_number, FIELD(max_sandboxes), "1024",
      "sandboxes running at once", 1, 7500 },
    { "max-lifetime-seconds", "N", parse_number, FIELD(max_lifetime_seconds), "86400",
      "longest life of a sandbox, however often it is extended", 1, YEAR_SECONDS },
    { "min-free-mb", "N", parse_number, FIELD(min_free_mb), "256",
      "refuse new sandboxes when the host has less memory available", 0, 1 << 30 },

    { "memory-mb", "N", parse_number, FIELD(limits.memory_mb), "2048",
      "memory of a sandbox's processes", 32, 1 << 24 },
    { "disk-mb", "N", parse_number, FIELD(limits.disk_mb), "2048",
      "size of a sandbox's files, which are held in memory", 1, 1 << 24 },
    { "cpus", "N", parse_thousandths, FIELD(limits.millicpus), "1",
      "CPU time of a sandbox, in cores; may be a fraction", 50, 1024000 },
    { "max-pids", "N", parse_number, FIELD(limits.max_pids), "256",
      "processes and threads in a sandbox", 8, 1 << 20 },
    { "max-inodes", "N", parse_number, FIELD(limits.max_inodes), "100000",
      "files and folders in a sandbox", 100, 1 << 28 },
    { "max-open-files", "N", parse_number, FIELD(limits.max_open_files), "1024",
      "open files of each process in a sandbox", 32, 1 << 20 },
    { "max-output-mb", "N", parse_number, FIELD(limits.max_output_mb), "32",
      "printed output of one cell, and again its results", 1, 1024 },
    { "max-cell-seconds", "N", parse_number, FIELD(limits.max_cell_seconds), "3600",
      "running time of one cell", 1, YEAR_SECONDS },
    { "allow-weak-limits", NULL, parse_flag, FIELD(allow_weak_limits),
      .help = "start even with no writable cgroup: no CPU limit, and memory is only watched" },

    { "mount", "HOST:GUEST[:rw]", parse_share, FIELD(shares),
      .help = "show a host folder in every sandbox, read-only unless :rw; may be repeated" },
};
/* clang-format on */

static const struct option_spec *find_spec(const char *name, size_t length)
{
    for (size_t i = 0; i < ARRAY_SIZE(specs); i++)
        if (strlen(specs[i].name) == length && strncmp(specs[i].name, name, length) == 0)
            return &specs[i];
    return NULL;
}

static int apply(struct options *options, const struct option_spec *spec, const char *value,
                 struct error *err)
{
    if (spec->parse(spec, value, (char *)options + spec->offset, err) < 0)
        return error_wrap(err, "--%s", spec->name);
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
    if (asprintf(&options->state_dir, base ? "%s/hutch" : "%s/.local/state/hutch",
                 base ? base : home) < 0) {
        options->state_dir = NULL;
        return error_errno(err, "name the state directory");
    }
    return 0;
}

int options_parse(struct options *options, char **arguments, struct error *err)
{
    *options = (struct options){ 0 };
    for (size_t i = 0; i < ARRAY_SIZE(specs); i++)
        if (specs[i].default_value && apply(options, &specs[i], specs[i].default_value, err) < 0)
            return error_result(err);

    for (; *arguments; arguments++) {
        if (streq(*arguments, "--help") || streq(*arguments, "-h")) {
            options->wants_help = true;
            return 0;
        }
        const char *name = skip_prefix(*arguments, "--");
        size_t length = name ? strcspn(name, "=") : 0;
        const struct option_spec *spec = name ? find_spec(name, length) : NULL;
        if (!spec)
            return error_set(err, EINVAL, "unknown option '%s'; see --help", *arguments);
        const char *value = name[length] == '=' ? name + length + 1
                            : spec->value_name  ? *++arguments
                                                : "true";
        if (!value)
            return error_set(err, EINVAL, "--%s needs a value: %s", spec->name, spec->value_name);
        if (apply(options, spec, value, err) < 0)
            return error_result(err);
    }
    return options->state_dir ? 0 : default_state_dir(options, err);
}

void options_done(struct options *options)
{
    for (size_t i = 0; i < ARRAY_SIZE(specs); i++)
        if (specs[i].parse == parse_text)
            free_pointer((char *)options + specs[i].offset);
    share_list_done(&options->shares);
    *options = (struct options){ 0 };
}

void options_print_help(FILE *out)
{
    for (size_t i = 0; i < ARRAY_SIZE(specs); i++) {
        fprintf(out, "  --%s %s\n        %s", specs[i].name,
                specs[i].value_name ? specs[i].value_name : "", specs[i].help);
        if (specs[i].default_value)
            fprintf(out, " (%s)", specs[i].default_value);
        fputc('\n', out);
    }
}
