#include "server/installed.h"

#include <libgen.h>
#include <stdio.h>

int installed_find(const char *name, char out[PATH_MAX], struct error *err)
{
    char program[PATH_MAX], path[2 * PATH_MAX];
    if (!realpath("/proc/self/exe", program))
        return error_errno(err, "find this program");
    snprintf(path, sizeof path, "%s/lib/hutch/%s", dirname(dirname(program)), name);
    if (!realpath(path, out))
        return error_errno(err, "find %s, which scripts/run builds", path);
    return 0;
}

int installed_find_runtime(const char *chosen, char out[PATH_MAX], struct error *err)
{
    if (!chosen)
        return installed_find("runtime", out, err);
    return realpath(chosen, out) ? 0 : error_errno(err, "--runtime %s", chosen);
}
