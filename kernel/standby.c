#include "kernel/standby.h"

#include "common/frame.h"
#include "common/protocol.h"
#include "sandbox/spawner.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/rseq.h>
#include <sys/syscall.h>

#define KERNEL_NAME "hutch-template"
#define INIT_PID 1
#define ADOPTION_POLL_US 100
#define ADOPTION_MAX_POLLS 30000

int standby_announce(void)
{
    pid_t pid = getpid();
    if (setsid() < 0)
        return -errno;
    /* Init takes only a child of its own for a standby, and the go-between may not have gone yet.
     */
    for (int polls = 0; getppid() != INIT_PID; polls++) {
        if (polls == ADOPTION_MAX_POLLS)
            return -ECHILD;
        usleep(ADOPTION_POLL_US);
    }
    return frame_write(KERNEL_CHANNEL_FD, MESSAGE_READY, &pid, sizeof pid);
}

static int take_outputs(const struct frame_fds *pipes, struct error *err)
{
    if (pipes->count != 2)
        return error_set(err, EPROTO, "no pipes came for the interpreter's output");
    /* The earlier kernel may have made them non-blocking. */
    if (dup2(pipes->fds[0], STDOUT_FILENO) < 0 || dup2(pipes->fds[1], STDERR_FILENO) < 0 ||
        fcntl(STDOUT_FILENO, F_SETFL, 0) < 0 || fcntl(STDERR_FILENO, F_SETFL, 0) < 0)
        return error_errno(err, "set up the interpreter's output");
    return 0;
}

static int await_resume(uint32_t *kind, struct error *err)
{
    AUTO_BUFFER struct buffer storage = { 0 };
    AUTO_FRAME_FDS struct frame_fds pipes = { 0 };
    struct frame frame;
    if (frame_read_with_fds(KERNEL_CHANNEL_FD, sizeof *kind, &storage, &frame, &pipes) < 0)
        _exit(EXIT_SUCCESS);
    if (frame.type != MESSAGE_RESUME || frame.size != sizeof *kind)
        return error_set(err, EPROTO, "unknown request %u", frame.type);
    memcpy(kind, frame.payload, sizeof *kind);
    return take_outputs(&pipes, err);
}

static void restore_process(void)
{
    prctl(PR_SET_NAME, KERNEL_NAME);
    /* glibc still relies on this registration, which Linux dropped for the go-between. */
    if (__rseq_size > 0)
        syscall(SYS_rseq, (char *)__builtin_thread_pointer() + __rseq_offset, sizeof(struct rseq),
                0, RSEQ_SIG);
    /* What was sent while it was parked was not meant for a kernel. */
    sigset_t all;
    sigfillset(&all);
    while (sigtimedwait(&all, NULL, &(struct timespec){ 0 }) > 0)
        continue;
}

static int restore_python(const struct descriptors *descriptors, uint32_t kind, struct error *err)
{
    /* No finalizer should meet a file before it has been reopened. */
    bool collects = PyGC_Disable();
#if PY_VERSION_HEX >= 0x030D0000
    /* The next call releases this, expecting PyOS_BeforeFork to have taken it. */
    AUTO_PYTHON PyObject *imp = PyImport_ImportModule("_imp");
    AUTO_PYTHON PyObject *locked = imp ? PyObject_CallMethod(imp, "acquire_lock", NULL) : NULL;
    if (!locked)
        return interpreter_take_error(err, "take the import lock");
#endif
    PyOS_AfterFork_Child();

    AUTO_PYTHON PyObject *shed = descriptors_to_python(descriptors);
    AUTO_PYTHON PyObject *package = shed ? PyImport_ImportModule("hutch_kernel") : NULL;
    AUTO_PYTHON PyObject *losses =
        package ? PyObject_CallMethod(package, "resume", "Oii", shed, kind == RESUME_BRANCH,
                                      kind == RESUME_QUIETLY)
                : NULL;
    const char *text = losses ? PyUnicode_AsUTF8(losses) : NULL;
    if (!text)
        return interpreter_take_error(err, "resume");
    if (collects)
        PyGC_Enable();
    errno = -frame_write(KERNEL_CHANNEL_FD, MESSAGE_READY, text, strlen(text));
    return errno ? error_errno(err, "report to init") : 0;
}

void standby_park(const struct descriptors *descriptors)
{
    struct error err;
    uint32_t kind = RESUME_RECOVERY;
    if (await_resume(&kind, &err) == 0) {
        restore_process();
        if (restore_python(descriptors, kind, &err) == 0)
            return;
    }
    frame_write(KERNEL_CHANNEL_FD, MESSAGE_FAILED, &err, error_wire_size(&err));
    _exit(EXIT_FAILURE);
}
