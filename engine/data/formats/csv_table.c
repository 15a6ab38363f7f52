/* A table's rows are read twice: to learn what each column holds, and to write its values. */
#include "engine/base/json.h"
#include "engine/base/text.h"
#include "engine/data/formats/csv.h"
#include "engine/data/formats/formats.h"
#include "engine/data/formats/number.h"
#include "engine/data/formats/utf8.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

static const int64_t exact_limit = 1LL << 53;

typedef struct {
    size_t kinds[CAL_CELL_TEXT + 1]; /* how many cells are of each */
    int64_t last;
    bool skips; /* it does not count up by one */
    bool large; /* float64 would round some of its integers */
    /* Under either decimal mark: the sum of the rows before the latest, and the latest. */
    double sum[2], latest[2];
    size_t nonzero; /* cells that hold a number other than zero */
    cal_dtype dtype;
    const char *problem;
} column_facts;

typedef struct {
    const cal_reading *reading;
    cal_csv_layout layout;
    column_facts *columns;
    size_t rows, last_line, total_line;
    bool only_under[2]; /* some cell is a number only with a decimal point, or comma */
    char doubtful_mark; /* that of a cell such as 1,234, which is a number with either */
    int comma;          /* whether the decimal mark is one, or -1 while that is open */
    cal_status (*on_values)(void *user, const cal_csv_row *row, cal_error *err);
    cal_extent values;
} indexer;

static void indexer_clear(indexer *ix)
{
    free(ix->columns);
    cal_csv_layout_clear(&ix->layout);
}

/* Files that were joined repeat it. */
static bool is_header(const indexer *ix, const cal_csv_row *row)
{
    const char **names = ix->layout.header;
    if (!names || row->line == ix->layout.first_line)
        return names != NULL;
    for (size_t i = 0; i < ix->layout.width; i++)
        if (i >= row->count || !cal_equal(row->cells[i], names[i]))
            return false;
    return !ix->layout.header_is_guess;
}

/* A spreadsheet's row of subtotals cannot be told from a sample but by its first cell. */
static bool is_named_total(const cal_csv_row *row)
{
    static const char *const words[] = {"total", "totals", "sum", "grand total", "subtotal"};
    CAL_EACH (word, words, CAL_COUNT(words))
        if (row->used > 1 && !strcasecmp(row->cells[0], *word))
            return true;
    return false;
}

static cal_status survey_row(void *user, const cal_csv_row *row, cal_error *err)
{
    (void)err;
    indexer *ix = user;
    for (size_t i = 0; i < ix->layout.width; i++) {
        column_facts *column = &ix->columns[i];
        cal_number cell = cal_number_parse(row->cells[i]);
        column->kinds[cell.kind]++;
        column->skips |= cell.kind != CAL_CELL_INTEGER ||
                         (ix->rows ? cell.integer != column->last + 1 : (uint64_t)cell.integer > 1);
        column->last = column->skips ? 0 : cell.integer;
        column->large |= cell.integer > exact_limit || cell.integer < -exact_limit;
        for (int comma = 0; comma < 2; comma++) {
            column->sum[comma] += isnan(column->latest[comma]) ? 0 : column->latest[comma];
            column->latest[comma] = cell.has_value[comma] ? cell.value[comma] : NAN;
        }
        column->nonzero += fabs(column->latest[0]) > 0 || fabs(column->latest[1]) > 0;
        if (cell.kind != CAL_CELL_REAL)
            continue;
        if (cell.has_value[0] != cell.has_value[1])
            ix->only_under[cell.has_value[1]] = true;
        else if (strpbrk(row->cells[i], ".,"))
            ix->doubtful_mark = *strpbrk(row->cells[i], ".,");
    }
    ix->rows++;
    ix->last_line = row->line;
    return CAL_OK;
}

static cal_status on_row(void *user, const cal_csv_row *row, cal_error *err)
{
    indexer *ix = user;
    size_t width = ix->layout.width;
    if (row->line < ix->layout.first_line || (row->cells[0][0] == '#' && row->count < width)) {
        cal_note(ix->reading->notes, "lines_skipped",
                 "passed over lines of %s that are a title or a comment, such as line %zu: %.80s",
                 ix->reading->label, row->line, row->cells[0]);
        return CAL_OK;
    }
    if (is_header(ix, row))
        return CAL_OK;
    if (row->count < width || row->used > width)
        return cal_fail(err, CAL_INVALID, "invalid_dataset",
                        "%s has %zu cell(s) at line %zu, but its table has %zu column(s); give "
                        "every row as many, remove notes below the table, and put quotes around a "
                        "cell that holds the delimiter",
                        ix->reading->label, row->count, row->line, width);
    if (row->line == ix->total_line) {
        cal_note(ix->reading->notes, "total_skipped",
                 "passed over line %zu of %s, a row of Totals: it sums the rows above it",
                 row->line, ix->reading->label);
        return CAL_OK;
    }
    if (ix->on_values != survey_row && is_named_total(row))
        cal_note(ix->reading->notes, "total_row",
                 "line %zu of %s starts with '%s', and was read as a sample like any other; remove "
                 "it if it sums the others",
                 row->line, ix->reading->label, row->cells[0]);
    return ix->on_values(ix, row, err);
}

