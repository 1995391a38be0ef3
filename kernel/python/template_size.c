#include "kernel/python/template_size.h"

#include "common/packet.h"
#include "common/protocol.h"
#include "sandbox/size/size_calls.h"
#include "sandbox/size/size_files.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/wait.h>

static bool opens_a_size_file(PyObject *arguments)
{
    PyObject *path = PyTuple_GET_SIZE(arguments) > 0 ? PyTuple_GET_ITEM(arguments, 0) : Py_None;
    return PyUnicode_Check(path) && PyUnicode_IS_COMPACT_ASCII(path) &&
           size_files_include(PyUnicode_DATA(path));
}

/*
 * Init rewrites the files at intervals, and before it answers sysinfo. So a cell that frees memory,
 * and in its next line asks psutil or `free`, is told of that very moment.
 */
int template_size_audit(const char *event, PyObject *arguments, UNUSED void *data)
{
    if (streq(event, "open") ? opens_a_size_file(arguments)
                             : streq(event, "subprocess.Popen") || streq(event, "os.system"))
        sysinfo(&(struct sysinfo){ 0 });
    return 0;
}

static uint64_t nothing_used(UNUSED void *owner)
{
    return 0;
}

_Noreturn static void become_helper(int socket, const struct size *size)
{
    static const struct size_call_ops ops = { .used_bytes = nothing_used };
    close(CONTROL_FD);
    AUTO_PACKET struct packet packet = { 0 };
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && packet_receive(socket, 1, &packet) == 0)
        while (size_calls_answer(packet.fds[0], -1, size, &ops, NULL))
            continue;
    _exit(EXIT_SUCCESS);
}

pid_t template_size_begin(const struct size *size, struct error *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(err, "create a socket pair");
    AUTO_CLOSE int ours = pair[0];
    AUTO_CLOSE int theirs = pair[1];
    /* A fork with no exit signal, which a start-up script's wait() does not see. */
    pid_t helper = (pid_t)syscall(SYS_clone, 0, 0, 0, 0, 0);
    if (helper < 0)
        return error_errno(err, "fork the template's helper");
    if (helper == 0) {
        close_fd(&ours);
        become_helper(theirs, size);
    }
    return size_calls_divert(ours, false, false, NULL, err) < 0 ? error_result(err) : helper;
}

void template_size_end(pid_t helper)
{
    kill(helper, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(helper, NULL, __WALL));
}
