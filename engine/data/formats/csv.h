/* CSV and TSV, read with libcsv. This is what the files that deal with them share. */
#pragma once

#include "engine/data/formats/buffer.h"
#include "engine/data/formats/table.h"

enum { CAL_CSV_MAX_COLUMNS = 1 << 18 };

typedef struct {
    char delimiter; /* a space stands for any run of them */
    bool quoted;    /* quotes enclose cells, rather than being text like any other */
} cal_csv_syntax;

typedef struct {
    char **cells;
    size_t count;
    size_t used; /* without the empty cells at its end */
    size_t line; /* where it starts */
} cal_csv_row;

/* Visits the rows that have a cell that is not empty. If `text` is only the start of a file, a row
 * that it cuts is left out. */
typedef cal_status (*cal_csv_visit)(void *user, const cal_csv_row *row, cal_error *err);
cal_status cal_csv_visit_rows(const cal_reading *reading, cal_extent text, bool is_start,
                              cal_csv_syntax syntax, cal_csv_visit each, void *user,
                              cal_error *err);

/* Where a file's table is, as its first rows show. */
typedef struct {
    cal_csv_syntax syntax;
    size_t width;
    size_t first_line;   /* of the header, or else of the first row of values */
    const char **header; /* NULL, or `width` names in `arena` */
    cal_arena *arena;
    bool header_is_guess;
    bool header_is_mixed; /* most of its names are numbers, so it may be a row with a bad cell */
    bool convincing;      /* it looks like a table, whatever the file is called */
} cal_csv_layout;

void cal_csv_layout_clear(cal_csv_layout *layout);
cal_status cal_csv_find_layout(const cal_reading *reading, cal_extent text, cal_csv_layout *out,
                               cal_error *err);

/* For text that is already UTF-8. */
cal_status cal_csv_recognize(const cal_reading *reading, cal_extent text, bool *out,
                             cal_error *err);
cal_status cal_csv_index_text(const cal_reading *reading, cal_extent text, cal_table *out,
                              cal_error *err);
