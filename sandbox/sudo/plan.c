#include "sandbox/sudo/plan.h"

#include "common/text.h"
#include "sandbox/files/layout.h"

#include <ctype.h>
#include <fnmatch.h>
#include <grp.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define LEAST_UMASK 022

/* What passes without -E: the usual ones, and those for the operator's index and our authority. */
static const char *const kept_patterns[] = {
    "COLORTERM=*",
    "DISPLAY=*",
    "LANG=*",
    "LANGUAGE=*",
    "LC_*",
    "LS_COLORS=*",
    "PS[12]=*",
    "TERM=*",
    "TZ=*",
    "DEBIAN_FRONTEND=*",
    "PIP_INDEX_URL=*",
    "PIP_TRUSTED_HOST=*",
    "UV_DEFAULT_INDEX=*",
    ("*=" SANDBOX_TRUST_DIR "/*"),
    NULL,
};
/* What passes only if it is named. */
static const char *const dropped_patterns[] = {
    "BASH_ENV=*", "BASH_FUNC_*", "ENV=*", "IFS=*", "LD_*", "PATH=*", "SHELLOPTS=*", NULL,
};

/* The C library's entries last only until its next lookup. */
struct person {
    uid_t uid;
    gid_t gid;
    char name[LOGIN_NAME_MAX], home[PATH_MAX], shell[PATH_MAX];
};

static bool parse_id(const char *text, uint64_t *out)
{
    return *text == '#' && parse_unsigned(text + 1, UINT32_MAX - 1, out);
}

/* NULL stands for the caller. */
static int find_person(const char *name, struct person *out, struct error *err)
{
    uint64_t id = getuid();
    const struct passwd *entry =
        !name || parse_id(name, &id) ? getpwuid((uid_t)id) : getpwnam(name);
    if (!entry)
        return name ? error_set(err, ENOENT, "unknown user %s", name)
                    : error_set(err, ENOENT, "you do not exist in the passwd database");
    *out = (struct person){ .uid = entry->pw_uid, .gid = entry->pw_gid };
    snprintf(out->name, sizeof out->name, "%s", entry->pw_name);
    snprintf(out->home, sizeof out->home, "%s", entry->pw_dir);
    snprintf(out->shell, sizeof out->shell, "%s", *entry->pw_shell ? entry->pw_shell : "/bin/sh");
    return 0;
}

static int choose_ids(const struct sudo_options *options, const struct person *target,
                      struct sudo_header *header, struct error *err)
{
    header->uid = target->uid;
    header->gid = target->gid;
    if (options->group) {
        uint64_t id;
        const struct group *entry =
            parse_id(options->group, &id) ? getgrgid((gid_t)id) : getgrnam(options->group);
        if (!entry)
            return error_set(err, ENOENT, "unknown group %s", options->group);
        header->gid = entry->gr_gid;
    }
    int count = SUDO_GROUPS_MAX;
    count = options->keeps_groups ? getgroups(count, header->groups)
                                  : getgrouplist(target->name, target->gid, header->groups, &count);
    if (count < 0)
        return error_set(err, E2BIG, "an account may be in at most %d groups", SUDO_GROUPS_MAX);
    header->group_count = (uint32_t)count;
    return 0;
}

/* As in the real sudo, each word stays one word, and the shell expands variables in it. */
static void put_for_shell(FILE *file, const char *word)
{
    if (!*word)
        fputs("''", file);
    for (; *word; word++)
        if (*word == '\n')
            fputs("'\n'", file);
        else if (!isascii(*word) || isalnum(*word) || strchr("_-$", *word))
            fputc(*word, file);
        else
            fprintf(file, "\\%c", *word);
}

