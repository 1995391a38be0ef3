#include "server/sandboxes/template_exec.h"

#include "common/io.h"
#include "common/packet.h"
#include "common/protocol.h"
#include "sandbox/size/size.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>

#define PROGRAM SANDBOX_KERNEL_DIR "/hutch-template"

#define PATH_AFTER_VENV SANDBOX_RUNTIME_DIR "/bin:/usr/local/bin:/usr/bin:/bin"
#define PATH_WITH_PACKAGES SANDBOX_VENV_DIR "/bin:" SANDBOX_PACKAGES_DIR "/bin:" PATH_AFTER_VENV

static const char *const usual_preload[] = { "numpy", "pandas", "matplotlib.pyplot", "openpyxl" };

/* The whole environment of every sandbox, before its template's variables and its own. */
static const struct {
    const char *name, *value;
} fixed_variables[] = {
    { "PATH", SANDBOX_VENV_DIR "/bin:" PATH_AFTER_VENV },
    { "HOME", SANDBOX_HOME },
    { "USER", SANDBOX_USER },
    { "LOGNAME", SANDBOX_USER },
    { "VIRTUAL_ENV", SANDBOX_VENV_DIR },
    { "LANG", "C.UTF-8" },
    { "SHELL", "/bin/bash" },
    { "E2B_SANDBOX", "true" },
    /* lxml's streaming writer can swallow a failed write, and openpyxl then saves a broken file. */
    { "OPENPYXL_LXML", "False" },
};

/* These hold the usual pools to the sandbox's size even where its affinity mask is the host's. */
static const char *const thread_count_names[] = {
    "OMP_NUM_THREADS",    "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT", "RAYON_NUM_THREADS",    "POLARS_MAX_THREADS",
};

int template_exec_add_thread_counts(json_t *envs, uint32_t cpu_count)
{
    int result = 0;
    for (size_t i = 0; i < ARRAY_SIZE(thread_count_names); i++)
        result |= json_object_set_new(envs, thread_count_names[i], json_sprintf("%u", cpu_count));
    return result;
}

/*
 * Ignored signals would pass through exec to every cell's children. The server's drain signal may
 * be sent to its helpers too; it stays blocked here, and init unblocks it in what it starts.
 */
static void reset_signals(void)
{
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR1);
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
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

static bool set_variable(json_t *variables, const char *name, const char *value)
{
    return json_object_set_new(variables, name, json_sprintf("%s=%s", name, value)) == 0;
}

/* Maps each name to its "NAME=value". */
static bool collect_variables(json_t *variables, const struct template_settings *settings,
                              const struct size *size)
{
    bool is_whole = true;
    for (size_t i = 0; i < ARRAY_SIZE(fixed_variables); i++)
        is_whole &= set_variable(variables, fixed_variables[i].name, fixed_variables[i].value);
    if (template_settings_needs_build(settings))
        is_whole &= set_variable(variables, "PATH", PATH_WITH_PACKAGES);

    char count[16];
    snprintf(count, sizeof count, "%u", size->cpu_count);
    for (size_t i = 0; i < ARRAY_SIZE(thread_count_names); i++)
        is_whole &= set_variable(variables, thread_count_names[i], count);

    const char *name;
    json_t *value;
    json_object_foreach (settings->envs, name, value)
        is_whole &= set_variable(variables, name, json_string_value(value));
    return is_whole;
}

static const char **list_environment(json_t *variables)
{
    const char **list = calloc(json_object_size(variables) + 1, sizeof *list), *name;
    size_t count = 0;
    json_t *entry;
    if (!list)
        return NULL;
    json_object_foreach (variables, name, entry)
        list[count++] = json_string_value(entry);
    return list;
}

static const char **list_arguments(const struct template_settings *settings)
{
    size_t own_count = json_array_size(settings->preload), count = 0;
    const char **list = calloc(2 + ARRAY_SIZE(usual_preload) + own_count + 1, sizeof *list);
    if (!list)
        return NULL;
    list[count++] = "hutch-template";
    list[count++] = settings->startup_script ? VIEW_SCRIPT : "";
    for (size_t i = 0; i < ARRAY_SIZE(usual_preload) && !settings->no_usual_preload; i++)
        list[count++] = usual_preload[i];
    for (size_t i = 0; i < own_count; i++)
        list[count++] = json_string_value(json_array_get(settings->preload, i));
    return list;
}

pid_t template_exec(const struct view *view, const struct template_settings *settings,
                    int control_fd, int output_fd, struct error *err)
{
    struct size size;
    if (size_from_limits(settings->limits.memory_mb, settings->limits.millicpus, &size, err) < 0)
        return error_result(err);
    /* The child must not allocate: one of the store's threads may hold the allocator's lock. */
    AUTO_JSON json_t *variables = json_object();
    AUTO_FREE const char **arguments = list_arguments(settings);
    AUTO_FREE const char **environment =
        collect_variables(variables, settings, &size) ? list_environment(variables) : NULL;
    if (!arguments || !environment)
        return error_set(err, ENOMEM, "no memory to start the template");
    pid_t pid = fork();
    if (pid != 0)
        return pid < 0 ? error_errno(err, "fork the template") : pid;

    setsid();
    reset_signals();
    if (view_enter(view, err) == 0 && place_fds(control_fd, output_fd, err) == 0) {
        control_fd = CONTROL_FD;
        execve(PROGRAM, (char *const *)arguments, (char *const *)environment);
        error_format_errno(err, "run " PROGRAM " (lib/hutch must be readable by everyone)");
    }
    packet_send_error(control_fd, err);
    _exit(EXIT_FAILURE);
}
