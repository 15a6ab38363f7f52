/* JSON data. A document is an array of samples, an object of such arrays, or an array of records;
 * JSON Lines has a record on each line. A record is an object of arrays, or a bare array. Text
 * may stand for an array, and pandas writes each column as an object of its rows. */
#include "engine/base/map.h"
#include "engine/base/text.h"
#include "engine/data/formats/formats.h"
#include "engine/data/formats/json_scanner.h"
#include "engine/data/formats/paths.h"
#include "engine/data/formats/utf8.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

typedef struct {
    const cal_reading *reading;
    cal_json_scanner *scanner;
    cal_table *table;
    cal_map places; /* a column's name to its index, as a size_t in the arena */
    size_t column, row;
    bool keyed;                /* the document is a data frame, as far as it has been read */
    uint64_t keys, first_keys; /* hashes of the names of this column's rows, and the first's */
    cal_error *err;
} indexer;

static void indexer_clear(indexer *ix)
{
    cal_json_scanner_free(ix->scanner);
    cal_map_clear(&ix->places);
}

static cal_column *select_column(indexer *ix, const char *name)
{
    size_t *place = cal_map_get(&ix->places, name);
    if (!place) {
        cal_column column = {.name = cal_arena_format(ix->reading->arena, "%s", name)};
        place = cal_arena_copy(ix->reading->arena, &ix->table->column_count, 1, sizeof *place);
        CAL_PUSH(ix->table->columns, ix->table->column_count, column);
        cal_map_put(&ix->places, column.name, place);
    }
    ix->column = *place;
    return &ix->table->columns[*place];
}

static cal_status store_text(const indexer *ix, const cal_buffer *texts, size_t count,
                             cal_chunk *row)
{
    cal_text text = {0};
    for (size_t i = 0; i < count; i++)
        CAL_TRY(cal_spill_append(ix->reading->strings, texts[i].bytes, texts[i].size_bytes,
                                 i ? &text.second : &text.first, ix->err));
    cal_extent cell = {0};
    CAL_TRY(cal_spill_append(ix->reading->spill, &text, sizeof text, &cell, ix->err));
    *row = cal_chunk_of_text(cell, 1, 0);
    row->first_row = ix->row;
    return CAL_OK;
}

/* Reads the next value as row ix->row of the selected column. */
static cal_status add_row(indexer *ix)
{
    cal_column *column = &ix->table->columns[ix->column];
    cal_chunk row = {.first_row = ix->row, .rows = 1};
    cal_tensor array;
    bool is_null = cal_json_peek(ix->scanner) == 'n';
    CAL_TRY(cal_json_read_array(ix->scanner, &array, &row.problem));
    double missing = NAN;
    if (is_null && ix->keyed) {
        array = (cal_tensor){.dtype = CAL_F64, .data = &missing};
        row.problem = NULL;
    }
    row.dtype = array.dtype;
    const cal_buffer *texts = NULL;
    size_t text_count = cal_json_texts(ix->scanner, &texts);
    if (text_count > 0)
        CAL_TRY(store_text(ix, texts, text_count, &row));
    else if (!row.problem)
        CAL_TRY(cal_spill_append(ix->reading->spill, array.data, cal_tensor_bytes(&array),
                                 &row.extent, ix->err));
    row.undecoded = row.problem == cal_json_bad_text;
    row.medium = row.undecoded ? CAL_TEXT : row.medium;
    cal_column_add_row(column, row, &array.shape, ix->reading->arena);
    return CAL_OK;
}

static cal_status given_twice(const indexer *ix, const char *name)
{
    return cal_fail(ix->err, CAL_INVALID, "invalid_dataset",
                    "%s gives '%.100s' twice in one object, at line %zu; remove one",
                    ix->reading->label, name, cal_json_line(ix->scanner));
}

static cal_status add_field(void *user, const char *name)
{
    indexer *ix = user;
    const cal_column *column = select_column(ix, name);
    if (column->chunk_count && cal_column_rows(column) > ix->row)
        return given_twice(ix, name);
    return add_row(ix);
}

static cal_status add_record(void *user, const char *key)
{
    (void)key;
    indexer *ix = user;
    if (cal_json_peek(ix->scanner) == '{') {
        ix->table->kind = CAL_TABLE_RECORDS;
        CAL_TRY(cal_json_visit_items(ix->scanner, add_field, ix));
    } else {
        CAL_TRY(add_field(ix, ""));
    }
    ix->table->records = ++ix->row;
    return CAL_OK;
}

