#include "kernel/python/host_module.h"

#include "kernel/python/threads.h"

#include "common/frame.h"
#include "common/io.h"
#include "common/kernel_kind.h"
#include "common/protocol.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>

/* Init ends a kernel whose frames are out of order, so the order is kept here. */
static struct {
    pid_t pid; /* of the kernel while a cell runs, else 0 */
    bool started, failed, leaves_background_work;
    struct cell_usage usage_before;
    int64_t shell_cpu_us;
    uint64_t shell_peak_bytes;
} cell;

static int idle_loop_fd = -1;

static bool in_cell(void)
{
    return cell.pid != 0 && cell.pid == getpid();
}

static PyObject *send_frame(uint32_t type, const void *payload, size_t size)
{
    errno = -frame_write(KERNEL_CHANNEL_FD, type, payload, size);
    if (errno)
        return PyErr_SetFromErrno(PyExc_OSError);
    Py_RETURN_NONE;
}

static PyObject *send_started(UNUSED PyObject *module, PyObject *argument)
{
    uint32_t execution_count = (uint32_t)PyLong_AsUnsignedLongMask(argument);
    if (PyErr_Occurred())
        return NULL;
    if (!in_cell() || cell.started)
        Py_RETURN_NONE;
    cell.started = true;
    return send_frame(MESSAGE_CELL_STARTED, &execution_count, sizeof execution_count);
}

static PyObject *send_event(uint32_t type, PyObject *event)
{
    char *json;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(event, &json, &size) < 0)
        return NULL;
    if ((size_t)size > EVENT_MAX_BYTES)
        return PyErr_Format(PyExc_ValueError, "an event is limited to %zu bytes", EVENT_MAX_BYTES);
    if (!in_cell() || !cell.started || (type == MESSAGE_CELL_ERROR && cell.failed))
        Py_RETURN_NONE;
    cell.failed |= type == MESSAGE_CELL_ERROR;
    return send_frame(type, json, (size_t)size);
}

static PyObject *send_result(UNUSED PyObject *module, PyObject *event)
{
    return send_event(MESSAGE_CELL_RESULT, event);
}

static PyObject *send_error(UNUSED PyObject *module, PyObject *event)
{
    return send_event(MESSAGE_CELL_ERROR, event);
}

/* The GIL is kept, so that no other thread takes the answer or ends the cell. */
static PyObject *wait_for_init(UNUSED PyObject *module, UNUSED PyObject *nothing)
{
    struct frame_header header;
    if (!in_cell() || !cell.started)
        Py_RETURN_NONE;
    if ((errno = -frame_write(KERNEL_CHANNEL_FD, MESSAGE_SYNC, NULL, 0)))
        return PyErr_SetFromErrno(PyExc_OSError);
    ssize_t count = TEMP_FAILURE_RETRY(recv(KERNEL_CHANNEL_FD, &header, sizeof header, MSG_PEEK));
    /* If a request came first, the kernel's loop gets both. */
    if (count == sizeof header && header.type == MESSAGE_ACCEPTED)
        read_all(KERNEL_CHANNEL_FD, &header, sizeof header);
    Py_RETURN_NONE;
}

static PyObject *note_background_work(UNUSED PyObject *module, UNUSED PyObject *nothing)
{
    cell.leaves_background_work = true;
    Py_RETURN_NONE;
}

static PyObject *note_idle_loop(UNUSED PyObject *module, PyObject *fd)
{
    return PyArg_Parse(fd, "i", &idle_loop_fd) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *restart_workers(UNUSED PyObject *module, UNUSED PyObject *nothing)
{
    return threads_restart_workers();
}

static PyObject *fork_with_workers(UNUSED PyObject *module, UNUSED PyObject *nothing)
{
    struct error err;
    if (threads_prepare_fork(&err) < 0)
        return PyErr_Format(PyExc_OSError, "%s", err.message);
    pid_t pid = threads_fork();
    if (pid == 0) {
        AUTO_PYTHON PyObject *lost =
            threads_renew_descriptors(&err) == 0 ? threads_restart_workers() : NULL;
        if (!lost)
            _exit(EXIT_FAILURE);
        return PyLong_FromLong(0);
    }
    PyObject *result = pid < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(pid);
    threads_release();
    return result;
}

static PyObject *die_after(UNUSED PyObject *module, PyObject *argument)
{
    static timer_t timer;
    static pid_t timers_pid; /* a fork has no timers */
    long long ms = PyLong_AsLongLong(argument);
    if (PyErr_Occurred())
        return NULL;
    struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL };
    if (timers_pid != getpid() && timer_create(CLOCK_MONOTONIC, &event, &timer) < 0)
        return PyErr_SetFromErrno(PyExc_OSError);
    timers_pid = getpid();
    const struct itimerspec delay = { .it_value = { ms / 1000, ms % 1000 * 1000000 } };
    if (timer_settime(timer, 0, &delay, NULL) < 0)
        return PyErr_SetFromErrno(PyExc_OSError);
    Py_RETURN_NONE;
}

