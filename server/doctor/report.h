/* The doctor's findings, and their two printed forms. */
#pragma once

#include "common/error.h"

#define ROW_TEXT_BYTES ERROR_MESSAGE_MAX_BYTES

enum verdict {
    VERDICT_DIFFERS, /* first, so that a check has to earn any other */
    VERDICT_OK,
    VERDICT_WEAK,    /* as expected, but --allow-weak-limits expects less */
    VERDICT_UNTRIED, /* listed apart from the rows, with the note as the reason */
};

struct row {
    enum verdict verdict;
    char expected[ROW_TEXT_BYTES], observed[ROW_TEXT_BYTES], note[ROW_TEXT_BYTES];
};

/* Appends to one of a row's texts, as printable ASCII: what a sandbox says may reach a terminal. */
PRINTF_LIKE(2) void row_write(char text[ROW_TEXT_BYTES], const char *format, ...);
/* OK if the observed text is the expected one. */
void row_compare(struct row *row);

struct report {
    const char *mode;                 /* NULL until it is known */
    char mode_reason[ROW_TEXT_BYTES]; /* why it is not the full one */
    json_t *rows, *untried, *failure;
    json_t *outdated; /* the ids of a running server's sandboxes; may be NULL */
    size_t differences;
    bool is_incomplete;
};

void report_init(struct report *report);
void report_done(struct report *report);
void report_add(struct report *report, const char *name, const struct row *row);
/* The examination could not go on. Takes over remedies, an array of strings. */
void report_fail(struct report *report, const struct error *err, json_t *remedies);
bool report_agrees(const struct report *report);
/* To stdout. Negative if that failed. */
int report_print(const struct report *report, bool as_json);
