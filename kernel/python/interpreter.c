#include "kernel/python/interpreter.h"

#include "sandbox/files/layout.h"
#include "sandbox/files/own_program.h"

#define PACKAGE "hutch_kernel"
/* From this path in it, Python finds its virtual environment, and sets sys.executable. */
#define PROGRAM "/bin/python"
#define AUTHORITIES "/etc/ssl/certs/ca-certificates.crt"

static PyObject *package;

int interpreter_take_error(struct error *err, const char *step)
{
    AUTO_PYTHON PyObject *type = NULL;
    AUTO_PYTHON PyObject *value = NULL;
    AUTO_PYTHON PyObject *traceback = NULL;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    AUTO_PYTHON PyObject *description = value ? PyObject_Str(value) : NULL;
    const char *text = description ? PyUnicode_AsUTF8(description) : NULL;
    PyErr_Clear();
    return error_set(err, EIO, "%s: %s: %s", step, value ? Py_TYPE(value)->tp_name : "error",
                     text ? text : "no description");
}

static int initialise(bool is_foreign, struct error *err)
{
    PyConfig config;
    PyConfig_InitPythonConfig(&config);
    config.parse_argv = 0;
    PyStatus status = PyConfig_SetBytesString(&config, &config.program_name,
                                              is_foreign ? SANDBOX_FOREIGN_VENV_DIR PROGRAM
                                                         : SANDBOX_VENV_DIR PROGRAM);
    if (is_foreign && !PyStatus_Exception(status))
        status = PyConfig_SetBytesString(&config, &config.home, SANDBOX_OWN_SYSTEM_DIR "/usr");
    if (!PyStatus_Exception(status))
        status = Py_InitializeFromConfig(&config);
    PyConfig_Clear(&config);
    if (PyStatus_Exception(status))
        return error_set(err, EIO, "start Python: %s",
                         status.err_msg ? status.err_msg : "it exited");
    return 0;
}

/* The package's folder is on sys.path only for this import, so cells do not see it there. */
static int import_package(struct error *err)
{
    PyObject *path = PySys_GetObject("path");
    AUTO_PYTHON PyObject *folder = PyUnicode_FromString(SANDBOX_KERNEL_DIR);
    if (!path || !folder || PyList_Append(path, folder) < 0 ||
        !(package = PyImport_ImportModule(PACKAGE)))
        return interpreter_take_error(err, "import " PACKAGE);
    AUTO_PYTHON PyObject *removed = PyObject_CallMethod(path, "remove", "O", folder);
    return removed ? 0 : interpreter_take_error(err, "restore sys.path");
}

/* The kernel is made of the template's packages, whatever the sandbox has installed over them. */
static int use_read_only_folders(const char *path, struct error *err)
{
    AUTO_FREE char *copy = strdup(path);
    AUTO_PYTHON PyObject *folders = PyList_New(0);
    if (!copy || !folders)
        return error_set(err, ENOMEM, "no memory for sys.path");
    for (char *rest = copy, *folder; (folder = strsep(&rest, ":"));) {
        if (!*folder || skip_prefix(folder, SANDBOX_VENV_DIR "/") ||
            skip_prefix(folder, SANDBOX_FOREIGN_VENV_DIR "/"))
            continue;
        AUTO_PYTHON PyObject *name = PyUnicode_FromString(folder);
        if (!name || PyList_Append(folders, name) < 0)
            return interpreter_take_error(err, "set sys.path");
    }
    return PySys_SetObject("path", folders) < 0 ? interpreter_take_error(err, "set sys.path") : 0;
}

/* The template's path, with each folder where a foreign system has it. NULL if out of memory. */
static char *move_path(const char *path)
{
    AUTO_FREE char *copy = strdup(path);
    AUTO_FREE char *moved = NULL;
    size_t size;
    FILE *out = copy ? open_memstream(&moved, &size) : NULL;
    if (!out)
        return NULL;
    for (char *rest = copy, *folder; (folder = strsep(&rest, ":"));) {
        const char *in_venv = skip_prefix(folder, SANDBOX_VENV_DIR);
        const char *prefix = in_venv                        ? SANDBOX_FOREIGN_VENV_DIR
                             : skip_prefix(folder, "/usr/") ? SANDBOX_OWN_SYSTEM_DIR
                                                            : "";
        fprintf(out, "%s%s%s", prefix, in_venv ?: folder, rest ? ":" : "");
    }
    return fclose(out) == 0 ? take_pointer(&moved) : NULL;
}

int interpreter_start_cold(const char *template_path, struct error *err)
{
    bool is_foreign = system_is_foreign();
    AUTO_FREE char *path = is_foreign ? move_path(template_path) : strdup(template_path);
    /* Our OpenSSL looks for authorities where only Debian's keeps them. */
    if (!path || (is_foreign && access("/usr/lib/ssl/certs", F_OK) < 0 &&
                  setenv("SSL_CERT_FILE", AUTHORITIES, 0) < 0))
        return error_set(err, ENOMEM, "no memory for the interpreter's settings");
    if (initialise(is_foreign, err) < 0 || use_read_only_folders(path, err) < 0 ||
        import_package(err) < 0)
        return error_result(err);
    return interpreter_call("prepare_cold", err, "(s)", path);
}

int interpreter_start(const char *script, char **preload, struct error *err)
{
    if (initialise(false, err) < 0 || import_package(err) < 0)
        return error_result(err);

    AUTO_PYTHON PyObject *modules = PyList_New(0);
    for (; modules && *preload; preload++) {
        AUTO_PYTHON PyObject *name = PyUnicode_FromString(*preload);
        if (!name || PyList_Append(modules, name) < 0)
            return interpreter_take_error(err, "list the modules to preload");
    }
    AUTO_FREE char *fault = NULL;
    int result = interpreter_ask("prepare", &fault, err, "(Os)", modules, script);
    fflush(NULL); /* or every kernel would inherit what C code printed, and print it again */
    if (result < 0)
        return result;
    return *fault ? error_set(err, EIO, "%s", fault) : 0;
}

int interpreter_start_kernel(struct error *err)
{
    /*
     * Python has stood still since the template forked, with one thread and the GIL held. So
     * it is as if the fork happened between these two calls.
     */
    PyOS_BeforeFork();
    PyOS_AfterFork_Child();
    /* By line, as Python's own stream is, so that printf and print come out in order. */
    setvbuf(stdout, NULL, _IOLBF, BUFSIZ);
    return interpreter_call("start", err, "()");
}

static PyObject *call(const char *function, const char *format, va_list values)
{
    /* A cell's signal handler may be due, and may raise. There is no cell for that to end. */
    if (PyErr_CheckSignals() < 0)
        PyErr_Clear();
    AUTO_PYTHON PyObject *arguments = Py_VaBuildValue(format, values);
    AUTO_PYTHON PyObject *callable = arguments ? PyObject_GetAttrString(package, function) : NULL;
    return callable ? PyObject_CallObject(callable, arguments) : NULL;
}

int interpreter_call(const char *function, struct error *err, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    AUTO_PYTHON PyObject *result = call(function, format, values);
    va_end(values);
    return result ? 0 : interpreter_take_error(err, function);
}

int interpreter_ask(const char *function, char **out, struct error *err, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    AUTO_PYTHON PyObject *result = call(function, format, values);
    va_end(values);
    AUTO_PYTHON PyObject *bytes =
        result ? PyUnicode_AsEncodedString(result, "utf-8", "replace") : NULL;
    if (!bytes)
        return interpreter_take_error(err, function);
    *out = strdup(PyBytes_AS_STRING(bytes));
    return *out ? 0 : error_errno(err, "%s", function);
}
