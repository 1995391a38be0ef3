#include "kernel/python/threads.h"

#include "kernel/python/event_descriptors.h"
#include "kernel/python/thread_stops.h"

#include "common/buffer.h"
#include "common/clock.h"
#include "sandbox/files/proc.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define POLL_US 500
/* Long enough for a call that will use workers to have started them. */
#define WAIT_WITHOUT_WORKERS_MS 50
#define WAIT_MAX_MS 1000
/* A call that will be restarted is stopped at its instruction, and any other just behind it. */
#define SYSCALL_INSTRUCTION_MAX_BYTES 4
#define SCHED_YIELD_MAX_BYTES 24
/* As pthread_getcpuclockid makes it. That would read the memory of a thread that may have ended. */
#define THREAD_CLOCK(id) ((clockid_t)(~(unsigned)(id) << 3 | 6))

struct thread {
    pid_t id;
    bool is_python;
    uintptr_t asleep_at; /* behind the system call that it sleeps in; 0 if it runs */
    bool waits_for_outside;
    int reads_fd; /* or -1 */
};

struct census {
    struct buffer threads; /* those that are not stopped */
    bool has_workers, has_python_threads, python_thread_runs;
};

/* A worker that waits for anything else, such as a socket or a child, would find that gone. */
static const long waits_within_the_process[] = {
    SYS_futex,           SYS_futex_waitv, SYS_nanosleep,    SYS_clock_nanosleep,
    SYS_restart_syscall, SYS_epoll_pwait, SYS_epoll_pwait2,
#ifdef SYS_epoll_wait
    SYS_epoll_wait,
#endif
};

static struct buffer stopped; /* of struct thread */
static struct event_descriptors event_descriptors;

static struct thread *first_of(const struct buffer *threads)
{
    return (struct thread *)buffer_data(threads);
}

static const struct thread *end_of(const struct buffer *threads)
{
    return first_of(threads) + buffer_size(threads) / sizeof(struct thread);
}

/* A thread needs the GIL to leave this list. */
static PyThreadState *first_python_state(void)
{
    return PyInterpreterState_ThreadHead(PyInterpreterState_Get());
}

static PyThreadState *find_python_state(unsigned long id)
{
    PyThreadState *state = first_python_state();
    while (state && state->native_thread_id != id)
        state = PyThreadState_Next(state);
    return state;
}

static bool is_python_thread(pid_t id)
{
    return find_python_state((unsigned long)id);
}

/* Until it first runs, its state has no id or its creator's, and it would pass for a worker. */
static bool is_python_thread_starting(void)
{
    for (PyThreadState *state = first_python_state(); state; state = PyThreadState_Next(state))
        if (state->native_thread_id == 0 || find_python_state(state->native_thread_id) != state)
            return true;
    return false;
}

