/* Parquet, through DuckDB. One query lists the columns and one the row groups. The rest cast each
 * column to the plainest type that holds it, and their rows are written to the spills. DuckDB reads
 * a hundred thousand rows ahead, however large they are, so each query asks for few row groups. */
#include "engine/base/text.h"
#include "engine/data/formats/buffer.h"
#include "engine/data/formats/duckdb.h"
#include "engine/data/formats/foreign.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { MAX_COLUMNS = 1 << 14, MAX_GROUP_MIB = 2048, COPY_BYTES = 1 << 20, BATCH_BYTES = 8 << 20 };

/* Each query parses the whole footer again, which has an entry for each column of each row group.
 * So a query covers at least this much for each entry, about what the entry itself takes in memory,
 * and the time stays in proportion to the file. */
enum { BATCH_BYTES_PER_ENTRY = 1024 };

/* How a column comes out of a query. */
typedef struct {
    cal_medium medium; /* CAL_RAW_BYTES for files, until the first shows what they are */
    cal_dtype dtype;
    int rank;            /* of a row of numbers */
    const char *problem; /* why it is not read */
    size_t missing;
    size_t counted; /* its first rows, as far as they count up by one from `first`, 0 or 1 */
    uint64_t first;
} field;

typedef struct {
    const cal_reading *reading;
    cal_table *table;
    field *fields; /* one for each of the table's columns */
    size_t field_count, listed;
    cal_buffer selection;
    uint64_t *batch_ends; /* the row after the last of each query */
    size_t batch_count;
    double batch_bytes, all_bytes; /* expanded, of the last batch and of all */
} indexer;

static void indexer_clear(indexer *ix)
{
    free(ix->fields);
    free(ix->batch_ends);
    cal_buffer_clear(&ix->selection);
}

static char *text_at(const cal_duckdb_column *column, size_t row)
{
    size_t size_bytes = 0;
    const char *bytes = cal_duckdb_bytes(column, row, &size_bytes);
    return cal_format("%.*s", (int)size_bytes, bytes);
}

/* Whether a type such as STRUCT(bytes BLOB, "path" VARCHAR) has the field. */
static bool has_field(const char *type, const char *name, const char *field_type)
{
    for (const char *at = type; !strncmp(type, "STRUCT(", 7) && (at = strpbrk(at, "( "));) {
        at += 1 + (at[1] == '"');
        if (strncmp(at, name, strlen(name)) != 0)
            continue;
        const char *rest = at + strlen(name) + (at[strlen(name)] == '"');
        if (*rest == ' ' && !strncmp(rest + 1, field_type, strlen(field_type)))
            return true;
    }
    return false;
}

/* Returns the SQL that reads column `place`, whose type is `rank` lists deep. The caller frees it.
 */
static char *plan_field(size_t place, const char *type, int rank, field *out)
{
    static const char brackets[] = "[][][][][][][][][][][]";
    bool is_integer = cal_is_one_of(type, CAL_NAMES("BOOLEAN", "TINYINT", "SMALLINT", "INTEGER",
                                                    "BIGINT", "UTINYINT", "USMALLINT", "UINTEGER"));
    bool is_real = cal_is_one_of(type, CAL_NAMES("FLOAT", "DOUBLE", "UBIGINT")) ||
                   !strncmp(type, "DECIMAL", strlen("DECIMAL"));
    if ((is_integer || is_real) && rank < CAL_MAX_RANK) {
        *out = (field){CAL_NUMBERS, is_real ? CAL_F64 : CAL_I64, .rank = rank};
        return cal_format("#%zu::%s%.*s", place, is_real ? "DOUBLE" : "BIGINT", 2 * rank, brackets);
    }
    *out = (field){.medium = CAL_RAW_BYTES};
    if (rank == 0 && cal_equal(type, "BLOB"))
        return cal_format("#%zu", place);
    if (rank == 0 && has_field(type, "bytes", "BLOB"))
        return cal_format("struct_extract(#%zu, 'bytes')", place);
    *out = (field){.medium = CAL_TEXT};
    if (rank == 0 && cal_equal(type, "VARCHAR"))
        return cal_format("#%zu", place);
    /* A chat gives the text of its turns, as in JSON. */
    for (const char *const *key = CAL_NAMES("content", "value", "text"); rank == 1 && *key; key++)
        if (has_field(type, *key, "VARCHAR"))
            return cal_format("list_aggr(list_transform(#%zu, turn -> struct_extract(turn, '%s')), "
                              "'string_agg', chr(10))",
                              place, *key);
    *out = (field){.problem = "holds neither numbers, lists of numbers, text nor embedded files; "
                              "convert it to one of those"};
    return cal_strdup("NULL");
}