static PyObject *is_in_cell(UNUSED PyObject *module, UNUSED PyObject *nothing)
{
    return PyBool_FromLong(in_cell());
}

static PyObject *note_shell_usage(UNUSED PyObject *module, PyObject *arguments)
{
    long long cpu_us;
    unsigned long long peak_bytes;
    if (!PyArg_ParseTuple(arguments, "LK", &cpu_us, &peak_bytes))
        return NULL;
    cell.shell_cpu_us = cpu_us;
    cell.shell_peak_bytes = peak_bytes;
    Py_RETURN_NONE;
}

PyObject *host_module_create(void)
{
    static PyMethodDef methods[] = {
        { "send_started", send_started, METH_O, NULL },
        { "send_result", send_result, METH_O, NULL },
        { "send_error", send_error, METH_O, NULL },
        { "wait_for_init", wait_for_init, METH_NOARGS, NULL },
        { "note_background_work", note_background_work, METH_NOARGS, NULL },
        { "note_idle_loop", note_idle_loop, METH_O, NULL },
        { "restart_workers", restart_workers, METH_NOARGS, NULL },
        { "fork", fork_with_workers, METH_NOARGS, NULL },
        { "die_after", die_after, METH_O, NULL },
        { "is_in_cell", is_in_cell, METH_NOARGS, NULL },
        { "note_shell_usage", note_shell_usage, METH_VARARGS, NULL },
        { 0 },
    };
    static PyModuleDef definition = {
        .m_base = PyModuleDef_HEAD_INIT,
        .m_name = HOST_MODULE_NAME,
        .m_size = -1,
        .m_methods = methods,
    };
    AUTO_PYTHON PyObject *module = PyModule_Create(&definition);
    if (!module || PyModule_AddIntConstant(module, "EVENT_MAX_BYTES", EVENT_MAX_BYTES) < 0)
        return NULL;
    return take_pointer(&module);
}

static uint64_t microseconds(struct timeval time)
{
    return (uint64_t)time.tv_sec * 1000000 + (uint64_t)time.tv_usec;
}

static struct cell_usage usage_so_far(void)
{
    struct rusage own = { 0 }, children = { 0 };
    getrusage(RUSAGE_SELF, &own);
    getrusage(RUSAGE_CHILDREN, &children);
    return (struct cell_usage){
        .cpu_us = microseconds(own.ru_utime) + microseconds(own.ru_stime) +
                  microseconds(children.ru_utime) + microseconds(children.ru_stime),
        .peak_resident_bytes = (uint64_t)own.ru_maxrss * KIB,
    };
}

void host_module_begin_cell(void)
{
    /* Resets the peak. Should that fail, an earlier cell's peak is still an upper bound. */
    struct error ignored;
    write_setting(AT_FDCWD, "/proc/self/clear_refs", &ignored, "5");
    cell.usage_before = usage_so_far();
    cell.shell_cpu_us = 0;
    cell.shell_peak_bytes = 0;
    cell.pid = getpid();
    cell.started = cell.failed = cell.leaves_background_work = false;
    host_module_forget_idle_loop();
}

int host_module_end_cell(void)
{
    cell.pid = 0;
    struct cell_usage usage = usage_so_far();
    usage.cpu_us -= cell.usage_before.cpu_us;
    usage.cpu_us = (uint64_t)MAX((int64_t)usage.cpu_us + cell.shell_cpu_us, 0);
    usage.peak_resident_bytes = cell.shell_peak_bytes ?: usage.peak_resident_bytes;
    usage.leaves_background_work = cell.leaves_background_work;
    return frame_write(KERNEL_CHANNEL_FD, MESSAGE_CELL_DONE, &usage, sizeof usage);
}

int host_module_idle_loop_fd(void)
{
    return idle_loop_fd;
}

void host_module_forget_idle_loop(void)
{
    idle_loop_fd = -1;
}
