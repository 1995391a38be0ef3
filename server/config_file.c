#include "server/config_file.h"

#include "server/ini.h"
#include "server/option_table.h"
#include "server/small_file.h"

#include <libgen.h>

#define CONFIG_MAX_BYTES MIB

struct reader {
    struct options *options;
    char folder[PATH_MAX];
    bool has_server_section;
    unsigned set_on_line[OPTION_SPECS_MAX];
};

static int on_section(void *owner, const char *kind, const char *label, struct error *err)
{
    struct reader *reader = owner;
    if (streq(kind, "template"))
        return error_set(err, ENOSYS, "Hutch does not offer [template NAME] sections");
    if (!streq(kind, "server") || *label)
        return error_set(err, EINVAL, "unknown section [%.100s%s%.100s]; the nearest is [server]",
                         kind, *label ? " " : "", label);
    if (reader->has_server_section)
        return error_set(err, EINVAL, "[server] is there twice");
    reader->has_server_section = true;
    return 0;
}

static int set_value(const struct reader *reader, const struct option_spec *spec, const char *value,
                     struct error *err)
{
    if (!spec->starts_with_path || !*value || *value == '/' || *value == ':')
        return option_set(reader->options, spec, value, err);
    if (*value == '~' || *value == '$')
        return error_set(err, EINVAL, "%c is not expanded here; write the path in full", *value);
    char path[2 * PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", reader->folder, value) >= (int)sizeof path)
        return error_set(err, ENAMETOOLONG, "the path is too long");
    return option_set(reader->options, spec, path, err);
}

static int on_setting(void *owner, const char *name, const char *value, unsigned line,
                      struct error *err)
{
    struct reader *reader = owner;
    const struct option_spec *spec;
    if (option_find("", name, &spec, err) < 0)
        return error_result(err);
    if (streq(name, "config"))
        return error_set(err, EINVAL, "one config file cannot name another");
    unsigned *earlier = &reader->set_on_line[spec - option_specs];
    if (*earlier && !spec->repeats)
        return error_set(err, EINVAL, "%s is already set on line %u", name, *earlier);
    *earlier = line;
    return set_value(reader, spec, value, err) < 0 ? error_wrap(err, "%s", name) : 0;
}

int config_file_apply(struct options *options, const char *path, struct error *err)
{
    static const struct ini_ops ops = { on_section, on_setting };
    AUTO(small_file_done) struct small_file file = { 0 };
    if (small_file_load(&file, path, CONFIG_MAX_BYTES, err) < 0)
        return error_wrap(err, "--config");
    /* Whoever can write here can mount any folder of the host. */
    if (file.status.st_mode & S_IWOTH)
        return error_set(err, EPERM, "anyone may write to the config file %s; chmod o-w it", path);

    struct reader reader = { .options = options };
    AUTO_FREE char *copy = strdup(path);
    if (!copy || !realpath(dirname(copy), reader.folder))
        return error_errno(err, "find the folder of %s", path);
    if (ini_parse(file.text, file.size, &ops, &reader, err) < 0)
        return error_wrap(err, "%s", path);
    return 0;
}
