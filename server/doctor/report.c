#include "server/doctor/report.h"

#include "common/format.h"
#include "common/json.h"

#include <stdio.h>

/* A longer text runs on into the next column rather than widening every row. */
#define COLUMN_MAX_WIDTH 48

static const char *const verdict_names[] = {
    [VERDICT_DIFFERS] = "differs", [VERDICT_OK] = "ok", [VERDICT_WEAK] = "weak"
};
static const char *const columns[] = { "verdict", "check", "expected", "observed" };

void row_write(char text[ROW_TEXT_BYTES], const char *format, ...)
{
    size_t used = strlen(text);
    format_arguments(text + used, ROW_TEXT_BYTES - used, format);
    for (char *c = text + used; *c; c++)
        if (*c < ' ' || *c > '~')
            *c = '?';
}

void row_compare(struct row *row)
{
    row->verdict = streq(row->expected, row->observed) ? VERDICT_OK : VERDICT_DIFFERS;
}

void report_init(struct report *report)
{
    *report = (struct report){ .rows = json_array(), .untried = json_array() };
}

void report_done(struct report *report)
{
    json_decref(report->rows);
    json_decref(report->untried);
    json_decref(report->failure);
    json_decref(report->outdated);
    *report = (struct report){ 0 };
}

void report_add(struct report *report, const char *name, const struct row *row)
{
    int result;
    if (row->verdict == VERDICT_UNTRIED)
        result = json_array_append_new(report->untried,
                                       json_pack("{ss ss}", "check", name, "reason", row->note));
    else
        result = json_array_append_new(report->rows,
                                       json_pack("{ss ss ss ss ss*}", "check", name, "verdict",
                                                 verdict_names[row->verdict], "expected",
                                                 row->expected, "observed", row->observed, "note",
                                                 *row->note ? row->note : NULL));
    report->differences += row->verdict == VERDICT_DIFFERS;
    report->is_incomplete |= result < 0;
}

void report_fail(struct report *report, const struct error *err, json_t *remedies)
{
    report->is_incomplete = true;
    report->failure =
        json_pack("{so so}", "cause", json_from_text(err->message), "remedies", remedies);
}

bool report_agrees(const struct report *report)
{
    return !report->is_incomplete && report->differences == 0;
}

static const char *member(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

/* The heading, for a NULL row. */
static void print_line(const json_t *row, const int widths[ARRAY_SIZE(columns)])
{
    for (size_t i = 0; i + 1 < ARRAY_SIZE(columns); i++)
        printf("%-*s  ", widths[i], row ? member(row, columns[i]) : columns[i]);
    const char *last = columns[ARRAY_SIZE(columns) - 1];
    puts(row ? member(row, last) : last);
    if (member(row, "note"))
        printf("%*s    (%s)\n", widths[0], "", member(row, "note"));
}

static void print_rows(const json_t *rows)
{
    size_t index;
    const json_t *row;
    int widths[ARRAY_SIZE(columns)];
    for (size_t i = 0; i < ARRAY_SIZE(columns); i++) {
        size_t width = strlen(columns[i]);
        json_array_foreach (rows, index, row)
            width = MAX(width, strlen(member(row, columns[i])));
        widths[i] = (int)MIN(width, COLUMN_MAX_WIDTH);
    }
    print_line(NULL, widths);
    json_array_foreach (rows, index, row)
        print_line(row, widths);
    putchar('\n');
}

static void print_table(const struct report *report)
{
    size_t index, count = json_array_size(report->rows);
    const json_t *item;
    if (report->mode)
        printf("Mode: %s%s%s.\n\n", report->mode,
               *report->mode_reason ? ", with no disks and no root: " : "", report->mode_reason);
    if (count > 0)
        print_rows(report->rows);
    json_array_foreach (report->untried, index, item)
        printf("Not tried: %s: %s.\n", member(item, "check"), member(item, "reason"));
    if (json_array_size(report->outdated) > 0)
        puts("These sandboxes still have the code or the settings of a server that was replaced:");
    json_array_foreach (report->outdated, index, item)
        printf("  %s\n", json_string_value(item));

    if (report->failure) {
        char cause[ROW_TEXT_BYTES] = "";
        row_write(cause, "%s", member(report->failure, "cause"));
        printf("A sandbox could not be tried: %s\n", cause);
        json_array_foreach (json_object_get(report->failure, "remedies"), index, item)
            printf("  %s\n", json_string_value(item));
    } else if (report_agrees(report)) {
        printf("All %zu checks agree.\n", count);
    } else {
        printf("DIFFERENCES in %zu of %zu checks.\n", report->differences, count);
    }
}

int report_print(const struct report *report, bool as_json)
{
    if (as_json) {
        AUTO_JSON json_t *whole = json_pack(
            "{sb ss? ss* sO sO sO* sO?}", "ok", report_agrees(report), "mode", report->mode,
            "modeReason", *report->mode_reason ? report->mode_reason : NULL, "rows", report->rows,
            "notTried", report->untried, "outdated", report->outdated, "error", report->failure);
        if (json_dumpf(whole, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII) < 0)
            return -EIO;
        putchar('\n');
    } else {
        print_table(report);
    }
    return fflush(stdout) == 0 ? 0 : -EIO;
}
