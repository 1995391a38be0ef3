#include "sandbox/init/core/mapped_files.h"

#include "common/text.h"
#include "sandbox/files/lookup.h"
#include "sandbox/files/proc.h"
#include "sandbox/init/core/rights.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

bool mapped_files_need_diversion(const struct sandbox_spec *spec)
{
    for (size_t i = 0; spec->has_writable_share && i < spec->share_count; i++) {
        struct statfs system;
        if (statfs(spec->share_paths[i], &system) == 0 && system.f_type == TMPFS_MAGIC &&
            !(system.f_flags & ST_RDONLY))
            return true;
    }
    return !spec->limits.has_disk;
}

/* A chown that changes nothing needs no rights, and leaves the other times. But it clears set-id
 * bits. */
static void mark(int fd)
{
    struct stat status;
    if (fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
        !(status.st_mode & (S_ISUID | S_ISGID)))
        (void)!fchownat(fd, "", (uid_t)-1, (gid_t)-1, AT_EMPTY_PATH);
}

void mapped_files_mark_one(const struct seccomp_notif *request)
{
    char link[48];
    snprintf(link, sizeof link, "/proc/%u/fd/%d", request->pid, (int)request->data.args[4]);
    AUTO_CLOSE int fd = open(link, O_PATH | O_CLOEXEC);
    mark(fd);
}

static FILE *open_mappings(pid_t pid)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/maps", pid);
    AUTO_RIGHTS struct rights_scope scope = { 0 };
    rights_oversee(&scope);
    return fopen(path, "re");
}

/* From the mapping's link, since its line spells some names in the same way as others. */
static bool read_path(pid_t pid, const char *line, char path[PATH_MAX])
{
    char link[80], *dash;
    unsigned long start = strtoul(line, &dash, 16), end = strtoul(dash + 1, NULL, 16);
    snprintf(link, sizeof link, "/proc/%d/map_files/%lx-%lx", pid, start, end);
    AUTO_RIGHTS struct rights_scope scope = { 0 };
    rights_oversee(&scope);
    ssize_t size = readlink(link, path, PATH_MAX - 1);
    path[MAX(size, 0)] = '\0';
    return *path == '/';
}

static void mark_those_of(UNUSED void *owner, pid_t pid)
{
    FILE *mappings = open_mappings(pid);
    if (!mappings)
        return;
    AUTO_FREE char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, mappings) > 0;) {
        const char *access = strchrnul(line, ' '); /* such as " rw-s" */
        char path[PATH_MAX];
        if (strlen(access) > 4 && access[2] == 'w' && access[4] == 's' &&
            read_path(pid, line, path)) {
            AUTO_CLOSE int fd = lookup_open_path(path);
            mark(fd);
        }
    }
    fclose(mappings);
}

void mapped_files_mark_all(const struct process_roles *roles)
{
    memory_survey_each(roles, mark_those_of, NULL);
}
