#include "sandbox/init/ending.h"

#include "common/error.h"
#include "common/io.h"

#include <stdarg.h>
#include <stdio.h>

PRINTF_LIKE(3)
static void describe(struct ending *ending, const char *name, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(ending->cause, sizeof ending->cause, format, arguments);
    va_end(arguments);
    ending->name = name;
    snprintf(ending->text, sizeof ending->text, "%s. %s", ending->cause,
             ending->lost_state
                 ? "The interpreter was restarted: variables and imports are lost, files are kept."
                 : "Variables are kept.");
}

void ending_of_interrupt(struct ending *ending, enum stop_reason reason,
                         const struct sandbox_limits *limits)
{
    ending->lost_state = false;
    if (reason == STOP_MEMORY)
        describe(ending, ENDING_MEMORY,
                 "The sandbox went over its memory limit of %u MB (--memory-mb), and one of its "
                 "processes was killed",
                 limits->memory_mb);
    else
        describe(ending, ENDING_TIMEOUT,
                 "The cell was interrupted at the time limit of %u s (--max-cell-seconds)",
                 limits->max_cell_seconds);
}

void ending_of_exit(struct ending *ending, enum stop_reason reason, int wait_status,
                    const struct sandbox_limits *limits)
{
    char how[WAIT_STATUS_TEXT_BYTES];
    ending->lost_state = true;
    switch (reason) {
    case STOP_CALLER_LEFT:
        describe(ending, ENDING_TIMEOUT,
                 "A cell whose caller had given up ignored the interrupt, and was killed");
        break;
    case STOP_TIME_LIMIT:
        describe(ending, ENDING_TIMEOUT,
                 "The cell ignored the interrupt at the time limit of %u s (--max-cell-seconds), "
                 "and was killed",
                 limits->max_cell_seconds);
        break;
    case STOP_MEMORY:
        describe(ending, ENDING_MEMORY,
                 "The sandbox went over its memory limit of %u MB (--memory-mb)",
                 limits->memory_mb);
        break;
    case STOP_PROTOCOL:
        describe(ending, ENDING_CRASH,
                 "The interpreter was killed for closing its control socket (descriptor 3), or "
                 "writing malformed messages to it");
        break;
    case STOP_NONE:
        describe(ending, ENDING_CRASH, "The interpreter ended with %s",
                 describe_wait_status(wait_status, how));
        break;
    }
}