static cal_status add_next_row(void *user, const char *key)
{
    indexer *ix = user;
    for (size_t i = 0; key && (i == 0 || key[i - 1]); i++)
        ix->keys = (ix->keys + (uint8_t)key[i] + 1) * 0x100000001b3;
    CAL_TRY(add_row(ix));
    ix->row++;
    return CAL_OK;
}

/* Objects are a data frame's columns only if all values are objects with the same keys. */
static void reject_keyed_columns(indexer *ix, size_t count)
{
    ix->keyed = false;
    CAL_EACH (column, ix->table->columns, count) {
        free(column->chunks);
        *column = cal_column_of_problem(column->name, cal_json_nested);
    }
}

static cal_status add_document_column(void *user, const char *name)
{
    indexer *ix = user;
    cal_column *column = select_column(ix, name);
    if (column->chunk_count)
        return given_twice(ix, name);
    ix->row = 0;
    int opener = cal_json_peek(ix->scanner);
    if (ix->keyed && opener != '{')
        reject_keyed_columns(ix, ix->column);
    column->scalar = opener != '[' && !ix->keyed;
    if (column->scalar)
        return add_row(ix);
    ix->keys = 0;
    CAL_TRY(cal_json_visit_items(ix->scanner, add_next_row, ix));
    ix->first_keys = ix->column == 0 ? ix->keys : ix->first_keys;
    if (ix->keyed && ix->keys != ix->first_keys)
        reject_keyed_columns(ix, ix->column + 1);
    if (column->chunk_count == 0)
        CAL_PUSH(column->chunks, column->chunk_count, (cal_chunk){.dtype = CAL_I64});
    return CAL_OK;
}

/* Beside a list of nested records, as in SQuAD, a lone text is their title or version. */
static void drop_headings(cal_table *table)
{
    bool nests = false;
    CAL_EACH (column, table->columns, table->column_count)
        nests |= !column->scalar && cal_column_problem(column) == cal_json_nested;
    size_t kept = 0;
    CAL_EACH (column, table->columns, table->column_count) {
        if (nests && column->scalar && !cal_equal(column->name, "text"))
            free(column->chunks);
        else
            table->columns[kept++] = *column;
    }
    table->column_count = kept;
}

static indexer start(const cal_reading *reading, cal_table_kind kind, cal_table *table,
                     cal_error *err)
{
    table->kind = kind;
    return (indexer){.reading = reading,
                     .scanner = cal_json_scanner_create(reading, err),
                     .table = table,
                     .err = err};
}

/* Sets *lines if the file turns out to be JSON Lines. One that is named so is a document only if it
 * is a single array of records. */
static cal_status index_document(const cal_reading *reading, cal_table *table, bool *lines,
                                 cal_error *err)
{
    CAL_SCOPED(indexer) ix = start(reading, CAL_TABLE_DOCUMENT, table, err);
    int opener = cal_json_peek(ix.scanner);
    *lines = reading->path && cal_path_has_extension(reading->path, CAL_NAMES("jsonl", "ndjson"));
    if (*lines && opener != '[')
        return CAL_OK;
    if (opener != '{' && opener != '[')
        return cal_json_unexpected(ix.scanner, "'{' or '['");
    size_t first_line = cal_json_line(ix.scanner);
    ix.keyed = opener == '{';
    CAL_TRY(
        cal_json_visit_items(ix.scanner, opener == '{' ? add_document_column : add_record, &ix));
    drop_headings(table);
    table->one_line = cal_json_line(ix.scanner) == first_line && !ix.keyed;
    *lines = cal_json_peek(ix.scanner) != EOF || (*lines && table->kind != CAL_TABLE_RECORDS);
    return CAL_OK;
}

static cal_status index_lines(const cal_reading *reading, cal_table *table, cal_error *err)
{
    CAL_SCOPED(indexer) ix = start(reading, CAL_TABLE_RECORDS, table, err);
    for (int c = cal_json_peek(ix.scanner); c != EOF; c = cal_json_peek(ix.scanner)) {
        if (c != '{' && c != '[')
            return cal_json_unexpected(ix.scanner, "'{' or '[' to start a record");
        CAL_TRY(add_record(&ix, NULL));
    }
    return CAL_OK;
}

cal_status cal_json_index(const cal_reading *reading, cal_table *out, cal_error *err)
{
    cal_utf8 text;
    CAL_TRY(cal_utf8_copy(reading, &text, err));
    cal_reading decoded = *reading;
    decoded.file = text.bytes;
    bool lines = false;
    CAL_TRY(index_document(&decoded, out, &lines, err));
    if (!lines)
        return CAL_OK;
    cal_table_clear(out);
    out->format = "jsonl";
    return index_lines(&decoded, out, err);
}
