/* What we tell a caller when a cell is ended from outside: the cause, and what state was kept. */
#pragma once

#include "sandbox/confine/spec.h"

#define ENDING_ABORTED "ExecutionAborted"
#define ENDING_CRASH "KernelCrash"
#define ENDING_MEMORY "MemoryError"
#define ENDING_TIMEOUT "CellTimeout"
#define ENDING_TEXT_BYTES (2 * KIB)

enum stop_reason {
    STOP_NONE,
    STOP_CALLER_LEFT,
    STOP_INTERRUPT_ASKED,
    STOP_TIME_LIMIT,
    STOP_MEMORY,
    STOP_PROTOCOL,
    STOP_UNRESPONSIVE,
    STOP_NO_ANSWER, /* to an inquiry */
};

struct ending {
    const char *name; /* NULL for no ending */
    char text[ENDING_TEXT_BYTES];
};

struct ending_cause {
    enum stop_reason reason; /* STOP_NONE for a death that was not our doing */
    const struct sandbox_limits *limits;
    double time_limit_seconds;
    const char *memory; /* for STOP_MEMORY: from memory_watch_cause */
};

/* For a limit that the kernel survived. The text is complete. */
void ending_of_interrupt(struct ending *ending, const struct ending_cause *cause);
/* For the next cell, after one whose caller left and which the kernel survived. */
void ending_of_departure(struct ending *ending, uint32_t cell, bool has_error);
/* For a kernel that has gone. One of the next two then says what became of the state. */
void ending_of_exit(struct ending *ending, const struct ending_cause *cause, int wait_status);

/* last_cell is the last that had finished, 0 for none. why_not explains a missing checkpoint. */
void ending_add_restart(struct ending *ending, uint32_t last_cell, const char *why_not);
void ending_add_restore(struct ending *ending, uint32_t restored_cell, uint32_t last_cell,
                        const char *why_not);
PRINTF_LIKE(2) void ending_append(struct ending *ending, const char *format, ...);
