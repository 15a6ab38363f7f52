/* What can be said of a data set before a model gives its arrays a meaning. */
#include "engine/base/json.h"
#include "engine/base/map.h"
#include "engine/data/formats/choice.h"
#include "engine/data/image/image.h"
#include "engine/data/sound/recording.h"

enum { MAX_LISTED_ARRAYS = 256, MANY_LINES = 20, LONG_DOCUMENT_BYTES = 32 << 10 };

/* One name's arrays in all tables: the first axis is their total, and others that vary are -1. */
typedef struct {
    cal_tensor arrays[MAX_LISTED_ARRAYS];
    size_t count;
    cal_map by_name;
} listing;

static bool is_usable(const cal_column *column)
{
    return !cal_column_problem(column) || cal_column_holds_text(column) ||
           cal_column_holds_files(column);
}

/* Extra arrays may have any length, so the one that holds the most speaks for the table. */
static const cal_column *main_column(const cal_table *table)
{
    const cal_column *best = NULL;
    uint64_t best_bytes = 0;
    CAL_EACH (column, table->columns, table->column_count) {
        uint64_t size_bytes = column->scalar ? 0 : 1;
        CAL_EACH (chunk, column->chunks, column->scalar ? 0 : column->chunk_count)
            size_bytes += chunk->rows * (chunk->problem ? 1 : chunk->extent.size_bytes);
        if (is_usable(column) && (!best || size_bytes > best_bytes)) {
            best = column;
            best_bytes = size_bytes;
        }
    }
    return best;
}

static size_t count_samples(const cal_table *table)
{
    const cal_column *column = main_column(table);
    if (!column)
        return 0;
    if (table->kind == CAL_TABLE_RECORDS)
        return table->records;
    if (column->chunks[0].medium == CAL_RAW_BYTES)
        return column->chunks[0].rows > 0;
    /* A list of bare numbers on one line is far likelier one sample than many. */
    size_t rows = cal_column_rows(column);
    bool has_texts = false;
    CAL_EACH (other, table->columns, table->column_count)
        has_texts |= !other->scalar && cal_column_holds_text(other);
    return table->one_line && column->chunks[0].rank == 0 && !has_texts ? CAL_MIN(rows, 1) : rows;
}

static void list_chunk(listing *list, const cal_column *column, const cal_chunk *chunk)
{
    cal_shape shape = {column->scalar ? 0 : chunk->rank + 1, {0}};
    for (int axis = 0; axis < chunk->rank; axis++)
        shape.dims[axis + 1] = chunk->dims[axis];
    if (chunk->medium == CAL_IMAGE)
        shape = (cal_shape){4, {0, -1, -1, 3}};
    if (chunk->medium == CAL_SOUND)
        shape = (cal_shape){2, {0, -1}};

    cal_tensor *array = cal_map_get(&list->by_name, column->name);
    if (!array && list->count == MAX_LISTED_ARRAYS)
        return;
    if (!array) {
        array = &list->arrays[list->count++];
        *array = (cal_tensor){.name = column->name, .shape = shape};
        cal_map_put(&list->by_name, column->name, array);
    }
    array->dtype = cal_dtype_common(array->dtype, cal_chunk_dtype(chunk));
    if (array->shape.rank != shape.rank)
        array->shape.rank = -1;
    array->shape.dims[0] += (int64_t)chunk->rows;
    for (int axis = 1; axis < array->shape.rank; axis++)
        if (array->shape.dims[axis] != shape.dims[axis])
            array->shape.dims[axis] = -1;
}

static void list_table(listing *list, const cal_table *table)
{
    CAL_EACH (column, table->columns, table->column_count)
        CAL_EACH (chunk, column->chunks, column->chunk_count)
            if (!chunk->problem || chunk->medium != CAL_NUMBERS)
                list_chunk(list, column, chunk);
}

static json_t *listing_json(const listing *list)
{
    json_t *arrays = json_array();
    CAL_EACH (array, list->arrays, list->count)
        json_array_append_new(arrays, json_pack("{s:o, s:s, s:o}", "name",
                                                cal_json_text(*array->name ? array->name : NULL),
                                                "dtype", cal_dtype_name(array->dtype), "shape",
                                                cal_shape_json(&array->shape)));
    return arrays;
}

