/*
 * hutch-node: runs our image's Node, with a heap that may fill the sandbox's memory. Node's own
 * limit is a fraction of that, and only an argument can change it. The program is static, so that
 * in a foreign system it can also stand for Node as process.execPath.
 */
#include "sandbox/files/own_program.h"

#include <stdio.h>

#define NODE "/usr/bin/node"
#define STATUS_CANNOT_RUN 126

/* A sandbox's /proc/meminfo shows its own limit. Returns 0, which is Node's default, on failure. */
static unsigned long read_memory_mb(void)
{
    char line[128] = "";
    FILE *file = fopen("/proc/meminfo", "re");
    if (!file)
        return 0;
    const char *kb = fgets(line, sizeof line, file) ? skip_prefix(line, "MemTotal:") : NULL;
    fclose(file);
    return kb ? strtoul(kb, NULL, 10) / KIB : 0;
}

int main(int argc, char **argv)
{
    char heap_limit[64];
    snprintf(heap_limit, sizeof heap_limit, "--max-old-space-size=%lu", read_memory_mb());
    AUTO_FREE char **arguments = calloc((size_t)argc + 2, sizeof *arguments);
    if (arguments) {
        arguments[0] = (char *)"node";
        arguments[1] = heap_limit;
        memcpy(arguments + 2, argv + 1, (size_t)argc * sizeof *argv);
        own_program_exec(NODE, arguments, environ);
    }
    fprintf(stderr,
            "[hutch] Cannot run " NODE ": %s. JavaScript needs Debian's package nodejs: "
            "sudo apt-get install nodejs\n",
            strerror(errno));
    return STATUS_CANNOT_RUN;
}
