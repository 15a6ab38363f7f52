#include "engine/data/formats/table.h"

#include "engine/base/json.h"
#include "engine/base/text.h"
#include "engine/data/formats/cast.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { BLOCK_BYTES = 1 << 16, FIRST_ROWS = 64 };

void cal_table_clear(cal_table *table)
{
    CAL_EACH (column, table->columns, table->column_count)
        free(column->chunks);
    free(table->columns);
    free(table->later_paths);
    *table = (cal_table){0};
}

static bool is_sheet(const cal_table *table)
{
    return cal_is_one_of(table->format, CAL_NAMES("csv", "parquet"));
}

bool cal_table_is_json(const cal_table *table)
{
    return table->kind == CAL_TABLE_DOCUMENT ||
           (table->kind == CAL_TABLE_RECORDS && !is_sheet(table));
}

bool cal_is_index_name(const char *name)
{
    return !*name || !strncmp(name, "Unnamed: ", strlen("Unnamed: "));
}

const cal_column *cal_table_find(const cal_table *table, const char *name)
{
    CAL_EACH (column, table->columns, table->column_count)
        if (cal_equal(column->name, name))
            return column;
    return NULL;
}

/* Zeros are passed over, so that no product of some of the dimensions can overflow either. */
static bool array_bytes(const cal_tensor *array, uint64_t *out)
{
    int64_t size_bytes = (int64_t)cal_dtype_bytes(array->dtype);
    bool empty = false;
    for (int axis = 0; axis < array->shape.rank; axis++) {
        int64_t length = array->shape.dims[axis];
        empty |= length == 0;
        if (length < 0 || __builtin_mul_overflow(size_bytes, CAL_MAX(length, 1), &size_bytes))
            return false;
    }
    /* Rows of nothing cost no bytes, so the file's size does not bound their number. */
    if (empty && array->shape.dims[0] > (1 << 24))
        return false;
    *out = empty ? 0 : (uint64_t)size_bytes;
    return true;
}

cal_status cal_column_of_array(const cal_reading *reading, const cal_tensor *array, cal_extent data,
                               cal_column *out, cal_error *err)
{
    const cal_shape *shape = &array->shape;
    uint64_t size_bytes = 0;
    if (!array_bytes(array, &size_bytes) || size_bytes > data.size_bytes)
        return cal_fail(err, CAL_INVALID, "invalid_dataset",
                        "%s is truncated or damaged: it declares a %s array of shape %s but has "
                        "%" PRIu64 " bytes for it; write and upload it again",
                        reading->label, cal_dtype_name(array->dtype), cal_shape_text(shape).text,
                        data.size_bytes);
    cal_chunk chunk = {.rows = shape->rank ? (size_t)shape->dims[0] : 1,
                       .rank = CAL_MAX(shape->rank - 1, 0),
                       .dtype = array->dtype};
    chunk.dims = cal_arena_copy(reading->arena, shape->dims + 1, chunk.rank, sizeof(int64_t));
    chunk.stride_bytes = chunk.rows ? size_bytes / chunk.rows : 0;
    chunk.extent = cal_extent_slice(data, 0, chunk.stride_bytes);
    *out = (cal_column){.name = array->name, .scalar = shape->rank == 0};
    CAL_PUSH(out->chunks, out->chunk_count, chunk);
    return CAL_OK;
}

cal_column cal_column_of_problem(const char *name, const char *problem)
{
    cal_column column = {.name = name, .scalar = true};
    CAL_PUSH(column.chunks, column.chunk_count, (cal_chunk){.rows = 1, .problem = problem});
    return column;
}

cal_chunk cal_chunk_of_text(cal_extent first_row, size_t rows, uint64_t stride_bytes)
{
    return (cal_chunk){.rows = rows,
                       .extent = cal_extent_slice(first_row, 0, sizeof(cal_text)),
                       .stride_bytes = stride_bytes,
                       .dtype = CAL_STRING,
                       .medium = CAL_TEXT,
                       .problem = "holds text, which only a model that takes token ids can use; "
                                  "write numbers without quotes"};
}

