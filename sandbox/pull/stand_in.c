/*
 * hutch-stand-in: runs one of our programs in the place of one that a pulled image lacks. It is
 * static, and is the interpreter of a file such as /bin/bash that has only this line:
 *
 *   #!/opt/hutch/kernel/hutch-stand-in /usr/bin/bash
 */
#include "sandbox/files/own_program.h"

#include <stdio.h>

#define STATUS_CANNOT_RUN 126

int main(int argc, char **argv)
{
    if (argc < 3) {
        fputs("hutch-stand-in: this program is the interpreter of a script\n", stderr);
        return STATUS_CANNOT_RUN;
    }
    /* An image's setting for its own Python would keep ours from starting. */
    if (skip_prefix(argv[1], "/usr/bin/python"))
        unsetenv("PYTHONHOME");
    /* Its libraries are made for its own C library. /etc/profile gives them back to commands. */
    const char *preload = getenv("LD_PRELOAD");
    if (preload && setenv("HUTCH_PRELOAD", preload, true) == 0)
        unsetenv("LD_PRELOAD");
    own_program_exec(argv[1], argv + 2, environ);
    fprintf(stderr, "[hutch] run %s: %s\n", argv[1], strerror(errno));
    return STATUS_CANNOT_RUN;
}
