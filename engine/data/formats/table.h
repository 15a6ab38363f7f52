/* The form that every file format is indexed into. No values are held, only where they lie.
 *
 * A table is one file, or a group of files that belong together. Its columns are its arrays, cut
 * along the first axis into rows, and a chunk is a run of rows of one type and shape: an npy array
 * is one chunk, while JSON Lines of differing lengths take a chunk each. */
#pragma once

#include "engine/base/limits.h"
#include "engine/base/tensor.h"
#include "engine/data/formats/extent.h"

/* What a row holds. All but numbers need a decoder. */
typedef enum { CAL_NUMBERS, CAL_IMAGE, CAL_SOUND, CAL_TEXT, CAL_RAW_BYTES } cal_medium;

/* A row of text is stored as this. The UTF-8 that it points to has no NUL. */
typedef struct {
    cal_extent first, second; /* the second is empty but in a pair */
} cal_text;

typedef struct {
    size_t first_row, rows;
    cal_extent extent;     /* the first row; in CAL_TABLE_FILES, the image's or recording's file */
    uint64_t stride_bytes; /* from one row to the next */
    const int64_t *dims;   /* of a row */
    int rank;
    cal_dtype dtype;
    bool swapped;   /* not in this machine's byte order */
    bool whole;     /* its float64 values were written as integers, and count as int64 */
    bool undecoded; /* it is text that cannot be used, as `problem` says */
    cal_medium medium;
    const char *path;    /* of an image or recording in an archive */
    const char *problem; /* why it is not an array, to follow "array 'x' "; else NULL */
} cal_chunk;

typedef struct {
    const char *name; /* "" when the format gives it none */
    const char *path; /* of its file in an archive, if that holds nothing else */
    cal_chunk *chunks;
    size_t chunk_count;
    bool scalar; /* it has no axis, and is kept as one row */
    bool blank;  /* none of its cells has a value */
    bool counts; /* its values go up by one from row to row */
} cal_column;

typedef enum {
    CAL_TABLE_ARRAYS,   /* npy, npz or safetensors */
    CAL_TABLE_DOCUMENT, /* one JSON value made of arrays */
    CAL_TABLE_RECORDS,  /* JSON Lines, a JSON array of objects, CSV or Parquet */
    CAL_TABLE_FILES,    /* all the images or recordings */
    CAL_TABLE_TEXT,     /* the lines of a text file */
} cal_table_kind;

typedef struct {
    const char *label; /* for messages: "'a/b.npz'" or "the data set" */
    const char *path;  /* in an archive, or NULL */
    const char
        *format; /* "jsonl", "csv" or "parquet", where reading the file has shown that; else NULL */
    cal_table_kind kind;
    cal_column *columns;
    size_t column_count;
    size_t records;  /* of CAL_TABLE_RECORDS, whose columns may have gaps, or lines of text */
    bool packed;     /* one of an archive's files, which may hold a single sample with no axis */
    bool one_line;   /* a document that could as well be JSON Lines */
    bool one_run;    /* its arrays were saved from one run of a model */
    cal_extent text; /* all of a text file */
    size_t breaks;   /* how often blank lines part its other lines */
    bool headless;   /* its columns are named by their places */
    const char **later_paths; /* of the files whose rows follow those of `path` */
    size_t later_count;
} cal_table;

/* The fit option `csv`. Zero leaves everything to the file. */
typedef struct {
    char delimiter, decimal;
    enum { CAL_HEADER_AUTO, CAL_HEADER_PRESENT, CAL_HEADER_ABSENT } header;
    bool given;
    const json_t *texts; /* names of columns that are text even where they look like numbers */
    bool may_follow;     /* a fit may yet give it, so a doubtful decimal mark is no fault */
} cal_csv_options;

/* What a format's reader works with. Names and shapes go in the arena. */
typedef struct {
    cal_extent file;
    const char *path; /* NULL for the upload itself */
    const char *label;
    cal_arena *arena;
    /* Text and embedded files go apart, as do Parquet's lists, so that rows stay evenly spaced. */
    cal_spill *spill, *strings, *lists;
    json_t *notes;
    const cal_table *previous; /* that of the file before, or NULL */
    cal_limits limits;
    cal_csv_options csv;
} cal_reading;

void cal_table_clear(cal_table *table);
bool cal_table_is_json(const cal_table *table);
const cal_column *cal_table_find(const cal_table *table, const char *name); /* or NULL */

/* A column for a dense row-major array at the start of `data`, which must be long enough. */
cal_status cal_column_of_array(const cal_reading *reading, const cal_tensor *array, cal_extent data,
                               cal_column *out, cal_error *err);
cal_column cal_column_of_problem(const char *name, const char *problem);
cal_chunk cal_chunk_of_text(cal_extent first_row, size_t rows, uint64_t stride_bytes);

/* Rows that are alike and evenly spaced share a chunk, so a regular file has a tiny index. */
void cal_column_add_row(cal_column *column, cal_chunk row, const cal_shape *shape,
                        cal_arena *arena);

/* Takes over the rows of a later CSV file, if it has the same columns and its rows are stored right
 * after the table's. Many small files then need no more memory than one. */
bool cal_table_append(cal_table *table, const cal_table *later);

size_t cal_column_rows(const cal_column *column);
const cal_chunk *cal_column_chunk(const cal_column *column, size_t row); /* NULL in a gap */
const char *cal_column_problem(const cal_column *column); /* of its first row, or NULL */
bool cal_column_holds_text(const cal_column *column);
bool cal_column_holds_files(const cal_column *column); /* images or recordings */
cal_shape cal_chunk_shape(const cal_chunk *chunk);     /* of a row */
cal_dtype cal_chunk_dtype(const cal_chunk *chunk);     /* as the user wrote it */

/* A type that holds the values of both. Either may be CAL_UNDEFINED. */
cal_dtype cal_dtype_common(cal_dtype a, cal_dtype b);

/* "array 'x' of 'a.npz'", with the record's number where there is one. */
typedef struct {
    char text[512];
} cal_cell_label;

/* pandas and R write their index as a first column with no name, and pandas reads that back as
 * "Unnamed: 0". */
bool cal_is_index_name(const char *name);

/* One row of a column, or all of it as a single array. */
typedef struct {
    const cal_table *table;
    const cal_column *column;
    size_t row;
    bool whole;
} cal_cell;

cal_cell_label cal_cell_text(const cal_cell *cell);
cal_cell_label cal_path_text(const char *path); /* in quotes, or "the data set" for NULL */

/* Adds {code, detail} to a list of notes, unless it has that code: one speaks for all files. */
void cal_note(json_t *notes, const char *code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Gives the type and shape, or says why the cell is not an array. Not for files. */
cal_status cal_cell_describe(const cal_cell *cell, cal_tensor *out, cal_error *err);

/* Reads a cell that could be described, as `dtype`. `user` is who needs that type, for errors. */
cal_status cal_cell_read(const cal_cell *cell, cal_dtype dtype, const char *user, void *out,
                         cal_error *err);

/* Reads up to `most` of the first values of a chunk of numbers, and returns how many it could. */
size_t cal_chunk_read_start(const cal_chunk *chunk, double *out, size_t most);

/* The file of an image or recording. A row of Parquet points to it as it would to text. */
cal_status cal_cell_file(const cal_cell *cell, cal_extent *out, cal_error *err);

/* A row that is missing or holds no text gives an empty one. */
cal_status cal_cell_read_text(const cal_cell *cell, cal_text *out, cal_error *err);
