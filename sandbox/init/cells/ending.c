#include "sandbox/init/cells/ending.h"

#include "common/format.h"
#include "common/io.h"

#include <ctype.h>
#include <stdio.h>

void ending_append(struct ending *ending, const char *format, ...)
{
    size_t used = strlen(ending->text);
    format_arguments(ending->text + used, sizeof ending->text - used, format);
}

static void append_time_limit(struct ending *ending, const struct ending_cause *cause)
{
    bool is_ceiling = cause->time_limit_seconds >= cause->limits->max_cell_seconds;
    ending_append(ending, "the time limit of %g s%s", cause->time_limit_seconds,
                  is_ceiling ? " (--max-cell-seconds)" : "");
}

static void begin_with_memory_cause(struct ending *ending, const struct ending_cause *cause)
{
    ending->name = ENDING_MEMORY;
    ending_append(ending, "%c%s", toupper((unsigned char)*cause->memory), cause->memory + 1);
}

void ending_of_interrupt(struct ending *ending, const struct ending_cause *cause)
{
    *ending = (struct ending){ .name = ENDING_TIMEOUT };
    if (cause->reason == STOP_MEMORY) {
        begin_with_memory_cause(ending, cause);
        ending_append(ending, ", and one of its processes was killed");
    } else {
        ending_append(ending, "The cell was interrupted at ");
        append_time_limit(ending, cause);
    }
    ending_append(ending, ". Variables are kept.");
}

void ending_of_departure(struct ending *ending, uint32_t cell, bool has_error)
{
    *ending = (struct ending){ .name = ENDING_ABORTED };
    ending_append(ending, "Cell %u was interrupted, as its caller had gone%s. Variables are kept.",
                  cell, has_error ? "" : ", but it ended with no error");
}

void ending_of_exit(struct ending *ending, const struct ending_cause *cause, int wait_status)
{
    char how[WAIT_STATUS_TEXT_BYTES];
    *ending = (struct ending){ .name = ENDING_CRASH };
    switch (cause->reason) {
    case STOP_CALLER_LEFT:
        ending_append(ending,
                      "A cell whose caller had given up ignored the interrupt, and was killed");
        break;
    case STOP_INTERRUPT_ASKED:
        ending_append(ending, "The cell ignored the interrupt, and was killed");
        break;
    case STOP_TIME_LIMIT:
        ending->name = ENDING_TIMEOUT;
        ending_append(ending, "The cell ignored the interrupt at ");
        append_time_limit(ending, cause);
        ending_append(ending, ", and was killed");
        break;
    case STOP_MEMORY:
        begin_with_memory_cause(ending, cause);
        break;
    case STOP_PROTOCOL:
        ending_append(ending, "The interpreter was killed for closing its control socket "
                              "(descriptor 3), or writing malformed messages to it");
        break;
    case STOP_UNRESPONSIVE:
        ending_append(ending, "The interpreter never began the cell, as when a background task "
                              "blocks it, and was killed");
        break;
    case STOP_NO_ANSWER:
        ending_append(ending, "The interpreter did not answer a request for completion or help, "
                              "and was killed");
        break;
    case STOP_NONE:
        ending_append(ending, "The interpreter ended with %s",
                      describe_wait_status(wait_status, how));
        break;
    }
    ending_append(ending, ".");
}

void ending_add_restart(struct ending *ending, uint32_t last_cell, const char *why_not)
{
    if (last_cell == 0)
        ending_append(ending, " The interpreter was restarted. No earlier cell had run in it, so "
                              "only this one's work is gone; files are kept.");
    else
        ending_append(ending,
                      " The interpreter was restarted: variables and imports are lost, files are "
                      "kept. There was no checkpoint: %s.",
                      why_not);
}

void ending_add_restore(struct ending *ending, uint32_t restored_cell, uint32_t last_cell,
                        const char *why_not)
{
    ending_append(ending, " Variables were restored to what they were after cell %u",
                  restored_cell);
    if (restored_cell == last_cell)
        ending_append(ending, ", the last one to finish.");
    else
        ending_append(ending,
                      ". The work of later cells, up to cell %u, is lost, as there was no newer "
                      "checkpoint: %s.",
                      last_cell, why_not);
    ending_append(
        ending,
        " Threads, sockets and child processes do not carry over, and files were not rolled back.");
}
