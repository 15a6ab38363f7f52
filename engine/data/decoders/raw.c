/* Files of bare values. They become arrays of the type and shape of the input that they feed. */
#include "engine/data/decoders/decoders.h"

static bool is_raw(const cal_column *column)
{
    return column && column->chunks[0].medium == CAL_RAW_BYTES;
}

static bool suits(const cal_binding *binding, const cal_bound_table *part)
{
    (void)binding;
    return part->table->column_count > 0 && is_raw(part->table->columns);
}

/* 0 if the input leaves that open. */
static double sample_bytes(const cal_port *input)
{
    double size_bytes = input->shape.rank < 0 ? 0 : (double)cal_dtype_bytes(input->dtype);
    for (int axis = 1; axis < input->shape.rank; axis++)
        size_bytes *= (double)CAL_MAX(input->shape.dims[axis], 0);
    return size_bytes;
}

bool cal_raw_fills(const cal_port *input, size_t size_bytes)
{
    double row_bytes = sample_bytes(input);
    return row_bytes > 0 && row_bytes <= (double)size_bytes && size_bytes % (size_t)row_bytes == 0;
}

static cal_status give_shape(cal_binding *binding, const cal_bound_table *part,
                             const cal_port *input, const cal_column **column, cal_error *err)
{
    const cal_chunk *bytes = (*column)->chunks;
    cal_cell_label label = cal_path_text((*column)->path);
    cal_tensor array = {(*column)->name, input->dtype, input->shape, NULL};
    double row_bytes = sample_bytes(input);
    if (row_bytes == 0)
        return cal_fail(err, CAL_INVALID, "shape_mismatch",
                        "%s is raw values, and input '%s' %s does not fix the shape of a sample; "
                        "save them as npy",
                        label.text, input->name, cal_shape_text(&input->shape).text);
    if (!cal_raw_fills(input, bytes->rows))
        return cal_fail(err, CAL_INVALID, "shape_mismatch",
                        "%s has %zu bytes, but a sample of input '%s', %s %s, has %.0f; write "
                        "whole samples of that type, or save them as npy",
                        label.text, bytes->rows, input->name, cal_dtype_name(input->dtype),
                        cal_shape_text(&input->shape).text, row_bytes);
    array.shape.rank = CAL_MAX(array.shape.rank, 1);
    array.shape.dims[0] = (int64_t)(bytes->rows / (size_t)row_bytes);
    cal_binding_note(binding, "raw_values",
                     "raw files state neither type nor shape, so %s was read as input '%s' takes "
                     "it: little-endian %s %s",
                     label.text, input->name, cal_dtype_name(array.dtype),
                     cal_shape_text(&array.shape).text);

    cal_reading reading = {.label = part->table->label, .arena = binding->arena};
    cal_column shaped;
    CAL_TRY(cal_column_of_array(&reading, &array, cal_extent_slice(bytes->extent, 0, bytes->rows),
                                &shaped, err));
    CAL_AUTO cal_chunk *chunk = shaped.chunks;
    shaped.chunks = cal_arena_copy(binding->arena, chunk, 1, sizeof *chunk);
    shaped.path = (*column)->path;
    *column = cal_arena_copy(binding->arena, &shaped, 1, sizeof shaped);
    return CAL_OK;
}

static cal_status bind(cal_binding *binding, cal_bound_table *part, cal_error *err)
{
    for (size_t i = 0; i < binding->slot_count; i++)
        if (is_raw(part->sources[i].column))
            CAL_TRY(
                give_shape(binding, part, &binding->slots[i].port, &part->sources[i].column, err));
    return CAL_OK;
}

const cal_decoder cal_raw_decoder = {.suits = suits, .bind = bind};
