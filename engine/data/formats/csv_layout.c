/* Finds a table's delimiter, the title above it and its header, from its first rows. */
#include "engine/base/text.h"
#include "engine/data/formats/csv.h"
#include "engine/data/formats/number.h"

#include <string.h>

enum { SAMPLE_ROWS = 64, SAMPLE_BYTES = 1 << 16, MAX_NAME_BYTES = 40, MAX_NAME_WORDS = 3 };

typedef struct {
    cal_arena *arena;
    cal_csv_syntax syntax;
    cal_csv_row rows[SAMPLE_ROWS];
    size_t count;
    size_t width, agreeing; /* the commonest number of cells, and the rows that have it */
} sample;

static void sample_clear(sample *s)
{
    cal_arena_free(s->arena);
}

static cal_status keep_row(void *user, const cal_csv_row *row, cal_error *err)
{
    (void)err;
    sample *s = user;
    if (s->count == SAMPLE_ROWS)
        return CAL_OK;
    cal_csv_row *copy = &s->rows[s->count++];
    *copy = *row;
    copy->cells = cal_arena_alloc(s->arena, row->count, sizeof *copy->cells);
    for (size_t i = 0; i < row->count; i++)
        copy->cells[i] = cal_arena_copy(s->arena, row->cells[i], strlen(row->cells[i]) + 1, 1);
    return CAL_OK;
}

static bool is_number(const char *text)
{
    cal_cell_kind kind = cal_number_parse(text).kind;
    return kind == CAL_CELL_INTEGER || kind == CAL_CELL_REAL;
}

static bool is_text(const char *text)
{
    return cal_number_parse(text).kind == CAL_CELL_TEXT;
}

static bool holds_only_numbers(const cal_csv_row *row)
{
    CAL_EACH (cell, row->cells, row->used)
        if (cal_number_parse(*cell).kind > CAL_CELL_REAL)
            return false;
    return true;
}

/* Rows can be longer than the bytes that are read at first. */
static cal_status take_sample(const cal_reading *reading, cal_extent text, cal_csv_syntax syntax,
                              sample *out, cal_error *err)
{
    for (uint64_t size_bytes = SAMPLE_BYTES;; size_bytes *= 4) {
        sample_clear(out);
        *out = (sample){.arena = cal_arena_create(), .syntax = syntax};
        bool is_start = size_bytes < text.size_bytes;
        cal_status status =
            cal_csv_visit_rows(reading, is_start ? cal_extent_slice(text, 0, size_bytes) : text,
                               is_start, syntax, keep_row, out, err);
        if (status == CAL_INVALID && syntax.quoted && syntax.delimiter == '\t')
            return take_sample(reading, text, (cal_csv_syntax){'\t', false}, out, err);
        if (status != CAL_OK && status != CAL_INVALID)
            return status;
        if (!is_start || status != CAL_OK || out->count >= SAMPLE_ROWS / 8)
            break;
    }
    CAL_EACH (row, out->rows, out->count) {
        size_t agreeing = 0;
        CAL_EACH (other, out->rows, out->count)
            agreeing += other->count == row->count;
        if (agreeing >= out->agreeing) {
            out->agreeing = agreeing;
            out->width = row->count;
        }
    }
    return CAL_OK;
}

/* A header of one cell over rows such as 1,5 shows that those commas are decimal. */
static bool has_decimal_commas(const sample *s)
{
    if (s->syntax.delimiter != ',' || s->width != 2 || s->rows[0].count != 1 ||
        strchr(s->rows[0].cells[0], ' '))
        return false;
    CAL_EACH (row, s->rows + 1, s->count - 1)
        if (row->count > 2 || cal_number_parse(row->cells[0]).kind != CAL_CELL_INTEGER ||
            (row->count == 2 && row->cells[1][strspn(row->cells[1], "0123456789")]))
            return false;
    return true;
}

static bool splits_well(const sample *s)
{
    const cal_csv_row *last = &s->rows[s->count - (s->count > 0)];
    return s->width > 1 && 2 * s->agreeing >= s->count && !has_decimal_commas(s) &&
           (s->syntax.delimiter != ' ' || holds_only_numbers(last));
}