/* With nothing else to go by, a point is decimal unless semicolons suggest a decimal comma. */
static int choose_decimal_mark(const indexer *ix)
{
    if (ix->reading->csv.decimal)
        return ix->reading->csv.decimal == ',';
    if (ix->only_under[0] || ix->only_under[1])
        return !ix->only_under[0];
    bool semicolons = ix->layout.syntax.delimiter == ';';
    return !ix->doubtful_mark || ix->reading->csv.may_follow ||
                   (ix->doubtful_mark == ',') == semicolons
               ? semicolons
               : -1;
}

/* Whether the last row sums the others, whatever it is called. Sums are rounded as they are shown,
 * and small tables of small integers add up by chance. */
static bool ends_in_total(const indexer *ix)
{
    int comma = CAL_MAX(ix->comma, 0);
    size_t sums = 0, others = 0;
    for (size_t i = 0; i < ix->layout.width; i++) {
        double last = ix->columns[i].latest[comma], sum = ix->columns[i].sum[comma];
        if (isnan(last) || (last == 0 && sum == 0))
            continue;
        bool adds_up = fabs(last - sum) <= 1e-3 * fabs(sum);
        sums += adds_up && ix->columns[i].nonzero > 2; /* a value that only repeats is no sum */
        others += !adds_up;
    }
    return ix->rows > 3 && sums >= 2 && sums > 2 * others;
}

static bool is_all_integers(const size_t *kinds)
{
    return !kinds[CAL_CELL_REAL] && !kinds[CAL_CELL_ALMOST] && !kinds[CAL_CELL_MISSING] &&
           !kinds[CAL_CELL_TEXT];
}

static const char *name_of(const indexer *ix, size_t place, char number[24])
{
    (void)snprintf(number, 24, "%zu", place);
    const char *name = ix->layout.header ? ix->layout.header[place] : NULL;
    return name && *name ? name : number;
}

/* A few words among numbers are mistakes, and must not turn the column into text to be dropped.
 * Numbers are float64 wherever that is exact, so that files whose cells differ are stored alike. */
static cal_dtype choose_type(const indexer *ix, size_t place)
{
    const size_t *kinds = ix->columns[place].kinds;
    const json_t *texts = ix->reading->csv.texts;
    size_t numbers = kinds[CAL_CELL_INTEGER] + kinds[CAL_CELL_REAL] + kinds[CAL_CELL_ALMOST];
    bool is_text = kinds[CAL_CELL_TEXT] > numbers;
    char number[24];
    for (size_t i = 0; kinds[CAL_CELL_TEXT] && i < json_array_size(texts); i++)
        is_text |=
            cal_equal(json_string_value(json_array_get(texts, i)), name_of(ix, place, number));
    if (is_text)
        return CAL_STRING;
    return is_all_integers(kinds) && ix->columns[place].large ? CAL_I64 : CAL_F64;
}

static cal_status write_number(indexer *ix, column_facts *column, const char *text, size_t line,
                               cal_error *err)
{
    cal_number cell = cal_number_parse(text);
    int comma = CAL_MAX(ix->comma, 0);
    if (!column->problem && !cell.has_value[comma])
        column->problem = cal_arena_format(
            ix->reading->arena, "has '%.60s' at line %zu, which is not a plain number%s; %s", text,
            line, cell.has_value[!comma] ? " with the decimal mark of the others" : "",
            "correct it there");
    if (!column->problem && ix->comma < 0 && cell.kind == CAL_CELL_REAL && strpbrk(text, ".,"))
        column->problem = cal_arena_format(
            ix->reading->arena,
            "has '%.60s' at line %zu, whose mark may be decimal or may group thousands; say which "
            "is decimal with the fit option {\"csv\": {\"decimal\": \",\"}} or \".\"",
            text, line);
    const void *value = column->dtype == CAL_I64 ? (void *)&cell.integer : &cell.value[comma];
    return cal_spill_append(ix->reading->spill, value, sizeof(double), &ix->values, err);
}

static cal_status write_row(void *user, const cal_csv_row *row, cal_error *err)
{
    indexer *ix = user;
    for (size_t i = 0; i < ix->layout.width; i++) {
        const char *cell = row->cells[i];
        if (ix->columns[i].dtype != CAL_STRING) {
            CAL_TRY(write_number(ix, &ix->columns[i], cell, row->line, err));
            continue;
        }
        cal_text text = {0};
        if (strchr(cell, CAL_UNDECODED) && !ix->columns[i].problem)
            ix->columns[i].problem = cal_arena_format(
                ix->reading->arena,
                "is not UTF-8 text at line %zu; save the file with the encoding UTF-8", row->line);
        CAL_TRY(cal_spill_append(ix->reading->strings, cell, strlen(cell), &text.first, err));
        CAL_TRY(cal_spill_append(ix->reading->spill, &text, sizeof text, &ix->values, err));
    }
    return CAL_OK;
}