static cal_status add_fields(void *user, const cal_duckdb_column *columns, size_t rows,
                             cal_error *err)
{
    indexer *ix = user;
    for (size_t row = 0; row < rows; row++) {
        CAL_AUTO char *name = text_at(&columns[0], row);
        CAL_AUTO char *type = text_at(&columns[1], row);
        if (++ix->listed > MAX_COLUMNS)
            return cal_fail(err, CAL_TOO_LARGE, "table_too_large",
                            "%s has more than %d columns, which is the limit for Parquet; save "
                            "them as one column of lists",
                            ix->reading->label, MAX_COLUMNS);
        if (!strncmp(name, "__index_level_", strlen("__index_level_")) || /* pandas' index */
            (ix->field_count == 0 && cal_is_index_name(name)))
            continue;
        int rank = 0;
        for (char *end = type + strlen(type); end > type + 2 && cal_equal(end - 2, "[]"); rank++)
            *(end -= 2) = '\0';
        field planned;
        CAL_AUTO char *sql = plan_field(ix->listed, type, rank, &planned);
        cal_buffer_add(&ix->selection, ", ", ix->field_count ? 2 : 0);
        cal_buffer_add(&ix->selection, sql, strlen(sql));
        CAL_PUSH(ix->fields, ix->field_count, planned);
        CAL_PUSH(ix->table->columns, ix->table->column_count,
                 (cal_column){.name = cal_arena_format(ix->reading->arena, "%s", name)});
    }
    return CAL_OK;
}

static cal_status check_room(const indexer *ix, double coming_bytes, cal_error *err)
{
    const cal_reading *reading = ix->reading;
    uint64_t used_bytes =
        reading->spill->size_bytes + reading->strings->size_bytes + reading->lists->size_bytes;
    if ((double)used_bytes + coming_bytes <= (double)reading->limits.expanded_bytes)
        return CAL_OK;
    return cal_fail(err, CAL_TOO_LARGE, "table_too_large",
                    "%s expands to more than the limit of %" PRIu64
                    " bytes; send fewer rows, or raise the limit on expanded archive size",
                    reading->label, reading->limits.expanded_bytes);
}

/* The footer states the sizes, so a file past a limit is refused before any of it is expanded. */
static cal_status add_groups(void *user, const cal_duckdb_column *columns, size_t rows,
                             cal_error *err)
{
    indexer *ix = user;
    for (size_t group = 0; group < rows; group++) {
        double size_bytes = ((const double *)columns[0].values)[group];
        if (size_bytes > MAX_GROUP_MIB * 0x1p20)
            return cal_fail(err, CAL_TOO_LARGE, "table_too_large",
                            "%s has a row group over the limit of %d MiB; write it with a smaller "
                            "row_group_size",
                            ix->reading->label, MAX_GROUP_MIB);
        double entries = ((const double *)columns[2].values)[group];
        if (ix->batch_count == 0 ||
            ix->batch_bytes + size_bytes > fmax(BATCH_BYTES, entries * BATCH_BYTES_PER_ENTRY)) {
            uint64_t start = ix->batch_count ? ix->batch_ends[ix->batch_count - 1] : 0;
            CAL_PUSH(ix->batch_ends, ix->batch_count, start);
            ix->batch_bytes = 0;
        }
        ix->batch_ends[ix->batch_count - 1] += ((const uint64_t *)columns[1].values)[group];
        ix->batch_bytes += size_bytes;
        ix->all_bytes += size_bytes;
    }
    return check_room(ix, ix->all_bytes, err);
}

