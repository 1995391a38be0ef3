#include "table.h"

#include "owners.h"
#include "print.h"

#define GIB_HOUR_BYTE_SECONDS (1024.0 * MIB * 3600)

static void write_pairs(FILE *out, json_t *pairs)
{
    const char *name, *gap = "";
    json_t *value;
    json_object_foreach (pairs, name, value) {
        fputs(gap, out);
        escape_text(out, name);
        putc('=', out);
        escape_text(out, json_string_value(value) ?: "");
        gap = " ";
    }
}

static const char *format_number(double number, enum cell_kind kind, char text[SPAN_TEXT_BYTES])
{
    /* So that it fits the text, and an integer. */
    double bounded = MIN(MAX(number, 0), 1e18);
    if (kind == CELL_BYTES || kind == CELL_MEGABYTES)
        return format_size((uint64_t)MIN(bounded * (kind == CELL_BYTES ? 1 : MIB), 1e18), text);
    if (kind == CELL_SECONDS && bounded >= 60)
        return format_seconds((long)bounded, text);
    if (kind == CELL_SECONDS)
        snprintf(text, SPAN_TEXT_BYTES, "%.1fs", bounded);
    else if (kind == CELL_BYTE_SECONDS)
        snprintf(text, SPAN_TEXT_BYTES, "%.3f GiB-h", number / GIB_HOUR_BYTE_SECONDS);
    else
        snprintf(text, SPAN_TEXT_BYTES, "%.0f", bounded);
    return text;
}

/* Returns its width, but 0 for pairs, which come last. */
static size_t write_cell(FILE *out, const struct column *column, const json_t *row)
{
    json_t *value = json_get(column->within ? json_get(row, column->within) : row, column->field);
    const char *text = json_string_value(value) ?: "-";
    char made[SPAN_TEXT_BYTES];
    if (column->kind == CELL_PAIRS) {
        write_pairs(out, value);
        return 0;
    }
    if (column->kind == CELL_AGE)
        text = format_span(text, -1, made);
    else if (column->kind == CELL_TIME_LEFT)
        text = streq(api_text(row, "state"), "running") ? format_span(text, 1, made) : "-";
    else if (json_is_number(value))
        text = format_number(json_number_value(value), column->kind, made);
    return escape_text(out, text);
}

static int measure(const struct column *column, const json_t *rows, size_t *out, hutch_error *err)
{
    FILE *nowhere = fopencookie(NULL, "w", (cookie_io_functions_t){ 0 });
    if (!nowhere)
        return fail_no_memory(err);
    *out = strlen(column->heading);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        size_t width = write_cell(nowhere, column, json_array_get(rows, i));
        *out = MAX(*out, width);
    }
    fclose(nowhere);
    return 0;
}

/* With no row it prints the headings. */
static void print_line(const struct column *const *columns, const size_t *widths, const json_t *row)
{
    for (size_t i = 0; columns[i]; i++) {
        size_t used =
            row ? write_cell(stdout, columns[i], row) : escape_text(stdout, columns[i]->heading);
        if (columns[i + 1])
            printf("%*s", (int)(widths[i] - MIN(used, widths[i])) + 2, "");
    }
    putchar('\n');
}

int table_print(const struct table *table, const json_t *rows, const struct invocation *invocation,
                hutch_error *err)
{
    if (option_value(invocation, OPTION_JSON)) {
        for (size_t i = 0; i < json_array_size(rows); i++)
            print_json(json_incref(json_array_get(rows, i)));
        return 0;
    }
    bool is_quiet = option_value(invocation, OPTION_QUIET);
    const struct column *columns[TABLE_COLUMNS_MAX + 1] = { 0 };
    size_t widths[TABLE_COLUMNS_MAX] = { 0 }, count = 0;
    for (size_t i = 0; i < (is_quiet ? 1 : TABLE_COLUMNS_MAX) && table->columns[i].heading; i++) {
        if (table->columns[i].kind == CELL_OWNER && !owners_are_asked_for(invocation))
            continue;
        int result = measure(&table->columns[i], rows, &widths[count], err);
        if (result < 0)
            return result;
        columns[count++] = &table->columns[i];
    }
    if (!is_quiet && json_array_size(rows) == 0)
        print_note("there are no %s", table->plural);
    else if (!is_quiet)
        print_line(columns, widths, NULL);
    for (size_t i = 0; i < json_array_size(rows); i++)
        print_line(columns, widths, json_array_get(rows, i));
    return 0;
}
