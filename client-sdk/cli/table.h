/* Prints a list of JSON objects as the options ask: as a table, as names, or as they are. */
#pragma once

#include "cli.h"
#include "common/json.h"

#define TABLE_COLUMNS_MAX 12

enum cell_kind {
    CELL_TEXT,  /* or a whole number */
    CELL_OWNER, /* text, in a column that is shown only with --all or --owner */
    CELL_AGE,
    CELL_TIME_LEFT, /* of a sandbox that is running */
    CELL_SECONDS,
    CELL_BYTES,
    CELL_MEGABYTES,
    CELL_BYTE_SECONDS,
    CELL_PAIRS,
};

struct column {
    const char *heading, *field;
    enum cell_kind kind;
    const char *within; /* the member that has the field, or NULL for the row itself */
};

struct table {
    const char *plural;                       /* for the note that there are none */
    struct column columns[TABLE_COLUMNS_MAX]; /* --quiet prints the first */
};

int table_print(const struct table *table, const json_t *rows, const struct invocation *invocation,
                hutch_error *err);
