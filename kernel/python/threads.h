/*
 * What a fork of the kernel does about its other threads.
 *
 * Python's threads are lost. The threads of native libraries, called workers here, are kept:
 * DuckDB, Polars, OpenMP and most others would wait for ever for those that a fork had lost. The
 * libraries notice nothing, so their fork handlers do not run either.
 */
#pragma once

#include "kernel/python/interpreter.h"

/* In the calling process, or 0 if that is not known. */
size_t threads_count(void);

/* Two that are equal show that no other Python thread has run between them. Needs the GIL. */
struct threads_progress {
    uint64_t count, cpu_ns;
};
struct threads_progress threads_measure_progress(void);

/*
 * Waits briefly until the process can be copied. If it has workers, all other threads then stay
 * stopped until threads_release. Keep the GIL from here until the fork.
 */
int threads_prepare_fork(struct error *err);
/* The kind of fork that was prepared for. */
pid_t threads_fork(void);
/* In the original. */
void threads_release(void);

/* In the copy, before anything there opens or closes a descriptor of the user's. */
int threads_renew_descriptors(struct error *err);
/* In the copy. A list of the names of the workers that are lost, or NULL with an exception set. */
PyObject *threads_restart_workers(void);
