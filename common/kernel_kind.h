/*
 * The kinds of kernel that a sandbox offers, and the contract between init and a kernel.
 *
 * Init knows no language. Whoever starts it supplies a table of kinds, and each context runs one of
 * them, either in a fork of the template or as a program. A program must do all that follows, and
 * protocol.h describes each message. Init trusts none of it, and kills a kernel that strays.
 *
 * At the start. It is a child of init and leads a session of its own, already confined and limited.
 * It has the template's environment, the default signal actions, and the home folder as its working
 * directory. Standard input is /dev/null. Standard output and error are pipes, and what it writes
 * there is the running cell's text. KERNEL_CHANNEL_FD is a blocking socket that carries frames
 * (frame.h), and the programs that it runs must not inherit that. It says READY once. If it cannot
 * start, it prints why on standard error and exits. Requests may be waiting before READY, and it
 * handles them one at a time, in order.
 *
 * Requests that have no answer:
 *   CONFIGURE     Set these variables. It may come at any time between cells.
 *   OPEN_CONTEXT  Enter "cwd", and number the cells from "lastCell" + 1. "language" is the kind's
 *                 name. The table's first kind gets it only if those differ from home and 0.
 *   CELL_ENVS     Set these variables for the next cell alone.
 *
 * A cell. To CELL_CODE it answers CELL_STARTED, any number of CELL_RESULT, at most one CELL_ERROR,
 * and, once its text is flushed, CELL_DONE. Between cells it sends nothing. After CELL_STARTED, a
 * SIGINT must end the cell within two seconds, or init kills the process group. A SIGINT that comes
 * late, between cells, must do no harm. The kernel exits when the socket closes.
 *
 * The other requests come only to a kind that says that it can meet them:
 *   has_tools        CELL_TOOLS, before a cell's code.
 *   takes_inquiries  INQUIRY, between cells. A SIGINT must end one as it does a cell.
 *   has_notebook_cells
 *                    CELL_NOTEBOOK, before the code of a cell from a Jupyter client. That cell's
 *                    results then leave out E2B's own formats, and the NOTEBOOK_DETAILS in their
 *                    "extra" may have "metadata" and "transient". Their "type" may also be
 *                    "update_display_data", "clear_output" (with the detail "wait") or
 *                    "execute_reply" (with "payload" and "user_expressions"). Text may overtake an
 *                    earlier result, unless the kernel sends SYNC and waits for ACCEPTED.
 *   notices_signals_late
 *                    CANCEL, with each SIGINT for a cell. The kernel can then wait until it has
 *                    seen that signal, which it might otherwise take to be for the next cell.
 *   has_checkpoints  CHECKPOINT and HOLD, and to a copy CHECKPOINT and RESUME. This gives recovery
 *                    and forks of a context.
 *   saves_variables  CHECKPOINT and HOLD, then to the copy SAVE_VARIABLES; LOAD_VARIABLES to a new
 *                    kernel. Without it a snapshot says that the variables were not carried.
 */
#pragma once

#include "common/base.h"

#define KERNEL_CHANNEL_FD 3
#define NOTEBOOK_DETAILS "hutch/notebook"

struct kernel_kind {
    const char *name;          /* the API's "language", and the id of its default context */
    const char *alias;         /* another name that a request may use, or NULL */
    bool is_listed_from_start; /* its default context is, though it has no process until used */

    /* A kind has either way to start, or both and template_is_stale. */
    int (*run_in_fork)(void);   /* returns the exit status */
    const char *const *program; /* a path and its arguments, ending with NULL */
    /* Called in init before each start, so it must be quick. If true, the program is run. */
    bool (*template_is_stale)(void);

    bool has_checkpoints, saves_variables, has_tools, takes_inquiries, has_notebook_cells;
    bool notices_signals_late;
    bool has_shell; /* cells run in a lasting child of the kernel, which interrupts must reach */
    /* Its child is a Jupyter kernel, whose death it shares. An interrupt goes to the adapter alone.
     * OPEN_CONTEXT has "isAdapter", and as "spec" the kernel's folder, if it is still installed. */
    bool is_adapter;

    /* A result's text that starts with this only names the value's type. May be NULL. */
    const char *placeholder_text;
    /* What it prints before it aborts at its own limit on memory. May be NULL. */
    const char *out_of_memory_text;
};

static inline bool kernel_kind_forks(const struct kernel_kind *kind)
{
    return kind->run_in_fork && !(kind->program && kind->template_is_stale());
}

/* How to get a language that is not installed. */
struct language_advice {
    const char *language; /* NULL in the last, which is for any other */
    const char *text;
};

/* The first is the default, and a sandbox is ready once a kernel of that kind is. */
struct kernel_kinds {
    const struct kernel_kind *items;
    size_t count;
    const struct kernel_kind *adapter; /* copied and named for each installed Jupyter kernel */
    const struct language_advice *advice;
    size_t template_file_bytes; /* of shared memory that the template and its forks map */
};
