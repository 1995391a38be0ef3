#include "kernel/python/interpreter.h"

#include "kernel/python/checkpoint.h"
#include "kernel/python/host_module.h"
#include "kernel/python/hot_pages.h"
#include "kernel/python/kernel.h"
#include "kernel/python/template_file.h"
#include "kernel/python/threads.h"
#include "kernel/python/variables.h"
#include "kernel/python/written_pages.h"

#include "common/frame.h"
#include "common/io.h"
#include "common/json.h"
#include "common/kernel_kind.h"
#include "common/protocol.h"

#include <poll.h>

#define WAIT_ATTEMPTS 3
/* In a run of cells, the next is taken to be on its way for this long. */
#define RUN_OF_CELLS_MS 20
/* From here on, the forks that are still to come repay the time that it takes to make them smaller.
 */
#define LONG_RUN_CELLS 8

struct kernel {
    pid_t pid;
    struct buffer storage;
    PyObject *cell_envs, *cell_tools, *cell_notebook; /* for the next cell; may be NULL */
    struct hot_pages cold_pages;
    struct threads_progress at_checkpoint;
    size_t run_length;
    bool is_hurried, awaits_hold;
};

/* Init has checked that the JSON is an object of strings. */
static int decode_envs(const struct frame *frame, PyObject **out, struct error *err)
{
    AUTO_JSON json_t *json = NULL;
    if (json_parse_object(frame->payload, frame->size, &json, err) < 0)
        return error_result(err);
    AUTO_PYTHON PyObject *envs = PyDict_New();
    if (!envs)
        return interpreter_take_error(err, "decode variables");
    const char *name;
    json_t *value;
    json_object_foreach (json, name, value) {
        AUTO_PYTHON PyObject *text = PyUnicode_FromString(json_string_value(value));
        if (!text || PyDict_SetItemString(envs, name, text) < 0)
            return interpreter_take_error(err, "decode variables");
    }
    Py_XSETREF(*out, take_pointer(&envs));
    return 0;
}

static int keep_text(const struct frame *frame, PyObject **out, struct error *err)
{
    Py_XSETREF(*out, PyUnicode_FromStringAndSize(frame->payload, (Py_ssize_t)frame->size));
    return *out ? 0 : interpreter_take_error(err, "decode a cell's settings");
}

static int configure(const struct frame *frame, struct error *err)
{
    AUTO_PYTHON PyObject *envs = NULL;
    if (decode_envs(frame, &envs, err) < 0)
        return error_result(err);
    return interpreter_call("configure", err, "(O)", envs);
}

static int open_context(const struct frame *frame, struct error *err)
{
    AUTO_JSON json_t *json = NULL;
    if (json_parse_object(frame->payload, frame->size, &json, err) < 0)
        return error_result(err);
    const char *language = json_string_value(json_object_get(json, "language"));
    const char *cwd = json_string_value(json_object_get(json, "cwd"));
    json_int_t last_cell = json_integer_value(json_object_get(json, "lastCell"));
    if (json_is_true(json_object_get(json, "isAdapter")))
        return interpreter_call("open_adapter", err, "(zzLz)", language, cwd, last_cell,
                                json_string_value(json_object_get(json, "spec")));
    return interpreter_call("open_context", err, "(zzL)", language, cwd, last_cell);
}

/* Neither the event loop nor another Python thread has run since the last checkpoint. */
static bool is_unchanged(const struct kernel *kernel)
{
    struct threads_progress now = threads_measure_progress();
    return host_module_idle_loop_fd() >= 0 && now.count == kernel->at_checkpoint.count &&
           now.cpu_ns == kernel->at_checkpoint.cpu_ns;
}

static void prepare_memory(struct kernel *kernel, const struct checkpoint_request *request)
{
    bool is_in_a_run = request->purpose == CHECKPOINT_IN_A_RUN;
    kernel->run_length = is_in_a_run ? kernel->run_length + 1 : 0;
    kernel->is_hurried = is_in_a_run || wait_readable(KERNEL_CHANNEL_FD, 0) == 0;
    bool will_rest = request->purpose == CHECKPOINT_TO_RECOVER && request->spare_bytes == 0 &&
                     !kernel->is_hurried;
    if ((will_rest || kernel->run_length == LONG_RUN_CELLS) && checkpoint_is_possible())
        template_file_share_again(will_rest ? KERNEL_CHANNEL_FD : -1);
    if (request->purpose == CHECKPOINT_TO_BRANCH)
        written_pages_forget();
    written_pages_before_checkpoint(request->spare_bytes, kernel->is_hurried);
}

