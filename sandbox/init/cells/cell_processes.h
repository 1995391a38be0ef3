/*
 * Which processes of a kernel's group an interrupt is for: the interpreter, and those that the
 * running cell started. What earlier cells left running is spared, with all that it starts.
 */
#pragma once

#include "common/base.h"

/* Start times count in clock ticks, so within one tick the pid decides. */
struct process_epoch {
    uint64_t tick, last_pid;
};

struct process_epoch process_epoch_now(void);
/* 0 if the process has gone. */
pid_t process_parent(pid_t pid);

/*
 * With has_shell, the kernel's child is the interpreter too. Returns false, having sent nothing, if
 * it found no process to spare: the caller then signals the group, which no fork can escape.
 */
bool cell_processes_interrupt(pid_t kernel, bool has_shell, struct process_epoch cell_start);