static cal_status survey(indexer *ix, cal_extent text, cal_error *err)
{
    ix->on_values = survey_row;
    for (;;) {
        memset(ix->columns, 0, ix->layout.width * sizeof *ix->columns);
        ix->rows = 0;
        cal_csv_syntax *syntax = &ix->layout.syntax;
        cal_status status = cal_csv_visit_rows(ix->reading, text, false, *syntax, on_row, ix, err);
        if (status != CAL_INVALID || syntax->delimiter != '\t' || !syntax->quoted)
            return status;
        syntax->quoted = false;
    }
}

/* Files that follow one another mostly have the same header, which is then kept only once. */
static const char *keep_name(const cal_reading *reading, const char *name, size_t place)
{
    const cal_table *before = reading->previous;
    if (before && place < before->column_count && cal_equal(before->columns[place].name, name))
        return before->columns[place].name;
    json_auto_t *clean = cal_json_text(name);
    return cal_arena_format(reading->arena, "%s", json_string_value(clean));
}

static void add_columns(const indexer *ix, cal_table *out)
{
    uint64_t offset = 0, stride_bytes = ix->values.size_bytes / CAL_MAX(ix->rows, 1);
    for (size_t i = 0; i < ix->layout.width; i++) {
        const column_facts *facts = &ix->columns[i];
        const char *name = ix->layout.header ? ix->layout.header[i] : NULL;
        cal_extent first = cal_extent_slice(ix->values, offset, sizeof(double));
        cal_chunk chunk = {.rows = ix->rows,
                           .extent = first,
                           .stride_bytes = stride_bytes,
                           .dtype = facts->dtype,
                           .whole = is_all_integers(facts->kinds),
                           .problem = facts->problem};
        if (facts->dtype == CAL_STRING)
            chunk = cal_chunk_of_text(first, ix->rows, stride_bytes);
        offset += chunk.extent.size_bytes;
        chunk.undecoded = facts->dtype == CAL_STRING && facts->problem;
        chunk.problem = facts->problem ? facts->problem : chunk.problem;
        bool is_index =
            name && out->column_count == 0 && i + 1 < ix->layout.width && cal_is_index_name(name);
        bool is_blank = facts->kinds[CAL_CELL_MISSING] == ix->rows && (!name || !*name);
        if (is_index || is_blank)
            continue;
        char number[24];
        cal_column column = {keep_name(ix->reading, name_of(ix, i, number), out->column_count),
                             .blank = facts->kinds[CAL_CELL_MISSING] == ix->rows,
                             .counts = !facts->skips && ix->rows > 1};
        CAL_PUSH(column.chunks, column.chunk_count, chunk);
        CAL_PUSH(out->columns, out->column_count, column);
        if (facts->dtype == CAL_F64 && facts->kinds[CAL_CELL_MISSING])
            cal_note(ix->reading->notes, "cells_missing",
                     "column '%.100s' in %s has %zu cell(s) with no value, which were read as NaN",
                     column.name, ix->reading->label, facts->kinds[CAL_CELL_MISSING]);
    }
}

cal_status cal_csv_index_text(const cal_reading *reading, cal_extent text, cal_table *out,
                              cal_error *err)
{
    CAL_SCOPED(indexer) ix = {.reading = reading};
    CAL_TRY(cal_csv_find_layout(reading, text, &ix.layout, err));
    ix.columns = cal_alloc(ix.layout.width + 1, sizeof *ix.columns);
    CAL_TRY(survey(&ix, text, err));
    ix.comma = choose_decimal_mark(&ix);
    if (ends_in_total(&ix)) {
        ix.total_line = ix.last_line;
        CAL_TRY(survey(&ix, text, err));
    }
    for (size_t i = 0; i < ix.layout.width; i++)
        ix.columns[i].dtype = choose_type(&ix, i);
    ix.on_values = write_row;
    CAL_TRY(cal_csv_visit_rows(reading, text, false, ix.layout.syntax, on_row, &ix, err));
    *out = (cal_table){.format = "csv",
                       .kind = CAL_TABLE_RECORDS,
                       .records = ix.rows,
                       .headless = !ix.layout.header};
    add_columns(&ix, out);
    if (ix.layout.header_is_mixed)
        cal_note(reading->notes, "header_guessed",
                 "line %zu of %s has both words and numbers, and was read as the names of the "
                 "columns; if it is a sample, correct the cells that are not numbers",
                 ix.layout.first_line, reading->label);
    if (ix.layout.header_is_guess)
        cal_note(reading->notes, "header_guessed",
                 "line %zu of %s has only whole numbers, and was read as %s; the fit option "
                 "{\"csv\": {\"header\": %s}} says otherwise",
                 ix.layout.first_line, reading->label,
                 ix.layout.header ? "the names that pandas gives to columns" : "a sample",
                 ix.layout.header ? "false" : "true");
    return CAL_OK;
}

cal_status cal_csv_index(const cal_reading *reading, cal_table *out, cal_error *err)
{
    cal_utf8 text;
    CAL_TRY(cal_utf8_copy(reading, &text, err));
    return cal_csv_index_text(reading, text.bytes, out, err);
}