static bool extend(cal_chunk *last, const cal_chunk *row)
{
    if (last->first_row + last->rows != row->first_row || last->dims != row->dims ||
        last->rank != row->rank || last->dtype != row->dtype || last->problem != row->problem)
        return false;
    uint64_t distance_bytes = row->extent.offset - last->extent.offset;
    if (last->rows == 1)
        last->stride_bytes = distance_bytes;
    if (row->extent.size_bytes > 0 && distance_bytes != last->rows * last->stride_bytes)
        return false;
    last->rows++;
    return true;
}

void cal_column_add_row(cal_column *column, cal_chunk row, const cal_shape *shape, cal_arena *arena)
{
    cal_chunk *last = column->chunk_count ? &column->chunks[column->chunk_count - 1] : NULL;
    bool alike = last && last->rank == shape->rank;
    for (int axis = 0; alike && axis < shape->rank; axis++)
        alike = last->dims[axis] == shape->dims[axis];
    row.rank = shape->rank;
    row.dims =
        alike ? last->dims : cal_arena_copy(arena, shape->dims, (size_t)row.rank, sizeof *row.dims);
    if (!last || !extend(last, &row))
        CAL_PUSH(column->chunks, column->chunk_count, row);
}

static bool continues(const cal_column *column, const cal_column *later)
{
    const cal_chunk *a = column->chunks, *b = later->chunks;
    return cal_equal(column->name, later->name) && a->dtype == b->dtype &&
           a->problem == b->problem && a->stride_bytes == b->stride_bytes && a->rows > 0 &&
           b->extent.offset == a->extent.offset + a->rows * a->stride_bytes;
}

bool cal_table_append(cal_table *table, const cal_table *later)
{
    if (!cal_equal(table->format, "csv") || !cal_equal(later->format, "csv") ||
        table->column_count != later->column_count || table->headless != later->headless)
        return false;
    for (size_t i = 0; i < table->column_count; i++)
        if (!continues(&table->columns[i], &later->columns[i]))
            return false;
    for (size_t i = 0; i < table->column_count; i++) {
        cal_column *column = &table->columns[i];
        column->chunks->rows += later->records;
        column->chunks->whole &= later->columns[i].chunks->whole;
        column->blank &= later->columns[i].blank;
        column->counts &= later->columns[i].counts;
    }
    table->records += later->records;
    CAL_PUSH(table->later_paths, table->later_count, later->path);
    return true;
}

size_t cal_column_rows(const cal_column *column)
{
    const cal_chunk *last = &column->chunks[column->chunk_count - 1];
    return last->first_row + last->rows;
}

const cal_chunk *cal_column_chunk(const cal_column *column, size_t row)
{
    size_t low = 0, high = column->chunk_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const cal_chunk *chunk = &column->chunks[middle];
        if (row < chunk->first_row)
            high = middle;
        else if (row - chunk->first_row >= chunk->rows)
            low = middle + 1;
        else
            return chunk;
    }
    return NULL;
}

const char *cal_column_problem(const cal_column *column)
{
    return column->chunks[0].problem;
}

bool cal_column_holds_text(const cal_column *column)
{
    /* The first rows may be null. */
    CAL_EACH (chunk, column->chunks, column->chunk_count)
        if (chunk->medium == CAL_TEXT || !chunk->problem)
            return chunk->medium == CAL_TEXT;
    return false;
}

bool cal_column_holds_files(const cal_column *column)
{
    return column->chunks[0].medium == CAL_IMAGE || column->chunks[0].medium == CAL_SOUND;
}

cal_dtype cal_chunk_dtype(const cal_chunk *chunk)
{
    return chunk->whole ? CAL_I64 : chunk->dtype;
}

cal_shape cal_chunk_shape(const cal_chunk *chunk)
{
    cal_shape shape = {.rank = chunk->rank};
    for (int axis = 0; axis < chunk->rank; axis++)
        shape.dims[axis] = chunk->dims[axis];
    return shape;
}

cal_dtype cal_dtype_common(cal_dtype a, cal_dtype b)
{
    if (a == b || a == CAL_UNDEFINED || b == CAL_UNDEFINED)
        return a == CAL_UNDEFINED ? b : a;
    return cal_dtype_is_float(a) || cal_dtype_is_float(b) ? CAL_F64 : CAL_I64;
}

