/* Whether any of the caller's processes listens on a TCP port. Egress's sockets are in none. */
#include "common/io.h"
#include "sandbox/step/step.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>

#define STATE_LISTEN "0A"

/* Enters each under the name that a descriptor's link gives it. */
static void list_listeners(const char *path, json_t *listeners)
{
    FILE *table = fopen(path, "re");
    if (!table)
        return;
    for (char line[512]; fgets(line, sizeof line, table);) {
        char state[3], inode[21], name[32];
        if (sscanf(line, "%*s %*s %*s %2s %*s %*s %*s %*s %*s %20s", state, inode) == 2 &&
            streq(state, STATE_LISTEN)) {
            snprintf(name, sizeof name, "socket:[%s]", inode);
            json_object_set(listeners, name, json_true());
        }
    }
    fclose(table);
}

static bool holds_any(int processes_fd, const char *pid, const json_t *listeners)
{
    char path[NAME_MAX + sizeof "/fd"], target[64];
    snprintf(path, sizeof path, "%s/fd", pid);
    AUTO_CLOSEDIR DIR *fds = open_directory_at(processes_fd, path);
    for (const struct dirent *entry; (entry = next_in_directory(fds));) {
        ssize_t size = readlinkat(dirfd(fds), entry->d_name, target, sizeof target - 1);
        target[MAX(size, 0)] = '\0';
        if (json_object_get(listeners, target))
            return true;
    }
    return false;
}

int step_listens(UNUSED char **args, UNUSED struct error *err)
{
    AUTO_JSON json_t *listeners = json_object();
    list_listeners("/proc/net/tcp", listeners);
    list_listeners("/proc/net/tcp6", listeners);
    AUTO_CLOSEDIR DIR *processes = open_directory_at(AT_FDCWD, "/proc");
    for (const struct dirent *entry; (entry = next_in_directory(processes));)
        if (isdigit((unsigned char)*entry->d_name) && !streq(entry->d_name, "1") &&
            holds_any(dirfd(processes), entry->d_name, listeners))
            return EXIT_SUCCESS;
    return EXIT_FAILURE;
}