/* The first delimiter under which most rows agree. A table of one column has none. */
static cal_status choose_sample(const cal_reading *reading, cal_extent text, sample *best,
                                cal_error *err)
{
    char given = reading->csv.delimiter;
    for (const char *at = "\t;|, "; *at && !given; at++) {
        CAL_SCOPED(sample) next = {0};
        if (*at == reading->csv.decimal || (*at == ' ' && best->agreeing))
            continue;
        CAL_TRY(take_sample(reading, text, (cal_csv_syntax){*at, true}, &next, err));
        if (splits_well(&next) &&
            next.agreeing * CAL_MAX(best->count, 1) > best->agreeing * next.count) {
            cal_arena *arena = best->arena;
            *best = next;
            next.arena = arena;
        }
    }
    if (best->agreeing)
        return CAL_OK;
    return take_sample(reading, text, (cal_csv_syntax){given ? given : '\x1f', true}, best, err);
}

/* Merged cells that name groups of columns leave gaps, above a full row of the columns' names. */
static bool names_groups(const sample *s, const cal_csv_row *row)
{
    const cal_csv_row *next = row + 1, *last = &s->rows[s->count - 1];
    bool has_gap = false, has_numbers = false;
    for (size_t i = 0; i < CAL_MIN(row->count, CAL_MIN(next->used, last->count)); i++) {
        if (is_number(row->cells[i]) || !is_text(next->cells[i]))
            return false;
        has_gap |= i > 0 && !*row->cells[i];
        has_numbers |= is_number(last->cells[i]);
    }
    return has_gap && has_numbers;
}

/* Spreadsheets pad a title to the table's width. */
static bool is_title(const sample *s, const cal_csv_row *row, size_t width)
{
    if (holds_only_numbers(row))
        return false;
    const cal_csv_row *next = row + 1;
    if (width == 1)
        return next + 1 < s->rows + s->count && is_text(next->cells[0]) &&
               is_number(s->rows[s->count - 1].cells[0]);
    if (row->used > s->width || row->count + 1 < width || names_groups(s, row))
        return true;
    if (row->count < width) /* R leaves out the name of the row names */
        return width == 2 || row->used < row->count ||
               !holds_only_numbers(&(cal_csv_row){next->cells + 1, 0, next->used - 1, 0});
    return next->used > row->used && (row->used == 1 || is_text(next->cells[next->used - 1]));
}

static bool looks_like_name(const char *text)
{
    size_t length = strlen(text), words = 1;
    for (const char *at = text; *at; at++)
        words += *at == ' ';
    return length <= MAX_NAME_BYTES && words <= MAX_NAME_WORDS &&
           (length == 0 || !strchr(".!?,", text[length - 1]));
}

typedef struct {
    size_t numbers, fractions, texts;
} column_counts;

static column_counts count_below(const sample *s, const cal_csv_row *top, size_t column)
{
    column_counts counts = {0};
    for (const cal_csv_row *row = top + 1; row < s->rows + s->count; row++) {
        cal_cell_kind kind =
            column < row->count ? cal_number_parse(row->cells[column]).kind : CAL_CELL_MISSING;
        counts.numbers += kind != CAL_CELL_MISSING && kind != CAL_CELL_TEXT;
        counts.fractions += kind == CAL_CELL_REAL;
        counts.texts += kind == CAL_CELL_TEXT;
    }
    return counts;
}

/* What the top row looks like, beside the rows below it. */
typedef struct {
    bool names_numbers; /* it has text above a column of numbers */
    bool numeric;       /* a column below it is of numbers */
    bool names;         /* all its cells could be names, and none is a number */
    bool counts;        /* 0, 1, 2: pandas' names for the columns of an array */
    bool whole;         /* it has only whole numbers, and no column below has */
    size_t numbers;     /* of its cells */
} top_row;

static top_row examine(const sample *s, const cal_csv_row *top, size_t width)
{
    top_row found = {.names = true, .counts = true, .whole = true};
    size_t first = width > 1 && !*top->cells[0];
    for (size_t i = 0; i < CAL_MIN(top->count, width); i++) {
        cal_number cell = cal_number_parse(top->cells[i]);
        column_counts below = count_below(s, top, i);
        bool numeric = below.numbers > below.texts;
        found.numeric |= numeric;
        found.numbers += is_number(top->cells[i]);
        found.names_numbers |= numeric && cell.kind == CAL_CELL_TEXT;
        found.names &= looks_like_name(top->cells[i]) && !is_number(top->cells[i]);
        if (i < first)
            continue;
        found.counts &= cell.kind == CAL_CELL_INTEGER && cell.integer == (int64_t)(i - first) &&
                        top->cells[i][0] <= '9';
        found.whole &= cell.kind == CAL_CELL_INTEGER && below.numbers == below.fractions;
    }
    found.counts &= first || found.whole || width > 2;
    found.whole &= s->count > 2;
    return found;
}