cal_cell_label cal_path_text(const char *path)
{
    cal_cell_label label = {"the data set"};
    if (path)
        (void)snprintf(label.text, sizeof label.text, "'%.300s'", path);
    return label;
}

cal_cell_label cal_cell_text(const cal_cell *cell)
{
    const cal_table *table = cell->table;
    if (table->kind == CAL_TABLE_FILES && cell->column == table->columns)
        return cal_path_text(cell->column->chunks[cell->row].path);
    char array[128] = "the array", record[48] = "";
    if (*cell->column->name)
        (void)snprintf(array, sizeof array, "%s '%.100s'", is_sheet(table) ? "column" : "array",
                       cell->column->name);
    if (table->kind == CAL_TABLE_RECORDS &&
        (!is_sheet(table) || cal_column_holds_files(cell->column)))
        (void)snprintf(record, sizeof record, "record %zu of ", cell->row + 1);
    cal_cell_label label;
    (void)snprintf(label.text, sizeof label.text, "%s in %s%.300s%s", array, record, table->label,
                   table->later_count ? " or a file after it" : "");
    return label;
}

void cal_note(json_t *notes, const char *code, const char *format, ...)
{
    for (size_t i = 0; i < json_array_size(notes); i++)
        if (cal_equal(cal_json_string_at(json_array_get(notes, i), "code"), code))
            return;
    char detail[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    cal_warn(notes, code, "%s", detail);
}

static cal_status unusable(const cal_cell *cell, const char *problem, cal_error *err)
{
    return cal_fail(err, CAL_INVALID, "invalid_dataset", "%s %s", cal_cell_text(cell).text,
                    problem);
}

static cal_status describe_whole(const cal_cell *cell, cal_tensor *out, cal_error *err)
{
    const cal_column *column = cell->column;
    cal_shape row = cal_chunk_shape(&column->chunks[0]);
    CAL_EACH (chunk, column->chunks, column->chunk_count) {
        cal_shape other = cal_chunk_shape(chunk);
        if (chunk->problem)
            return unusable(cell, chunk->problem, err);
        if (!cal_shape_equal(&row, &other))
            return unusable(cell, "has rows of differing shapes; make it rectangular", err);
        out->dtype = cal_dtype_common(out->dtype, chunk->dtype);
    }
    if (!column->scalar) {
        out->shape = (cal_shape){row.rank + 1, {(int64_t)cal_column_rows(column)}};
        memcpy(out->shape.dims + 1, row.dims, (size_t)row.rank * sizeof *row.dims);
    }
    return CAL_OK;
}

cal_status cal_cell_describe(const cal_cell *cell, cal_tensor *out, cal_error *err)
{
    *out = (cal_tensor){.name = cell->column->name};
    if (cell->whole)
        return describe_whole(cell, out, err);
    const cal_chunk *chunk = cal_column_chunk(cell->column, cell->row);
    if (!chunk)
        return cal_fail(err, CAL_INVALID, "missing_input",
                        "%s is missing, though other records have it; give it in every record",
                        cal_cell_text(cell).text);
    if (chunk->problem)
        return unusable(cell, chunk->problem, err);
    out->dtype = cal_chunk_dtype(chunk);
    out->shape = cal_chunk_shape(chunk);
    return CAL_OK;
}

/* Makes stored values native: in this machine's byte order, and booleans 0 or 1. */
static void normalize(const cal_chunk *chunk, uint8_t *bytes, size_t size_bytes)
{
    size_t item_bytes = cal_dtype_bytes(chunk->dtype);
    for (size_t at = 0; chunk->swapped && at < size_bytes; at += item_bytes) {
        for (size_t low = at, high = at + item_bytes - 1; low < high; low++, high--) {
            uint8_t byte = bytes[low];
            bytes[low] = bytes[high];
            bytes[high] = byte;
        }
    }
    for (size_t at = 0; chunk->dtype == CAL_BOOL && at < size_bytes; at++)
        bytes[at] = bytes[at] != 0;
}

typedef struct {
    const cal_cell *cell;
    cal_dtype dtype;
    const char *user;
    uint8_t *next;
} destination;

static cal_status read_values(const cal_chunk *chunk, cal_extent values, destination *to,
                              cal_error *err)
{
    if (chunk->dtype == to->dtype) {
        CAL_TRY(cal_extent_read(values, 0, to->next, values.size_bytes, err));
        normalize(chunk, to->next, values.size_bytes);
        to->next += values.size_bytes;
        return CAL_OK;
    }
    CAL_AUTO uint8_t *block = cal_alloc(CAL_MIN(values.size_bytes + 1, BLOCK_BYTES), 1);
    for (uint64_t at = 0; at < values.size_bytes; at += BLOCK_BYTES) {
        size_t size_bytes = CAL_MIN(values.size_bytes - at, BLOCK_BYTES);
        size_t count = size_bytes / cal_dtype_bytes(chunk->dtype);
        CAL_TRY(cal_extent_read(values, at, block, size_bytes, err));
        normalize(chunk, block, size_bytes);
        double misfit = 0;
        if (!cal_cast(chunk->dtype, block, to->dtype, to->next, count, &misfit))
            return cal_fail(err, CAL_INVALID, "type_mismatch",
                            "%s is %s and holds %.10g, but '%s' has type %s, which cannot hold "
                            "that; check that it is the right array, and convert it to %s yourself",
                            cal_cell_text(to->cell).text, cal_dtype_name(chunk->dtype), misfit,
                            to->user, cal_dtype_name(to->dtype), cal_dtype_name(to->dtype));
        to->next += count * cal_dtype_bytes(to->dtype);
    }
    return CAL_OK;
}

static cal_extent row_of(const cal_chunk *chunk, size_t row)
{
    cal_extent extent = chunk->extent;
    extent.offset += (row - chunk->first_row) * chunk->stride_bytes;
    return extent;
}

cal_status cal_cell_read(const cal_cell *cell, cal_dtype dtype, const char *user, void *out,
                         cal_error *err)
{
    destination to = {cell, dtype, user, out};
    if (!cell->whole) {
        const cal_chunk *chunk = cal_column_chunk(cell->column, cell->row);
        return read_values(chunk, row_of(chunk, cell->row), &to, err);
    }
    /* Only records interleave their columns, and those are never read whole. */
    CAL_EACH (chunk, cell->column->chunks, cell->column->chunk_count) {
        cal_extent values = chunk->extent;
        values.size_bytes *= chunk->rows;
        CAL_TRY(read_values(chunk, values, &to, err));
    }
    return CAL_OK;
}

size_t cal_chunk_read_start(const cal_chunk *chunk, double *out, size_t most)
{
    size_t item_bytes = cal_dtype_bytes(chunk->dtype), count = 0;
    cal_column column = {.name = ""};
    cal_cell cell = {&(cal_table){.label = ""}, &column, 0, false};
    destination to = {&cell, CAL_F64, "", (uint8_t *)out};
    for (size_t row = 0; row < CAL_MIN(chunk->rows, FIRST_ROWS) && count < most; row++) {
        cal_extent values = row_of(chunk, chunk->first_row + row);
        values.size_bytes = CAL_MIN(values.size_bytes, (most - count) * item_bytes);
        if (read_values(chunk, values, &to, &(cal_error){0}) != CAL_OK)
            break;
        count += values.size_bytes / item_bytes;
    }
    return count;
}

cal_status cal_cell_file(const cal_cell *cell, cal_extent *out, cal_error *err)
{
    const cal_chunk *chunk = cal_column_chunk(cell->column, cell->row);
    *out = chunk->extent;
    if (cell->table->kind == CAL_TABLE_FILES)
        return CAL_OK;
    CAL_TRY(cal_extent_read(row_of(chunk, cell->row), 0, out, sizeof *out, err));
    return out->size_bytes ? CAL_OK : unusable(cell, "has no bytes; embed the file itself", err);
}

cal_status cal_cell_read_text(const cal_cell *cell, cal_text *out, cal_error *err)
{
    *out = (cal_text){0};
    const cal_chunk *chunk = cal_column_chunk(cell->column, cell->row);
    if (!chunk || chunk->medium != CAL_TEXT)
        return CAL_OK;
    if (chunk->undecoded)
        return cal_fail(err, CAL_INVALID, "invalid_encoding", "%s %s", cal_cell_text(cell).text,
                        chunk->problem);
    return cal_extent_read(row_of(chunk, cell->row), 0, out, sizeof *out, err);
}
