#include "kernel/python/interpreter.h"

#include "kernel/python/kernel.h"
#include "kernel/python/kinds.h"
#include "kernel/python/libraries.h"

#include "common/io.h"
#include "sandbox/files/layout.h"
#include "sandbox/files/own_program.h"

#include <fcntl.h>

#define NODE_OUT_OF_MEMORY "JavaScript heap out of memory"

static const char *cold_python[] = { SANDBOX_KERNEL_DIR "/hutch-template", COLD_KERNEL_OPTION,
                                     NULL /* the path */, NULL };
/* An interrupt may end a callback where it stands, which Node's checks would take for corruption.
 */
static const char *const node[] = { SANDBOX_KERNEL_DIR "/hutch-node",
                                    "--no-force-async-hooks-checks",
                                    "--experimental-global-webcrypto",
                                    SANDBOX_KERNEL_DIR "/node/main.js", NULL };
static const char *site_packages;
static const char *fixed_packages; /* with a slash before and after each name */

/* Whether the sandbox has installed its own version of a package that a fork could not shed. */
static bool has_replaced_a_package(void)
{
    AUTO_CLOSEDIR DIR *folder = open_directory_at(AT_FDCWD, site_packages);
    for (const struct dirent *entry; (entry = next_in_directory(folder));) {
        char name[sizeof "//" + NAME_MAX];
        int length = (int)strcspn(entry->d_name, ".");
        snprintf(name, sizeof name, "/%.*s/", length, entry->d_name);
        if (length > 0 && strstr(fixed_packages, name))
            return true;
    }
    return false;
}

static bool template_is_stale(void)
{
    return system_is_foreign() || has_replaced_a_package() || libraries_have_changed();
}

static const struct kernel_kind kinds[] = {
    {
        .name = "python",
        .run_in_fork = kernel_main,
        .program = cold_python,
        .template_is_stale = template_is_stale,
        .has_checkpoints = true,
        .saves_variables = true,
        .has_tools = true,
        .takes_inquiries = true,
        .has_notebook_cells = true,
        .placeholder_text = "<IPython.",
    },
    /* Its state is in the shell, which no copy of the kernel would have. */
    {
        .name = "bash",
        .run_in_fork = kernel_main,
        .program = cold_python,
        .template_is_stale = system_is_foreign,
        .saves_variables = true,
        .takes_inquiries = true,
        .has_notebook_cells = true,
        .has_shell = true,
    },
    {
        .name = "javascript",
        .alias = "js",
        .is_listed_from_start = true,
        .program = node,
        .out_of_memory_text = NODE_OUT_OF_MEMORY,
        .notices_signals_late = true,
        .takes_inquiries = true,
        .has_notebook_cells = true,
    },
    {
        .name = "typescript",
        .alias = "ts",
        .program = node,
        .out_of_memory_text = NODE_OUT_OF_MEMORY,
        .notices_signals_late = true,
        .takes_inquiries = true,
        .has_notebook_cells = true,
    },
};

static const struct kernel_kind adapter = {
    .run_in_fork = kernel_main,
    .program = cold_python,
    .template_is_stale = system_is_foreign,
    .takes_inquiries = true,
    .has_notebook_cells = true,
    .is_adapter = true,
};

#define SEE_MANUAL " See \"Languages\" in the manual."

static const struct language_advice advice[] = {
    { "r", "Create the sandbox from the template 'r', which the operator builds with `hutchd "
           "template build r`, or run `sudo apt-get update && sudo apt-get install -y "
           "r-cran-irkernel` in this one." },
    { "java", "Install a JDK (the Debian package default-jdk-headless) and a Jupyter kernel for "
              "Java (`pip install jjava`), in a template or in this sandbox." SEE_MANUAL },
    { NULL, "To add a language, install its Jupyter kernel in a template or in this sandbox, with "
            "its kernel.json in a folder of ~/.local/share/jupyter/kernels or "
            "/usr/local/share/jupyter/kernels." SEE_MANUAL },
};

int kinds_prepare(struct kernel_kinds *out, bool has_script, struct error *err)
{
    /* A cold kernel would have nothing that a script made. */
    if (!has_script && libraries_record(err) < 0)
        return error_result(err);
    char *lines; /* kept for the life of the process */
    if (interpreter_ask("describe_packages", &lines, err, "()") < 0)
        return error_result(err);
    site_packages = strsep(&lines, "\n");
    fixed_packages = strsep(&lines, "\n");
    cold_python[2] = lines;
    *out = (struct kernel_kinds){
        .items = kinds, .count = ARRAY_SIZE(kinds), .adapter = &adapter, .advice = advice
    };
    return 0;
}