/* Writes the numbers of a list in C order, and notes its length in *shape. */
static cal_status write_list(const indexer *ix, const cal_duckdb_column *lists, size_t index,
                             int axis, cal_shape *shape, cal_chunk *row, cal_error *err)
{
    bool is_null = cal_duckdb_is_null(lists, index);
    cal_duckdb_list list =
        is_null ? (cal_duckdb_list){0} : ((const cal_duckdb_list *)lists->values)[index];
    cal_duckdb_column items = cal_duckdb_items(lists);
    if (shape->dims[axis] >= 0 && shape->dims[axis] != (int64_t)list.count)
        row->problem = "has lists of differing lengths within one sample; make it rectangular";
    shape->dims[axis] = (int64_t)list.count;
    for (size_t i = list.first; i < list.first + list.count; i++) {
        is_null |= cal_duckdb_is_null(&items, i);
        if (axis + 1 < shape->rank)
            CAL_TRY(write_list(ix, &items, i, axis + 1, shape, row, err));
    }
    if (is_null)
        row->problem = "holds null; give a number, or NaN for a missing one";
    if (axis + 1 < shape->rank || list.count == 0)
        return CAL_OK;
    return cal_spill_append(ix->reading->lists, (const int64_t *)items.values + list.first,
                            list.count * sizeof(int64_t), &row->extent, err);
}

static cal_status write_number(const indexer *ix, field *f, const cal_duckdb_column *column,
                               size_t index, cal_chunk *row, cal_error *err)
{
    static const double missing = NAN;
    bool is_null = cal_duckdb_is_null(column, index);
    f->missing += is_null;
    row->dtype = is_null ? CAL_F64 : f->dtype;
    if (row->dtype == CAL_I64 && f->counted == row->first_row) {
        uint64_t number = ((const uint64_t *)column->values)[index];
        f->first = f->counted ? f->first : number;
        f->counted += f->first <= 1 && number == f->first + f->counted;
    }
    const void *value = is_null ? &missing : (const double *)column->values + index;
    return cal_spill_append(ix->reading->spill, value, sizeof(double), &row->extent, err);
}

static cal_status write_bytes(const indexer *ix, field *f, const cal_duckdb_column *column,
                              size_t index, cal_chunk *row, cal_error *err)
{
    size_t size_bytes = 0;
    const char *bytes = cal_duckdb_bytes(column, index, &size_bytes);
    if (f->medium == CAL_TEXT && memchr(bytes, '\0', size_bytes))
        return cal_fail(err, CAL_INVALID, "invalid_encoding",
                        "%s has a NUL byte in the text of row %zu; remove it", ix->reading->label,
                        row->first_row + 1);
    cal_text text = {0};
    CAL_TRY(cal_spill_append(ix->reading->strings, bytes, size_bytes, &text.first, err));
    CAL_TRY(cal_spill_append(ix->reading->spill, &text, sizeof text, &row->extent, err));
    size_t first_row = row->first_row;
    *row = cal_chunk_of_text(row->extent, 1, 0);
    row->first_row = first_row;
    if (f->medium != CAL_RAW_BYTES || size_bytes == 0)
        return CAL_OK;
    const cal_file_format *format = NULL;
    CAL_TRY(cal_spill_flush(ix->reading->strings, err));
    CAL_TRY(cal_file_format_detect(text.first, NULL, &format, err));
    cal_file_contents contents =
        format ? format->contents : cal_foreign_of(text.first, ix->reading->arena).contents;
    f->medium = contents == CAL_HOLDS_IMAGE   ? CAL_IMAGE
                : contents == CAL_HOLDS_SOUND ? CAL_SOUND
                                              : CAL_NUMBERS;
    f->problem =
        f->medium == CAL_NUMBERS ? "holds bytes that are neither images nor recordings" : NULL;
    return CAL_OK;
}

static cal_status add_cell(indexer *ix, size_t place, const cal_duckdb_column *column, size_t index,
                           cal_error *err)
{
    field *f = &ix->fields[place];
    cal_chunk row = {.first_row = ix->table->records, .rows = 1, .dtype = f->dtype};
    cal_shape shape = {.rank = f->rank};
    for (int axis = 0; axis < f->rank; axis++)
        shape.dims[axis] = -1;
    if (f->problem)
        return CAL_OK;
    CAL_TRY(f->medium != CAL_NUMBERS ? write_bytes(ix, f, column, index, &row, err)
            : f->rank > 0            ? write_list(ix, column, index, 0, &shape, &row, err)
                                     : write_number(ix, f, column, index, &row, err));
    for (int axis = 0; axis < f->rank; axis++)
        shape.dims[axis] = CAL_MAX(shape.dims[axis], 0);
    cal_column_add_row(&ix->table->columns[place], row, &shape, ix->reading->arena);
    return CAL_OK;
}