static int checkpoint(struct kernel *kernel, const struct frame *frame, struct frame_fds *fds,
                      struct error *err)
{
    struct checkpoint_request request;
    if (frame->size != sizeof request)
        return error_set(err, EPROTO, "a malformed request for a checkpoint");
    memcpy(&request, frame->payload, sizeof request);
    kernel->awaits_hold = request.purpose == CHECKPOINT_TO_SAVE;
    /* A kernel that is out of descriptors gets no socket, and init sees its own end close. */
    if (fds->count != 1)
        return 0;
    if (request.purpose == CHECKPOINT_IF_CHANGED && is_unchanged(kernel)) {
        frame_write(fds->fds[0], MESSAGE_ACCEPTED, NULL, 0);
        return 0;
    }

    /* A branch or a save has its own copy, and leaves the standby as old as it was. */
    if (request.purpose != CHECKPOINT_TO_BRANCH && request.purpose != CHECKPOINT_TO_SAVE)
        kernel->at_checkpoint = threads_measure_progress();
    prepare_memory(kernel, &request);
    checkpoint_take(take_fd(&fds->fds[0]));
    if (kernel->pid == getpid()) {
        written_pages_after_checkpoint();
    } else {
        written_pages_forget();
        host_module_forget_idle_loop();
        kernel->pid = getpid();
    }
    return 0;
}

/* Code that forks and lets the child run on must not leave two kernels on one socket. */
static void exit_if_forked(const struct kernel *kernel)
{
    if (getpid() != kernel->pid)
        _exit(EXIT_SUCCESS);
}

static int run_cell(struct kernel *kernel, const struct frame *code, struct error *err)
{
    AUTO_PYTHON PyObject *envs =
        kernel->cell_envs ? take_pointer(&kernel->cell_envs) : PyDict_New();
    AUTO_PYTHON PyObject *tools = take_pointer(&kernel->cell_tools);
    AUTO_PYTHON PyObject *notebook = take_pointer(&kernel->cell_notebook);
    written_pages_stop_copying();
    host_module_begin_cell();
    int result = interpreter_call("run_cell", err, "(s#OOO)", code->payload, (Py_ssize_t)code->size,
                                  envs, tools ?: Py_None, notebook ?: Py_None);
    fflush(stdout);
    fflush(stderr);
    exit_if_forked(kernel);
    if (result < 0)
        return result;
    errno = -host_module_end_cell();
    return errno ? error_errno(err, "report the end of the cell") : 0;
}

static int answer_inquiry(const struct kernel *kernel, const struct frame *frame, struct error *err)
{
    AUTO_FREE char *answer = NULL;
    host_module_forget_idle_loop();
    if (interpreter_ask("inquire", &answer, err, "(s#)", frame->payload, (Py_ssize_t)frame->size) <
        0)
        return error_result(err);
    exit_if_forked(kernel);
    errno = -frame_write(KERNEL_CHANNEL_FD, MESSAGE_INQUIRY, answer, strlen(answer));
    return errno ? error_errno(err, "answer an inquiry") : 0;
}

/* Starting the loop writes to a hundred pages, and after a checkpoint each of them is copied. */
static bool sleep_until_request(const struct kernel *kernel, int idle_loop_fd)
{
    struct pollfd watched[] = { { .fd = KERNEL_CHANNEL_FD, .events = POLLIN },
                                { .fd = idle_loop_fd, .events = POLLIN } };
    int count = 0;
    for (int delay_ms = kernel->is_hurried ? RUN_OF_CELLS_MS : 0; count == 0; delay_ms = 0) {
        if (idle_loop_fd < 0 || PyErr_CheckSignals() < 0) {
            PyErr_Clear();
            return false;
        }
        /* The checkpoint that the next cell then needs would undo the copying. */
        if (written_pages_await_copying() && !is_unchanged(kernel))
            written_pages_stop_copying();
        PyThreadState *state = PyEval_SaveThread();
        count = poll(watched, ARRAY_SIZE(watched), written_pages_await_copying() ? delay_ms : -1);
        if (count == 0)
            written_pages_copy_some();
        PyEval_RestoreThread(state);
    }
    return count > 0 && !watched[1].revents;
}

