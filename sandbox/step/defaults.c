/* ENV, WORKDIR and USER. */
#include "common/io.h"
#include "common/json.h"
#include "common/text.h"
#include "sandbox/files/layout.h"
#include "sandbox/init/core/accounts.h"
#include "sandbox/step/expand.h"
#include "sandbox/step/places.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

/* Takes over result. */
static int print_result(json_t *result, struct error *err)
{
    AUTO_JSON json_t *owned = result;
    AUTO_BUFFER struct buffer text = { 0 };
    if (json_append(&text, owned) < 0)
        return error_set(err, EINVAL, "the step's result is not UTF-8");
    return write_all(STDOUT_FILENO, buffer_data(&text), buffer_size(&text)) < 0
               ? error_errno(err, "write the step's result")
               : 0;
}

/* As in Docker, each value sees the variables as they were before the step. */
int step_env(char **args, struct error *err)
{
    AUTO_JSON json_t *envs = json_object();
    for (; args[0] && args[1]; args += 2) {
        AUTO_FREE char *value = expand_variables(args[1], err);
        if (!value)
            return error_result(err);
        if (json_object_set_new(envs, args[0], json_from_text(value)) < 0)
            return error_set(err, ENOMEM, "no memory for the variables");
    }
    return print_result(json_pack("{sO}", "envs", envs), err);
}

int step_workdir(char **args, struct error *err)
{
    char path[PATH_MAX];
    struct owner owner;
    if (places_begin(args[0], args[1], err) < 0 || places_resolve(args[2], path, err) < 0 ||
        places_find_owner(args[0], &owner, err) < 0)
        return error_result(err);
    int count = places_make_folders(path, owner, err);
    return count < 0 ? count : print_result(json_pack("{ss sb}", "cwd", path, "wrote", count), err);
}

static int append_line(const char *path, const char *line, struct error *err)
{
    struct stat status;
    char last = '\n';
    AUTO_CLOSE int fd = open(path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
    if (fd < 0 || fstat(fd, &status) < 0 ||
        (status.st_size > 0 && pread(fd, &last, 1, status.st_size - 1) < 0) ||
        dprintf(fd, "%s%s\n", last == '\n' ? "" : "\n", line) < 0)
        return error_errno(err, "add the user to %s", path);
    return 0;
}

/* The first that is free both for a user and for a group. */
static uint32_t find_free_id(void)
{
    char name[ACCOUNT_NAME_BYTES];
    uint32_t id = SANDBOX_UID + 1;
    while (account_name_owner(id, name) || account_name_group(id, name))
        id++;
    return id;
}

static int add_account(const char *name, uint32_t id, struct error *err)
{
    char home[sizeof "/home/" + ACCOUNT_NAME_BYTES], line[256], group[ACCOUNT_NAME_BYTES];
    struct owner owner = { id, id };
    if (!*name || *name == '-' || *name == '.' || name[strspn(name, NAME_CHARACTERS)] ||
        strlen(name) >= ACCOUNT_NAME_BYTES)
        return error_set(err, EINVAL, "'%.100s' cannot be the name of a user", name);
    snprintf(home, sizeof home, "/home/%s", name);
    snprintf(line, sizeof line, "%s:x:%u:", name, id);
    if (places_make_folders("/home", (struct owner){ 0, 0 }, err) < 0 ||
        places_make_folders("/etc", (struct owner){ 0, 0 }, err) < 0 ||
        (account_find_group(name, &owner.gid, err) < 0 && !account_name_group(id, group) &&
         append_line("/etc/group", line, err) < 0))
        return error_result(err);
    snprintf(line, sizeof line, "%s:*:%u:%u::%s:%s", name, id, owner.gid, home,
             access("/bin/bash", X_OK) == 0 ? "/bin/bash" : "/bin/sh");
    if (append_line("/etc/passwd", line, err) < 0 || places_make_folders(home, owner, err) < 0)
        return error_result(err);
    return 0;
}

int step_user(char **args, struct error *err)
{
    AUTO_FREE char *name = expand_variables(args[0], err);
    if (!name)
        return error_result(err);
    char *group = name, made_up[ACCOUNT_NAME_BYTES];
    strsep(&group, ":");
    if (group)
        fprintf(stderr, "The group is left out: a user has the groups that /etc/passwd and "
                        "/etc/group give it.\n");
    struct account account;
    uint64_t id = 0;
    bool is_number = parse_unsigned(name, UINT32_MAX, &id);
    if (id >= SANDBOX_ID_COUNT)
        return error_set(err, EINVAL, "a sandbox's user ids are below %u", SANDBOX_ID_COUNT);
    if ((is_number ? account_find_by_id((uid_t)id, &account, err)
                   : account_find(name, &account, err)) == 0)
        return print_result(json_pack("{ss}", "user", account.name), err);

    snprintf(made_up, sizeof made_up, "user%u", (uint32_t)id);
    const char *added = is_number ? made_up : name;
    if (add_account(added, is_number ? (uint32_t)id : find_free_id(), err) < 0)
        return error_result(err);
    return print_result(json_pack("{ss sb}", "user", added, "wrote", true), err);
}
