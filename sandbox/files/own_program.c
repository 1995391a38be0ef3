#include "sandbox/files/own_program.h"

#include <limits.h>
#include <stdio.h>

#define LIBRARIES_DIR SANDBOX_OWN_SYSTEM_DIR "/usr/lib/" LIBRARY_ARCHITECTURE
#define LOADER LIBRARIES_DIR "/" LOADER_NAME

bool system_is_foreign(void)
{
    return access(LOADER, F_OK) == 0;
}

void own_program_exec(const char *path, char *const arguments[], char *const environment[])
{
    if (!system_is_foreign()) {
        execve(path, arguments, environment);
        return;
    }
    char program[PATH_MAX];
    snprintf(program, sizeof program, "%s%s",
             skip_prefix(path, SANDBOX_HUTCH_DIR "/") ? "" : SANDBOX_OWN_SYSTEM_DIR, path);
    const char *const first[] = { LOADER,    "--inhibit-cache", "--library-path", LIBRARIES_DIR,
                                  "--argv0", arguments[0],      program };
    size_t count = 0;
    while (arguments[count])
        count++;
    AUTO_FREE char **all = calloc(ARRAY_SIZE(first) + count, sizeof *all);
    if (!all)
        return;
    memcpy(all, first, sizeof first);
    memcpy(all + ARRAY_SIZE(first), arguments + 1, count * sizeof *all);
    execve(LOADER, all, environment);
}
