#include "engine/data/feed/batch_axis.h"

#include "engine/data/feed/shapes.h"

#include <string.h>

enum { BLOCK_BYTES = 16 << 20 };

/* An array as [steps, samples, step_bytes]: what lies before the batch axis, it, and what follows.
 */
typedef struct {
    size_t steps, samples, step_bytes;
} layout;

static layout layout_of(const cal_shape *shape, int axis, cal_dtype dtype)
{
    layout found = {1, (size_t)shape->dims[axis], cal_dtype_bytes(dtype)};
    for (int i = 0; i < shape->rank; i++)
        if (i != axis)
            *(i < axis ? &found.steps : &found.step_bytes) *= (size_t)shape->dims[i];
    return found;
}

bool cal_batch_axis_matches(const cal_slot *slot, const cal_shape *shape)
{
    const cal_shape *declared = &slot->port.shape;
    bool matches = slot->batch_axis > 0 && shape->rank == declared->rank;
    for (int axis = 0; matches && axis < shape->rank; axis++)
        matches = shape->dims[axis] > 0 && (axis == slot->batch_axis || declared->dims[axis] < 0 ||
                                            declared->dims[axis] == shape->dims[axis]);
    return matches;
}

static cal_shape shape_of(const cal_chunk *array)
{
    cal_shape row = cal_chunk_shape(array);
    return cal_shape_prepend((int64_t)array->rows, &row);
}

/* Copies a block of samples at a time, so memory does not grow with their number. */
static cal_status copy_by_sample(const cal_chunk *array, layout in, cal_spill *spill,
                                 cal_extent *out, cal_error *err)
{
    size_t sample_bytes = in.steps * in.step_bytes;
    size_t most = CAL_MIN(CAL_MAX(BLOCK_BYTES / sample_bytes, 1), in.samples);
    CAL_AUTO uint8_t *block = cal_try_alloc(most, sample_bytes, err);
    if (!block)
        return CAL_NO_MEMORY;
    cal_extent all = cal_extent_slice(array->extent, 0, in.samples * sample_bytes);
    for (size_t first = 0; first < in.samples; first += most) {
        size_t count = CAL_MIN(most, in.samples - first), run_bytes = count * in.step_bytes;
        for (size_t step = 0; step < in.steps; step++)
            CAL_TRY(cal_extent_read(all, (step * in.samples + first) * in.step_bytes,
                                    block + step * run_bytes, run_bytes, err));
        for (size_t sample = 0; sample < count; sample++)
            for (size_t step = 0; step < in.steps; step++)
                CAL_TRY(cal_spill_append(spill, block + step * run_bytes + sample * in.step_bytes,
                                         in.step_bytes, out, err));
    }
    return cal_spill_flush(spill, err);
}

/* A column has several chunks where arrays were appended to one file. */
static cal_status turn(cal_binding *binding, int axis, const cal_column **column, cal_error *err)
{
    cal_column *turned = cal_arena_copy(binding->arena, *column, 1, sizeof *turned);
    turned->chunks =
        cal_arena_copy(binding->arena, turned->chunks, turned->chunk_count, sizeof *turned->chunks);
    size_t rows = 0;
    CAL_EACH (chunk, turned->chunks, turned->chunk_count) {
        cal_shape shape = shape_of(chunk);
        layout in = layout_of(&shape, axis, chunk->dtype);
        cal_extent copy = {0};
        CAL_TRY(copy_by_sample(chunk, in, &binding->dataset->spill, &copy, err));
        shape = cal_shape_move_axis(&shape, axis, 0);
        chunk->first_row = rows;
        rows += chunk->rows = in.samples;
        chunk->stride_bytes = in.steps * in.step_bytes;
        chunk->extent = cal_extent_slice(copy, 0, chunk->stride_bytes);
        chunk->dims =
            cal_arena_copy(binding->arena, shape.dims + 1, (size_t)chunk->rank, sizeof *shape.dims);
    }
    *column = turned;
    return CAL_OK;
}

cal_status cal_batch_axis_bind(cal_binding *binding, cal_bound_table *part, cal_error *err)
{
    for (size_t i = 0;
         part->table->kind == CAL_TABLE_ARRAYS && !part->feeds && i < binding->input_count; i++) {
        const cal_slot *slot = &binding->slots[i];
        cal_source *source = &part->sources[i];
        bool matches = source->column && !source->decoder && !slot->carried_from;
        CAL_EACH (chunk, matches ? source->column->chunks : NULL, source->column->chunk_count) {
            cal_shape shape = shape_of(chunk);
            matches &= cal_batch_axis_matches(slot, &shape);
        }
        if (!matches)
            continue;
        cal_shape shape = shape_of(source->column->chunks);
        cal_binding_note(
            binding, "batch_axis",
            "input '%s' counts samples along axis %d, so the array %s in %s was read as "
            "%zu sample(s)",
            slot->port.name, slot->batch_axis, cal_shape_text(&shape).text, part->table->label,
            (size_t)shape.dims[slot->batch_axis]);
        CAL_TRY(turn(binding, slot->batch_axis, &source->column, err));
    }
    return CAL_OK;
}

cal_status cal_batch_axis_restore(cal_tensor *tensor, int axis, cal_error *err)
{
    if (axis == 0)
        return CAL_OK;
    tensor->shape = cal_shape_move_axis(&tensor->shape, 0, axis);
    layout out = layout_of(&tensor->shape, axis, tensor->dtype);
    size_t size_bytes = cal_tensor_bytes(tensor);
    CAL_AUTO uint8_t *stacked = cal_try_alloc(size_bytes + 1, 1, err);
    if (!stacked)
        return CAL_NO_MEMORY;
    memcpy(stacked, tensor->data, size_bytes);
    for (size_t sample = 0; sample < out.samples; sample++)
        for (size_t step = 0; step < out.steps; step++)
            memcpy((uint8_t *)tensor->data + (step * out.samples + sample) * out.step_bytes,
                   stacked + (sample * out.steps + step) * out.step_bytes, out.step_bytes);
    return CAL_OK;
}
