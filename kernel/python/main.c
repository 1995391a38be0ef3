/*
 * hutch-template: loads Python and the packages once, then forks sandboxes for hutchd.
 *
 * hutchd starts it inside the view, with its control socket and a made-up environment. The
 * arguments are the start-up script, or "" for none, and the modules to preload. It never runs a
 * request's code, nor learns a key or an id.
 *
 * Init runs the same program inside a sandbox as a cold kernel, where a fork would be out of date.
 */
#include "kernel/python/interpreter.h"

#include "kernel/python/heap_layout.h"
#include "kernel/python/host_module.h"
#include "kernel/python/hot_pages.h"
#include "kernel/python/kernel.h"
#include "kernel/python/kinds.h"
#include "kernel/python/pickle_module.h"
#include "kernel/python/template_file.h"
#include "kernel/python/template_size.h"

#include "common/packet.h"
#include "common/protocol.h"
#include "sandbox/confine/privilege.h"
#include "sandbox/confine/spawner.h"
#include "sandbox/confine/view_size.h"
#include "sandbox/init/main.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>

#ifdef __SANITIZE_ADDRESS__
/* There is no environment to carry these. Cells must be able to crash and to run out of memory. */
__attribute__((visibility("default"))) const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "detect_leaks=0:handle_segv=0:handle_sigbus=0:handle_sigfpe=0:"
           "allocator_may_return_null=1:quarantine_size_mb=4:malloc_context_size=0:"
           "alloc_dealloc_mismatch=0:new_delete_type_mismatch=0:disable_coredump=0";
}
#endif

/* Before Python starts. */
static int extend_python(struct error *err)
{
    if (PyImport_AppendInittab(HOST_MODULE_NAME, host_module_create) < 0 ||
        PyImport_AppendInittab(PICKLE_MODULE_NAME, pickle_module_create) < 0)
        return error_set(err, ENOMEM, "cannot register the built-in modules");
    if (PySys_AddAuditHook(template_size_audit, NULL) < 0)
        return error_set(err, ENOMEM, "cannot add an audit hook");
    return 0;
}

static int run_cold_kernel(const char *path)
{
    struct error err;
    if (fcntl(KERNEL_CHANNEL_FD, F_SETFD, FD_CLOEXEC) < 0)
        error_format(&err, EINVAL, "this program is started by a sandbox's init");
    else if (extend_python(&err) == 0 && interpreter_start_cold(path, &err) == 0)
        return kernel_main();
    fprintf(stderr, "[hutch] The interpreter cannot start: %s\n", err.message);
    return EXIT_FAILURE;
}

static struct kernel_kinds kinds;

static int run_init(const struct sandbox_spec *spec, struct size_files *size_files, int trust_fd,
                    struct error *err)
{
    return init_main(spec, size_files, trust_fd, &kinds, err);
}

static int serve(char **arguments, struct error *err)
{
    if (!*arguments || fcntl(CONTROL_FD, F_SETFD, FD_CLOEXEC) < 0)
        return error_set(err, EINVAL, "this program is started by hutchd");
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        return error_errno(err, "tie the template to the server");
    /* Before the heap is laid out, since compiling it leaves many holes. */
    AUTO(filter_done) struct filter filter;
    struct size size;
    if (filter_init(&filter, err) < 0 || privilege_seal(err) < 0 || view_size_load(&size, err) < 0)
        return error_result(err);
    pid_t size_helper = template_size_begin(&size, err);
    if (size_helper < 0 || extend_python(err) < 0)
        return error_result(err);
    heap_layout_begin();
    if (interpreter_start(arguments[0], arguments + 1, err) < 0 ||
        kinds_prepare(&kinds, *arguments[0] != '\0', err) < 0 ||
        spawner_check_single_threaded(err) < 0)
        return error_result(err);
    /* The sanitizer has its own heap, and a shadow that spans terabytes. */
    if (!SANITIZED) {
        heap_layout_finish();
        ssize_t file_bytes = template_file_create(err);
        if (file_bytes < 0)
            return error_result(err);
        kinds.template_file_bytes = (size_t)file_bytes;
        hot_pages_learn();
    }
    template_size_end(size_helper);
    return spawner_serve(&filter, &size, run_init, err);
}

int main(int argc, char **argv)
{
    if (argc == 3 && streq(argv[1], COLD_KERNEL_OPTION))
        _exit(run_cold_kernel(argv[2]));
    struct error err;
    int result = serve(argv + 1, &err);
    if (result < 0 && packet_send_error(CONTROL_FD, &err) < 0)
        fprintf(stderr, "hutch-template: %s\n", err.message);
    /* Nothing here is worth the time that finalising Python takes. */
    _exit(result < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}
