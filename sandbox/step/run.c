/* Commands: the steps of both kinds of template, and start and ready commands. */
#include "common/io.h"
#include "sandbox/files/layout.h"
#include "sandbox/files/paths.h"
#include "sandbox/step/places.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define SHELL_STATUS_SIGNALLED 128

static const char *const unattended_variables[][2] = {
    { "DEBIAN_FRONTEND", "noninteractive" },
    { "PIP_ROOT_USER_ACTION", "ignore" },
    { "PIP_NO_INPUT", "1" },
    { "PYTHONUNBUFFERED", "1" },
    { "GIT_TERMINAL_PROMPT", "0" },
};

/* A login shell, as commands get, so that a step finds what an earlier one added to a profile. */
int step_shell(char **args, struct error *err)
{
    execl("/bin/bash", "bash", "-l", "-c", args[0], NULL);
    if (errno == ENOENT)
        execl("/bin/sh", "sh", "-c", args[0], NULL);
    return errno == ENOENT ? error_set(err, ENOENT, "the image has no /bin/bash or /bin/sh")
                           : error_errno(err, "start the shell");
}

static int execute_program(char **args, struct error *err)
{
    execv(args[0], args);
    return error_errno(err, "run %.500s", args[0]);
}

/* Returns how many bytes that was. */
static ssize_t pass_on(int from, int to)
{
    char bytes[64 * KIB];
    ssize_t size = read(from, bytes, sizeof bytes);
    return size > 0 && write_all(to, bytes, (size_t)size) < 0 ? -1 : size;
}

/* Until the command exits, and not until its output closes: a daemon may keep that open. */
static int relay(int process_fd, int stdout_fd, int stderr_fd, struct error *err)
{
    struct pollfd fds[] = { { process_fd, POLLIN, 0 },
                            [STDOUT_FILENO] = { stdout_fd, POLLIN, 0 },
                            [STDERR_FILENO] = { stderr_fd, POLLIN, 0 } };
    while (!fds[0].revents) {
        if (TEMP_FAILURE_RETRY(poll(fds, ARRAY_SIZE(fds), -1)) < 0)
            return error_errno(err, "wait for the command");
        for (int to = STDOUT_FILENO; to <= STDERR_FILENO; to++)
            if (fds[to].revents && pass_on(fds[to].fd, to) <= 0)
                fds[to].fd = -1;
    }
    for (int to = STDOUT_FILENO; to <= STDERR_FILENO; to++) {
        int left = 0;
        ioctl(fds[to].fd, FIONREAD, &left);
        for (ssize_t size = 1; left > 0 && size > 0; left -= (int)size)
            size = pass_on(fds[to].fd, to);
    }
    return 0;
}

/* Returns the command's status as a shell would give it. */
static int supervise(step_fn *execute, char **args, struct error *err)
{
    int out[2], errors[2], status;
    for (size_t i = 0; i < ARRAY_SIZE(unattended_variables); i++)
        if (setenv(unattended_variables[i][0], unattended_variables[i][1], false) < 0)
            return error_errno(err, "set a variable");
    if (pipe2(out, O_CLOEXEC) < 0 || pipe2(errors, O_CLOEXEC) < 0)
        return error_errno(err, "make a pipe");
    pid_t pid = fork();
    if (pid == 0)
        return dup2(out[1], STDOUT_FILENO) < 0 || dup2(errors[1], STDERR_FILENO) < 0
                   ? error_errno(err, "redirect the command's output")
                   : execute(args, err);
    AUTO_CLOSE int process_fd = pid < 0 ? -1 : (int)syscall(SYS_pidfd_open, pid, 0);
    if (process_fd < 0)
        return error_errno(err, "start the command");
    close(out[1]);
    close(errors[1]);
    if (relay(process_fd, out[0], errors[0], err) < 0)
        return error_result(err);
    if (waitpid(pid, &status, 0) < 0)
        return error_errno(err, "wait for the command");
    return WIFEXITED(status) ? WEXITSTATUS(status) : SHELL_STATUS_SIGNALLED + WTERMSIG(status);
}

/* The SDKs run pip and npm as root, and the user must be able to upgrade what they installed. */
static int give_packages_to_user(const char *venv, struct error *err)
{
    struct stat status;
    if (geteuid() != 0 || lstat(venv, &status) < 0 || status.st_uid != SANDBOX_UID)
        return 0;
    AUTO(path_close_tree)
    FTS *tree =
        fts_open((char *[]){ (char *)venv, NULL }, FTS_PHYSICAL | FTS_NOCHDIR | FTS_XDEV, NULL);
    for (const FTSENT *entry; (entry = next_in_tree(tree));)
        if (entry->fts_info != FTS_DP && entry->fts_info != FTS_NS &&
            entry->fts_statp->st_uid == 0 &&
            lchown(entry->fts_path, SANDBOX_UID, SANDBOX_UID) < 0 && errno != EROFS &&
            errno != ENOENT)
            break;
    return errno ? error_errno(err, "give %s to the user", venv) : 0;
}

/* A step must not run elsewhere instead. As in Docker, one that was removed is made again. */
static int enter_folder(const char *path, struct error *err)
{
    if (places_make_folders(path, (struct owner){ geteuid(), getegid() }, err) < 0)
        return error_result(err);
    return chdir(path) < 0 ? error_errno(err, "enter the working directory %.500s", path) : 0;
}

int step_run(char **args, struct error *err)
{
    if (*args[1] && enter_folder(args[1], err) < 0)
        return error_result(err);
    int status = supervise(step_shell, args, err);
    if (status == 0 && access(SANDBOX_VENV_DIR "/pyvenv.cfg", F_OK) == 0)
        status = give_packages_to_user(SANDBOX_VENV_DIR, err);
    return status ?: give_packages_to_user(SANDBOX_FOREIGN_VENV_DIR, err);
}

int step_run_program(char **args, struct error *err)
{
    return supervise(execute_program, args, err);
}