/* Returns their count. */
static uint32_t put_arguments(FILE *file, const struct sudo_options *options, const char *shell)
{
    char *const *word = options->command;
    if (!options->is_login && !options->uses_shell) {
        for (; *word; word++)
            fprintf(file, "%s%c", *word, '\0');
        return (uint32_t)(word - options->command);
    }
    fprintf(file, "%s%c", shell, '\0');
    if (!*word)
        return 1;
    fprintf(file, "-c%c", '\0');
    for (; *word; word++) {
        put_for_shell(file, *word);
        fputc(word[1] ? ' ' : '\0', file);
    }
    return 3;
}

static bool matches(const char *const *patterns, const char *entry)
{
    for (; *patterns; patterns++)
        if (fnmatch(*patterns, entry, 0) == 0)
            return true;
    return false;
}

static void put_variable(FILE *file, const char *name, const char *value)
{
    fprintf(file, "%s=%s%c", name, value, '\0');
}

static void put_named_variables(FILE *file, const struct sudo_options *options)
{
    const char *name = buffer_data(&options->kept_names);
    for (const char *end = name + buffer_size(&options->kept_names); name < end;) {
        size_t length = strcspn(name, ",");
        for (char **entry = environ; *entry; entry++)
            if (strncmp(*entry, name, length) == 0 && (*entry)[length] == '=')
                fprintf(file, "%s%c", *entry, '\0');
        name += length + 1;
    }
    fwrite(buffer_data(&options->assignments), 1, buffer_size(&options->assignments), file);
}

/* A later one replaces an earlier one of the same name. */
static void put_variables(FILE *file, const struct sudo_options *options,
                          const struct person *caller, const struct person *target)
{
    put_variable(file, "HOME", target->home);
    put_variable(file, "SHELL", target->shell);
    for (char **entry = environ; *entry; entry++)
        if (options->keeps_variables ? !matches(dropped_patterns, *entry)
                                     : matches(kept_patterns, *entry))
            fprintf(file, "%s%c", *entry, '\0');
    if (options->sets_home)
        put_variable(file, "HOME", target->home);
    put_variable(file, "USER", target->name);
    put_variable(file, "LOGNAME", target->name);
    put_variable(file, "SUDO_USER", caller->name);
    fprintf(file, "SUDO_UID=%u%cSUDO_GID=%u%c", getuid(), '\0', getgid(), '\0');
    put_named_variables(file, options);
}

static uint64_t find_ignored_signals(void)
{
    uint64_t ignored = 0;
    struct sigaction action;
    for (int number = 1; number < NSIG; number++)
        if (sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
            ignored |= 1ULL << (number - 1);
    return ignored;
}

static void close_file(FILE **file)
{
    if (*file)
        fclose(*file);
}

int plan_make(const struct sudo_options *options, struct sudo_header *header, struct error *err)
{
    *header = (struct sudo_header){
        .ignored_signals = find_ignored_signals(),
        .flags = (options->is_login ? SUDO_IS_LOGIN : 0) |
                 (options->action == ACTION_LIST ? SUDO_ONLY_FINDS : 0),
        .umask = umask(LEAST_UMASK) | LEAST_UMASK,
    };
    struct person caller, target;
    if (find_person(NULL, &caller, err) < 0 ||
        find_person(options->user ?: (options->group ? NULL : "#0"), &target, err) < 0 ||
        choose_ids(options, &target, header, err) < 0)
        return error_result(err);

    AUTO_CLOSE int fd = memfd_create("sudo", MFD_CLOEXEC);
    AUTO(close_file) FILE *file = fd < 0 ? NULL : fdopen(dup(fd), "w");
    if (!file)
        return error_errno(err, "write the request");
    const char *shell = options->is_login ? target.shell : getenv("SHELL") ?: caller.shell;
    fprintf(file, "%s%c", options->directory ?: (options->is_login ? target.home : ""), '\0');
    header->argument_count = put_arguments(file, options, shell);
    put_variables(file, options, &caller, &target);
    return fflush(file) != 0 || ferror(file) ? error_errno(err, "write the request") : take_fd(&fd);
}
