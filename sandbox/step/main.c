#include "sandbox/step/step.h"

#include <stdio.h>
#include <sys/stat.h>

static const struct {
    const char *name;
    int min_args;
    step_fn *run;
} steps[] = {
    { "shell", 1, step_shell },         /* COMMAND */
    { "run", 2, step_run },             /* COMMAND CWD */
    { "program", 1, step_run_program }, /* PATH ARGUMENT... */
    { "copy", 7, step_copy },           /* USER CWD TAR SOURCE DESTINATION OWNER MODE */
    { "env", 2, step_env },             /* NAME VALUE... */
    { "user", 1, step_user },           /* NAME */
    { "workdir", 3, step_workdir },     /* USER CWD PATH */
    { "listens", 0, step_listens },
};

#ifdef __SANITIZE_ADDRESS__
/* The search for leaks needs ptrace, which a sandbox lacks. */
__attribute__((visibility("default"))) const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "detect_leaks=0";
}
#endif

int main(int argc, char **argv)
{
    struct error err;
    int status = error_set(&err, EINVAL, "hutch-step is started by a template's build");
    umask(022);
    for (size_t i = 0; i < ARRAY_SIZE(steps); i++)
        if (argc >= 2 + steps[i].min_args && streq(argv[1], steps[i].name))
            status = steps[i].run(argv + 2, &err);
    if (status >= 0)
        return status;
    fprintf(stderr, "%s\n", err.message);
    return EXIT_FAILURE;
}
