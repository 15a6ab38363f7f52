#include "engine/data/formats/arrays.h"

#include "engine/data/formats/choice.h"

static cal_status read_group(const cal_table *table, size_t record, cal_tensors *out,
                             cal_error *err)
{
    CAL_EACH (column, table->columns, table->column_count) {
        cal_cell cell = {table, column, record, table->kind != CAL_TABLE_RECORDS};
        if (!cell.whole && !cal_column_chunk(column, record))
            continue;
        if (table->kind == CAL_TABLE_TEXT || column->chunks[0].medium == CAL_RAW_BYTES)
            return cal_fail(err, CAL_INVALID, "invalid_dataset",
                            "text and raw bytes are not activations; upload them as a data set and "
                            "call partial_fit, or send named arrays");
        if (!*column->name)
            return cal_fail(err, CAL_INVALID, "invalid_dataset",
                            "%s does not name a tensor; send an npz, a safetensors file or a JSON "
                            "object, with each array under its tensor's name",
                            cal_cell_text(&cell).text);
        cal_tensor array, *tensor = NULL;
        CAL_TRY(cal_cell_describe(&cell, &array, err));
        CAL_TRY(cal_tensors_add(out, array.name, CAL_F32, &array.shape, &tensor, err));
        CAL_TRY(cal_cell_read(&cell, CAL_F32, array.name, tensor->data, err));
    }
    return CAL_OK;
}

static cal_file_use use_of(const void *user, const cal_table *table)
{
    (void)user;
    return table->kind == CAL_TABLE_ARRAYS || cal_table_is_json(table) ? CAL_USE_NAMED
                                                                       : CAL_USE_NONE;
}

cal_status cal_arrays_read(const char *path, const char *scratch, const cal_limits *limits,
                           cal_arrays_visit visit, void *user, cal_error *err)
{
    static const char *const no_names[] = {NULL};
    cal_dataset_request request = {
        path, scratch, *limits, {.names = no_names, .everything = true}, .verify = true};
    CAL_OWNED(cal_dataset) dataset = NULL;
    CAL_TRY(cal_dataset_open(&request, &dataset, err));
    cal_takes takes = {.use_of = use_of,
                       .inputs = "those are not activations, which are named arrays",
                       .lenient = true};
    CAL_TRY(cal_dataset_choose(dataset, &takes, err));
    size_t total = 0;
    CAL_EACH (table, dataset->tables, dataset->table_count) {
        size_t groups = table->kind == CAL_TABLE_RECORDS ? table->records : 1;
        for (size_t group = 0; group < groups; group++) {
            CAL_SCOPED(cal_tensors) arrays = {0};
            CAL_TRY(read_group(table, group, &arrays, err));
            if (arrays.count > 0)
                CAL_TRY(visit(user, &arrays, err));
            total += arrays.count;
        }
    }
    if (total == 0)
        return cal_fail(err, CAL_INVALID, "empty_dataset",
                        "the file holds no arrays; send at least one, under its tensor's name");
    return CAL_OK;
}