/* A cell's signal handler may raise at any point of the wait. A fault of its own would repeat. */
static int wait_for_request(const struct kernel *kernel, struct error *err)
{
    if (sleep_until_request(kernel, host_module_idle_loop_fd()))
        return 0;
    host_module_forget_idle_loop();
    for (int attempt = 0; attempt < WAIT_ATTEMPTS; attempt++)
        if (interpreter_call("wait_for_request", err, "(i)", KERNEL_CHANNEL_FD) == 0)
            return 0;
    return error_result(err);
}

static int serve_request(struct kernel *kernel, struct error *err)
{
    hot_pages_fault_in(&kernel->cold_pages, KERNEL_CHANNEL_FD);
    /* A waiting request comes before background tasks, one of which may be about to crash. */
    bool awaits_more =
        kernel->cell_envs || kernel->cell_tools || kernel->cell_notebook || kernel->awaits_hold;
    if (!awaits_more && wait_readable(KERNEL_CHANNEL_FD, 0) < 0 &&
        wait_for_request(kernel, err) < 0)
        return error_result(err);
    exit_if_forked(kernel);

    struct frame frame;
    AUTO_FRAME_FDS struct frame_fds fds = { 0 };
    errno = -frame_read_with_fds(KERNEL_CHANNEL_FD, CELL_REQUEST_MAX_BYTES, &kernel->storage,
                                 &frame, &fds);
    if (errno)
        return error_errno(err, "read a request");
    /* After anything else the guess is out of date. */
    if (frame.type != MESSAGE_CONFIGURE)
        kernel->cold_pages.count = 0;
    switch (frame.type) {
    case MESSAGE_CONFIGURE:
        return configure(&frame, err);
    case MESSAGE_CELL_ENVS:
        return decode_envs(&frame, &kernel->cell_envs, err);
    case MESSAGE_CELL_TOOLS:
        return keep_text(&frame, &kernel->cell_tools, err);
    case MESSAGE_CELL_NOTEBOOK:
        return keep_text(&frame, &kernel->cell_notebook, err);
    case MESSAGE_ACCEPTED: /* see wait_for_init */
        return 0;
    case MESSAGE_INQUIRY:
        return answer_inquiry(kernel, &frame, err);
    case MESSAGE_CELL_CODE:
        return run_cell(kernel, &frame, err);
    case MESSAGE_OPEN_CONTEXT:
        return open_context(&frame, err);
    case MESSAGE_CHECKPOINT:
        return checkpoint(kernel, &frame, &fds, err);
    case MESSAGE_HOLD:
        kernel->awaits_hold = false;
        if (fds.count == 1)
            read_all(fds.fds[0], &(char){ 0 }, 1);
        return 0;
    case MESSAGE_LOAD_VARIABLES:
        host_module_forget_idle_loop();
        variables_serve(&frame, &fds);
        return 0;
    default:
        return error_set(err, EPROTO, "unknown request %u", frame.type);
    }
}

int kernel_main(void)
{
    struct error err;
    if (interpreter_start_kernel(&err) < 0) {
        frame_write(KERNEL_CHANNEL_FD, MESSAGE_FAILED, &err, error_wire_size(&err));
        return EXIT_FAILURE;
    }
    if (frame_write(KERNEL_CHANNEL_FD, MESSAGE_READY, NULL, 0) < 0)
        return EXIT_FAILURE;

    struct kernel kernel = { .pid = getpid(), .cold_pages = hot_pages_all() };
    while (serve_request(&kernel, &err) == 0)
        continue;
    dprintf(STDERR_FILENO, "[hutch] The interpreter cannot go on: %s\n", err.message);
    return EXIT_FAILURE;
}