static cal_status explain_emptiness(const cal_dataset *dataset, cal_error *err)
{
    const cal_table *table = dataset->tables;
    if (dataset->table_count > 0 && table->column_count > 0 && !main_column(table)) {
        cal_cell cell = {table, table->columns, table->columns[0].chunks[0].first_row, false};
        cal_tensor array;
        CAL_TRY(cal_cell_describe(&cell, &array, err));
    }
    return cal_fail(err, CAL_INVALID, "empty_dataset",
                    "the data set is empty: it has no samples; the first axis of each array counts "
                    "them, so send at least one");
}

/* JSON with no list in it is likely a file of settings. Beside images or recordings, any JSON is
 * likely their annotation. */
static cal_file_use likely_use(const void *user, const cal_table *table)
{
    const bool *has_media = user;
    const cal_column *column = main_column(table);
    if (!column || count_samples(table) == 0 ||
        (cal_table_is_json(table) && (column->scalar || *has_media)))
        return CAL_USE_NONE;
    CAL_EACH (other, table->columns, table->column_count)
        if (cal_column_holds_files(other))
            return other->chunks->medium == CAL_IMAGE ? CAL_USE_IMAGES : CAL_USE_SOUND;
    if (cal_column_holds_text(column))
        return CAL_USE_TEXT;
    return cal_table_is_json(table) && column->chunks->rank > 0 ? CAL_USE_NAMED : CAL_USE_NUMBERS;
}

static cal_status choose_likeliest(cal_dataset *dataset, cal_error *err)
{
    size_t counts[CAL_HOLDS_SOUND + 1] = {0};
    CAL_EACH (file, dataset->files, dataset->file_count)
        counts[file->contents]++;
    size_t images = counts[CAL_HOLDS_IMAGE], recordings = counts[CAL_HOLDS_SOUND];
    bool has_media = images + recordings > 0;
    cal_takes takes = {.images = images >= recordings ? CAL_TAKES_SURELY : CAL_TAKES_IF_ALONE,
                       .sound = images >= recordings ? CAL_TAKES_IF_ALONE : CAL_TAKES_SURELY,
                       .text = true,
                       .use_of = likely_use,
                       .user = &has_media,
                       .lenient = true};
    return cal_dataset_choose(dataset, &takes, err);
}

static cal_status verify_files(const cal_dataset *dataset, cal_error *err)
{
    const cal_table *files = dataset->request.verify ? cal_dataset_files(dataset) : NULL;
    const cal_limits *limits = &dataset->request.limits;
    CAL_EACH (file, files ? files->columns->chunks : NULL, files ? files->records : 0) {
        cal_cell_label label = cal_path_text(file->path);
        CAL_TRY(
            file->medium == CAL_SOUND
                ? cal_recording_describe(file->extent, label.text, limits, &(cal_recording){0}, err)
                : cal_image_read(file->extent, label.text, limits, false, &(cal_image){0}, err));
    }
    return CAL_OK;
}

cal_status cal_dataset_describe(cal_dataset *dataset, json_t **out, cal_error *err)
{
    CAL_TRY(choose_likeliest(dataset, err));
    CAL_TRY(verify_files(dataset, err));
    CAL_AUTO listing *list = cal_alloc(1, sizeof *list);
    size_t samples = 0;
    bool documents = cal_dataset_has_documents(dataset);
    CAL_EACH (table, dataset->tables, dataset->table_count) {
        size_t count = count_samples(table);
        samples += documents && table->kind == CAL_TABLE_TEXT ? count > 0 : count;
        if (count > 0)
            list_table(list, table);
    }
    cal_map_clear(&list->by_name);
    if (samples == 0)
        return explain_emptiness(dataset, err);
    *out = json_pack("{s:s, s:I, s:o, s:O}", "format", dataset->format, "samples",
                     (json_int_t)samples, "arrays", listing_json(list), "warnings", dataset->notes);
    return CAL_OK;
}

/* Documents are short, or are parted into paragraphs throughout. A stray blank line in a list makes
 * none, and a long file taken as one sample would lose all but its start. */
bool cal_dataset_has_documents(const cal_dataset *dataset)
{
    size_t files = 0, lines = 0, breaks = 0;
    uint64_t size_bytes = 0;
    CAL_EACH (table, dataset->tables, dataset->table_count) {
        if (table->kind == CAL_TABLE_TEXT) {
            files++;
            lines += table->records;
            breaks += table->breaks;
            size_bytes += table->text.size_bytes;
        }
    }
    return files > 1 && (lines < MANY_LINES * files ||
                         (lines < MANY_LINES * breaks && size_bytes < LONG_DOCUMENT_BYTES * files));
}
