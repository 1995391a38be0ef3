/* What we tell a caller when a cell is ended from outside: the cause, and what state was kept. */
#pragma once

#include "sandbox/spec.h"

#define ENDING_CRASH "KernelCrash"
#define ENDING_MEMORY "MemoryError"
#define ENDING_TIMEOUT "CellTimeout"

enum stop_reason {
    STOP_NONE,
    STOP_CALLER_LEFT,
    STOP_TIME_LIMIT,
    STOP_MEMORY,
    STOP_PROTOCOL,
};

struct ending {
    const char *name;
    char cause[256];
    char text[512]; /* the cause, and what became of the variables */
    bool lost_state;
};

/* For a limit that the kernel survived. */
void ending_of_interrupt(struct ending *ending, enum stop_reason reason,
                         const struct sandbox_limits *limits);
/* For a kernel that has gone; STOP_NONE if it was not our doing. */
void ending_of_exit(struct ending *ending, enum stop_reason reason, int wait_status,
                    const struct sandbox_limits *limits);
