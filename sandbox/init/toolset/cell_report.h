/* A cell's events, boiled down to what a model should see. */
#pragma once

#include "sandbox/init/history/execution.h"
#include "sandbox/init/toolset/excerpt.h"
#include "sandbox/init/toolset/toolset_call.h"

struct cell_report {
    struct toolset_call *call; /* which gets its images and files */
    bool is_bash;
    const char *placeholder_text; /* as in struct kernel_kind */
    struct excerpt output, error;
    struct buffer file_notes;
    size_t omitted_images;
    bool has_loss;
};

void cell_report_init(struct cell_report *report, struct toolset_call *call,
                      const struct execution *execution);
void cell_report_done(struct cell_report *report);
/* Takes whole lines. */
void cell_report_add(struct cell_report *report, const struct execution_piece *piece);
/* A line of our own, after the output so far. */
PRINTF_LIKE(2) void cell_report_note(struct cell_report *report, const char *format, ...);
/* Sends it as the result, which frees the call. */
void cell_report_send(struct cell_report *report, enum toolset_outcome outcome);