static cal_status add_rows(void *user, const cal_duckdb_column *columns, size_t rows,
                           cal_error *err)
{
    indexer *ix = user;
    for (size_t row = 0; row < rows; row++, ix->table->records++) {
        for (size_t place = 0; place < ix->field_count; place++)
            CAL_TRY(add_cell(ix, place, &columns[place], row, err));
        CAL_TRY(check_room(ix, 0, err));
    }
    return CAL_OK;
}

static void finish_column(const cal_reading *reading, const field *f, cal_column *column)
{
    const char *problem = f->problem;
    column->counts = f->counted > 1 && f->counted == cal_column_rows(column);
    if (!problem && f->medium == CAL_RAW_BYTES)
        problem = "has only the paths of its files; embed them, or send the files themselves";
    if (problem || column->chunk_count == 0) {
        free(column->chunks);
        *column = cal_column_of_problem(column->name, problem ? problem : "is empty");
    } else if (f->medium == CAL_IMAGE || f->medium == CAL_SOUND) {
        CAL_EACH (chunk, column->chunks, column->chunk_count) {
            chunk->medium = f->medium;
            chunk->dtype = f->medium == CAL_IMAGE ? CAL_U8 : CAL_F32;
            chunk->problem = "holds images or recordings, which this input does not take";
        }
    } else if (f->missing) {
        cal_note(reading->notes, "cells_missing",
                 "column '%.100s' in %s has %zu cell(s) with no value, which were read as NaN",
                 column->name, reading->label, f->missing);
    }
}

static cal_status read_file(const cal_reading *reading, int fd, cal_table *out, cal_error *err)
{
    CAL_OWNED(cal_duckdb) db = NULL;
    CAL_SCOPED(indexer) ix = {.reading = reading, .table = out};
    CAL_TRY(cal_duckdb_open(reading->label, &db, err));
    CAL_AUTO char *file = cal_format("'/proc/self/fd/%d'", fd);
    CAL_AUTO char *fields = cal_format("DESCRIBE FROM read_parquet(%s)", file);
    CAL_TRY(cal_duckdb_query(db, fields, add_fields, &ix, err));
    CAL_AUTO char *groups =
        cal_format("SELECT sum(greatest(total_uncompressed_size, 8.0::DOUBLE * num_values)), "
                   "any_value(row_group_num_rows), sum(count(*)::DOUBLE) OVER () FROM "
                   "parquet_metadata(%s) GROUP BY row_group_id ORDER BY "
                   "row_group_id",
                   file);
    CAL_TRY(cal_duckdb_query(db, groups, add_groups, &ix, err));
    CAL_EACH (end, ix.batch_ends, ix.field_count ? ix.batch_count : 0) {
        CAL_AUTO char *rows =
            cal_format("SELECT %s FROM read_parquet(%s, file_row_number = true) WHERE "
                       "file_row_number >= %zu AND file_row_number < %" PRIu64,
                       ix.selection.bytes, file, out->records, *end);
        CAL_TRY(cal_duckdb_query(db, rows, add_rows, &ix, err));
    }
    for (size_t i = 0; i < ix.field_count; i++)
        finish_column(reading, &ix.fields[i], &out->columns[i]);
    return CAL_OK;
}

/* DuckDB reads whole files, so a member of an archive is copied to one. */
cal_status cal_parquet_index(const cal_reading *reading, cal_table *out, cal_error *err)
{
    *out = (cal_table){.format = "parquet", .kind = CAL_TABLE_RECORDS};
    cal_extent file = reading->file;
    if (!reading->path && file.fd != reading->spill->fd && file.offset == 0)
        return read_file(reading, file.fd, out, err);
    CAL_SCOPED(cal_spill) scratch = {.folder = reading->spill->folder};
    CAL_AUTO char *block = cal_alloc(COPY_BYTES, 1);
    cal_extent copy = {0};
    for (uint64_t done = 0; done == 0 || done < file.size_bytes; done += COPY_BYTES) {
        size_t size_bytes = CAL_MIN(file.size_bytes - done, COPY_BYTES);
        CAL_TRY(cal_extent_read(file, done, block, size_bytes, err));
        CAL_TRY(cal_spill_append(&scratch, block, size_bytes, &copy, err));
    }
    CAL_TRY(cal_spill_flush(&scratch, err));
    return read_file(reading, scratch.fd, out, err);
}