struct threads_progress threads_measure_progress(void)
{
    struct threads_progress progress = { 0 };
    for (PyThreadState *state = first_python_state(); state; state = PyThreadState_Next(state)) {
        if (state == PyThreadState_Get())
            continue;
        /* A thread that is still starting has no clock, so it counts as always running. */
        struct timespec time;
        if (state->native_thread_id == 0 ||
            clock_gettime(THREAD_CLOCK(state->native_thread_id), &time) < 0)
            clock_gettime(CLOCK_MONOTONIC, &time);
        progress.count++;
        progress.cpu_ns += (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
    }
    return progress;
}

static bool read_about(int tasks_fd, pid_t id, const char *file, char *text, size_t capacity)
{
    char path[32];
    snprintf(path, sizeof path, "%d/%s", id, file);
    return read_text_at(tasks_fd, path, text, capacity, &(struct error){ 0 }) == 0;
}

static struct thread observe(int tasks_fd, pid_t id)
{
    struct thread thread = { .id = id, .is_python = is_python_thread(id), .reads_fd = -1 };
    char call[256], status[128]; /* the first is "NUMBER ARGUMENTS... STACK INSTRUCTION" */
    if (!read_about(tasks_fd, id, "syscall", call, sizeof call) || !strchr(call, ' ') ||
        !read_about(tasks_fd, id, "stat", status, sizeof status) || !strrchr(status, ')') ||
        !skip_prefix(strrchr(status, ')'), ") S"))
        return thread;
    thread.asleep_at = strtoull(strrchr(call, ' '), NULL, 16);
    char *arguments;
    long number = strtol(call, &arguments, 10);
    if (number == SYS_read)
        thread.reads_fd = (int)strtol(arguments, NULL, 16);
    thread.waits_for_outside = true;
    for (size_t i = 0; i < ARRAY_SIZE(waits_within_the_process); i++)
        thread.waits_for_outside &= number != waits_within_the_process[i];
    return thread;
}

static int take_census(struct census *census, struct error *err)
{
    census->has_python_threads = census->python_thread_runs = is_python_thread_starting();
    AUTO_CLOSEDIR DIR *tasks = open_directory_at(AT_FDCWD, "/proc/self/task");
    for (pid_t id; proc_next_id(tasks, &id);) {
        if (id == gettid() || thread_stop_find(id))
            continue;
        struct thread thread = observe(dirfd(tasks), id);
        census->has_workers |= !thread.is_python;
        census->has_python_threads |= thread.is_python;
        census->python_thread_runs |= thread.is_python && !thread.asleep_at;
        if (buffer_append(&census->threads, &thread, sizeof thread) < 0)
            return error_set(err, ENOMEM, "no memory to list the interpreter's threads");
    }
    return errno ? error_errno(err, "list the interpreter's threads") : 0;
}

static bool is_still_asleep(const struct thread *thread, uintptr_t instruction)
{
    return thread->asleep_at - instruction <= SYSCALL_INSTRUCTION_MAX_BYTES;
}

/* There it may hold the lock of malloc or stdio, which the copy needs before its workers restart.
 */
static bool is_busy_in_libc(uintptr_t instruction, void *yield)
{
    struct dl_find_object libc;
    if (_dl_find_object(yield, &libc) < 0)
        return true;
    return instruction >= (uintptr_t)libc.dlfo_map_start &&
           instruction < (uintptr_t)libc.dlfo_map_end &&
           instruction - (uintptr_t)yield > SCHED_YIELD_MAX_BYTES; /* idle workers spin in that */
}

/* Python's threads go first, so that none is caught waiting for a worker that we have stopped. */
static int stop_what_can_be(const struct census *census, struct error *err)
{
    static void *yield;
    if (!yield)
        yield = dlsym(RTLD_NEXT, "sched_yield");
    if (!buffer_reserve(&stopped, buffer_size(&census->threads)))
        return error_set(err, ENOMEM, "no memory to stop the interpreter's threads");
    const struct thread *first = first_of(&census->threads), *end = end_of(&census->threads);
    for (const struct thread *thread = first; thread < end; thread++)
        if ((thread->is_python ? thread->asleep_at != 0 : !census->has_python_threads) &&
            thread_stop_request(thread->id, err) < 0)
            return error_result(err);
    if (thread_stops_await(err) < 0)
        return error_result(err);

    for (const struct thread *seen = first; seen < end; seen++) {
        const struct stopped_thread *stop = thread_stop_find(seen->id);
        if (!stop)
            continue;
        struct thread thread = *seen;
        thread.is_python = is_python_thread(thread.id);
        bool is_asleep = is_still_asleep(&thread, stop->instruction);
        thread.waits_for_outside &= is_asleep;
        if (is_asleep || (!thread.is_python && !is_busy_in_libc(stop->instruction, yield)))
            buffer_append(&stopped, &thread, sizeof thread);
        else
            thread_stop_release(thread.id);
    }
    return 0;
}

/* That folder has two links, and one for each thread. */
size_t threads_count(void)
{
    struct stat tasks;
    return stat("/proc/self/task", &tasks) == 0 ? tasks.st_nlink - MIN(tasks.st_nlink, 2U) : 0;
}

static bool are_all_stopped(void)
{
    return threads_count() == 1 + buffer_size(&stopped) / sizeof(struct thread);
}

/* A thread that runs is in native code, and would leave the library half-way through a call. */
static int settle(struct error *err)
{
    int64_t start_ms = monotonic_ms();
    for (int quiet_rounds = 0; !are_all_stopped();) {
        int64_t waited_ms = monotonic_ms() - start_ms;
        size_t stopped_before = buffer_size(&stopped);
        struct census census = { 0 };
        int result = take_census(&census, err);
        bool must_stop = census.has_workers || stopped_before > 0;
        if (result == 0 && must_stop)
            result = stop_what_can_be(&census, err);
        buffer_done(&census.threads);
        if (result < 0)
            return result;
        /* Twice: a thread seen asleep may have been waiting for one that has since finished. */
        quiet_rounds = census.python_thread_runs ? 0 : quiet_rounds + 1;
        if (!must_stop && (quiet_rounds == 2 || waited_ms >= WAIT_WITHOUT_WORKERS_MS))
            return 0;
        if (buffer_size(&stopped) > stopped_before || (!must_stop && quiet_rounds > 0))
            continue;
        if (waited_ms >= WAIT_MAX_MS)
            return error_set(err, EBUSY, "another thread was busy in native code");
        usleep(POLL_US);
    }
    return 0;
}

int threads_prepare_fork(struct error *err)
{
    int result = settle(err);
    if (result == 0 && buffer_size(&stopped) > 0)
        result = event_descriptors_note(&event_descriptors, err);
    if (result < 0)
        threads_release();
    for (struct thread *thread = first_of(&stopped); thread < end_of(&stopped); thread++)
        if (!thread->is_python && event_descriptors_include(&event_descriptors, thread->reads_fd))
            thread->waits_for_outside = false;
    return result;
}

pid_t threads_fork(void)
{
    return buffer_size(&stopped) > 0 ? _Fork() : fork();
}

void threads_release(void)
{
    thread_stops_release_all();
    buffer_done(&stopped);
    event_descriptors_done(&event_descriptors);
}

int threads_renew_descriptors(struct error *err)
{
    return event_descriptors_renew(&event_descriptors, err);
}

PyObject *threads_restart_workers(void)
{
    AUTO_PYTHON PyObject *lost = PyList_New(0);
    for (const struct thread *thread = first_of(&stopped); thread < end_of(&stopped); thread++) {
        if (thread->is_python ||
            (!thread->waits_for_outside && thread_stop_restart(thread->id) == 0))
            continue;
        AUTO_PYTHON PyObject *name = PyUnicode_DecodeFSDefault(thread_stop_find(thread->id)->name);
        if (!lost || !name || PyList_Append(lost, name) < 0)
            Py_CLEAR(lost);
    }
    threads_release();
    return take_pointer(&lost);
}