/* Prose has a space after its commas, and lines that only happen to have as many. */
static bool is_convincing(const sample *s, const cal_csv_row *top, top_row found, size_t width,
                          bool spaced)
{
    size_t rows = (size_t)(s->rows + s->count - top), agreeing = 0, numeric = 0;
    CAL_EACH (row, top, rows) {
        agreeing += row->count == s->width;
        numeric += holds_only_numbers(row);
    }
    if (2 * numeric >= rows && numeric > 0 && (width > 1 || numeric + 1 >= rows))
        return true;
    if (width == 1)
        return cal_is_one_of(top->cells[0], CAL_NAMES("text", "sentence"));
    bool single_words = found.names;
    CAL_EACH (cell, top->cells, top->count)
        single_words &= !strchr(*cell, ' ');
    return rows > 1 && 10 * agreeing >= 9 * rows &&
           (s->syntax.delimiter == '\t' ||
            (spaced ? found.names_numbers && single_words : found.numeric || single_words));
}

static const char **copy_header(const cal_csv_row *top, size_t width, cal_arena *arena)
{
    const char **names = cal_arena_alloc(arena, width, sizeof *names);
    size_t missing = top->count < width ? width - top->count : 0;
    for (size_t i = 0; i < width; i++) {
        const char *name = i < missing ? "" : top->cells[i - missing];
        /* np.savetxt() writes its header as a comment. */
        names[i] =
            cal_arena_format(arena, "%s", i == 0 && !strncmp(name, "# ", 2) ? name + 2 : name);
    }
    return names;
}

void cal_csv_layout_clear(cal_csv_layout *layout)
{
    cal_arena_free(layout->arena);
}

cal_status cal_csv_find_layout(const cal_reading *reading, cal_extent text, cal_csv_layout *out,
                               cal_error *err)
{
    CAL_SCOPED(sample) s = {0};
    CAL_TRY(choose_sample(reading, text, &s, err));
    *out = (cal_csv_layout){.syntax = s.syntax, .arena = cal_arena_create()};
    if (s.count == 0)
        return CAL_OK;
    /* A delimiter at the end of every line makes no column. */
    CAL_EACH (row, s.rows, s.count)
        if (row->count == s.width)
            out->width = CAL_MAX(out->width, row->used);
    cal_csv_row *top = s.rows;
    while (top + 1 < s.rows + s.count && is_title(&s, top, out->width))
        top++;
    if (s.syntax.delimiter == ' ' && top > s.rows && top[-1].count == out->width + 1 &&
        cal_equal(top[-1].cells[0], "#")) {
        top--;
        *top = (cal_csv_row){top->cells + 1, out->width, out->width, top->line};
    }
    out->first_line = top->line;

    top_row found = examine(&s, top, out->width);
    bool has_header = found.names_numbers || found.counts || (found.names && !found.numeric);
    if (reading->csv.header != CAL_HEADER_AUTO)
        has_header = reading->csv.header == CAL_HEADER_PRESENT;
    else
        out->header_is_guess = found.counts ? *top->cells[0] : !has_header && found.whole;
    out->header_is_mixed = reading->csv.header == CAL_HEADER_AUTO && found.names_numbers &&
                           2 * found.numbers >= out->width;
    if (has_header)
        out->header = copy_header(top, out->width, out->arena);
    cal_file_head head;
    CAL_TRY(cal_file_head_read(text, &head, err));
    const char *delimiter = strchr((const char *)head.bytes, s.syntax.delimiter);
    out->convincing = is_convincing(&s, top, found, out->width,
                                    delimiter && delimiter[1] == ' ' && top == s.rows);
    return CAL_OK;
}

cal_status cal_csv_recognize(const cal_reading *reading, cal_extent text, bool *out, cal_error *err)
{
    CAL_SCOPED(cal_csv_layout) layout = {0};
    cal_status status =
        reading->csv.given ? CAL_OK : cal_csv_find_layout(reading, text, &layout, err);
    *out = reading->csv.given || layout.convincing;
    /* Text may have a longer line than a table may. */
    return status == CAL_TOO_LARGE ? CAL_OK : status;
}
