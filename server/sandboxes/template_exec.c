#include "server/sandboxes/template_exec.h"

#include "common/io.h"
#include "common/packet.h"
#include "common/protocol.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>

#define PROGRAM SANDBOX_KERNEL_DIR "/hutch-template"

static char *const arguments[] = { "hutch-template", "numpy", "pandas", "matplotlib.pyplot", NULL };

/* The whole environment of every sandbox, before its own variables. */
static char *const fixed_variables[] = {
    "PATH=" SANDBOX_VENV_DIR "/bin:" SANDBOX_RUNTIME_DIR "/bin:/usr/local/bin:/usr/bin:/bin",
    "HOME=" SANDBOX_HOME,
    "USER=" SANDBOX_USER,
    "LOGNAME=" SANDBOX_USER,
    "VIRTUAL_ENV=" SANDBOX_VENV_DIR,
    "LANG=C.UTF-8",
    "SHELL=/bin/bash",
    "E2B_SANDBOX=true",
};

/* Libraries size their pools by the host's cores unless told the sandbox's share. */
static const char *const thread_count_names[] = {
    "OMP_NUM_THREADS",    "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT", "RAYON_NUM_THREADS",    "POLARS_MAX_THREADS",
};

/* Ignored and blocked signals would pass through exec to every cell's children. */
static void reset_signals(void)
{
    sigset_t none;
    sigemptyset(&none);
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

static int place_fds(int control_fd, int output_fd, struct error *err)
{
    int null_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (null_fd < 0)
        return error_errno(err, "open /dev/null");
    const int fds[] = { [STDIN_FILENO] = null_fd,
                        [STDOUT_FILENO] = output_fd,
                        [STDERR_FILENO] = output_fd,
                        [CONTROL_FD] = control_fd };
    return keep_only_fds(fds, ARRAY_SIZE(fds), err);
}

static void execute(const struct sandbox_limits *limits)
{
    char counts[ARRAY_SIZE(thread_count_names)][48];
    char *environment[ARRAY_SIZE(fixed_variables) + ARRAY_SIZE(counts) + 1] = { NULL };
    memcpy(environment, fixed_variables, sizeof fixed_variables);
    for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
        snprintf(counts[i], sizeof counts[i], "%s=%u", thread_count_names[i],
                 (limits->millicpus + 999) / 1000);
        environment[ARRAY_SIZE(fixed_variables) + i] = counts[i];
    }
    execve(PROGRAM, arguments, environment);
}

_Noreturn void template_exec(const struct image *image, const struct sandbox_limits *limits,
                             int control_fd, int output_fd)
{
    struct error err;
    setsid();
    reset_signals();
    if (image_enter(image, &err) == 0 && place_fds(control_fd, output_fd, &err) == 0) {
        control_fd = CONTROL_FD;
        execute(limits);
        error_format_errno(&err, "run " PROGRAM " (lib/hutch must be readable by everyone)");
    }
    packet_send_error(control_fd, &err);
    _exit(EXIT_FAILURE);
}
