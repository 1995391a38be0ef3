#include "kernel/host_module.h"

#include "common/frame.h"
#include "common/protocol.h"
#include "sandbox/spawner.h"

/* Init ends a kernel whose frames are out of order, so the order is kept here. */
static struct {
    pid_t pid; /* of the kernel while a cell runs, else 0 */
    bool started, failed;
} cell;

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

PyObject *host_module_create(void)
{
    static PyMethodDef methods[] = {
        { "send_started", send_started, METH_O, NULL },
        { "send_result", send_result, METH_O, NULL },
        { "send_error", send_error, METH_O, NULL },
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

void host_module_begin_cell(void)
{
    cell.pid = getpid();
    cell.started = cell.failed = false;
}

int host_module_end_cell(void)
{
    cell.pid = 0;
    return frame_write(KERNEL_CHANNEL_FD, MESSAGE_CELL_DONE, NULL, 0);
}
