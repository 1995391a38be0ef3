#include "sandbox/step/places.h"

#include "common/text.h"
#include "sandbox/files/layout.h"
#include "sandbox/files/paths.h"
#include "sandbox/init/core/accounts.h"
#include "sandbox/step/expand.h"

#include <stdio.h>
#include <sys/stat.h>

int places_begin(const char *user, const char *cwd, struct error *err)
{
    struct account account;
    if (account_find(user, &account, err) < 0)
        return error_result(err);
    if (setenv("HOME", account.home, true) < 0 ||
        setenv("PWD", *cwd ? cwd : account.home, true) < 0)
        return error_errno(err, "set a variable");
    return 0;
}

int places_resolve(const char *given, char out[PATH_MAX], struct error *err)
{
    AUTO_FREE char *path = expand_variables(given, err);
    if (!path)
        return error_result(err);
    return path_absolute_from(getenv(*path == '~' ? "HOME" : "PWD") ?: "/", path, strlen(path), out,
                              err);
}

int places_find_owner(const char *given, struct owner *out, struct error *err)
{
    AUTO_FREE char *user = expand_variables(given, err);
    if (!user)
        return error_result(err);
    char *group = user;
    strsep(&group, ":");
    struct account account;
    uint64_t id;
    if (parse_unsigned(user, SANDBOX_ID_COUNT - 1, &id))
        *out = (struct owner){ (uid_t)id, (gid_t)id };
    else if (account_find(user, &account, err) < 0)
        return error_result(err);
    else
        *out = (struct owner){ account.uid, account.gid };
    if (!group || !*group)
        return 0;
    if (!parse_unsigned(group, SANDBOX_ID_COUNT - 1, &id))
        return account_find_group(group, &out->gid, err);
    out->gid = (gid_t)id;
    return 0;
}

int places_make_folders(const char *path, struct owner owner, struct error *err)
{
    int count = 0;
    for (const char *end = path; *end;) {
        char part[PATH_MAX];
        struct stat status;
        end = strchrnul(end + 1, '/');
        snprintf(part, sizeof part, "%.*s", (int)(end - path), path);
        if (stat(part, &status) == 0 && S_ISDIR(status.st_mode))
            continue;
        if (mkdir(part, 0755) < 0 || chown(part, owner.uid, owner.gid) < 0)
            return error_errno(err, "make the folder %.500s", part);
        count++;
    }
    return count;
}
