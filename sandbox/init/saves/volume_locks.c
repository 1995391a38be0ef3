#include "sandbox/init/saves/volume_locks.h"

#include "common/io.h"
#include "sandbox/confine/volume_roots.h"
#include "sandbox/files/proc.h"
#include "sandbox/init/core/rights.h"
#include "sandbox/init/saves/notes.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

struct search {
    bool has_found;
    char path[256];
};

/* Unlike /proc/locks, this also shows a lock whose taker has exited, as flock(1) does. */
static bool has_lock(pid_t pid, const char *fd_name)
{
    char name[32], text[KIB];
    snprintf(name, sizeof name, "fdinfo/%.16s", fd_name);
    return proc_read(pid, name, text, sizeof text) && strstr(text, "\nlock:");
}

static void search_process(void *owner, pid_t pid)
{
    struct search *search = owner;
    char folder[32];
    snprintf(folder, sizeof folder, "/proc/%d/fd", pid);
    AUTO_RIGHTS struct rights_scope scope = { 0 };
    rights_oversee(&scope);
    AUTO_CLOSEDIR DIR *fds = open_directory_at(AT_FDCWD, folder);
    for (const struct dirent *entry; !search->has_found && (entry = next_in_directory(fds));) {
        struct stat file;
        search->has_found =
            fstatat(dirfd(fds), entry->d_name, &file, 0) == 0 &&
            volume_roots_have_device(file.st_dev) && has_lock(pid, entry->d_name) &&
            readlinkat(dirfd(fds), entry->d_name, search->path, sizeof search->path - 1) > 0;
    }
}

bool volume_locks_note(const struct process_roles *roles, json_t *notes)
{
    struct search search = { 0 };
    if (volume_roots_count() > 0)
        memory_survey_each(roles, search_process, &search);
    if (search.has_found)
        notes_add(notes, NULL, "Locks on a volume's files were not carried, such as on %s.",
                  search.path);
    return search.has_found;
}
