#include "engine/data/feed/sample_input.h"

#include "engine/data/decoders/decoders.h"
#include "engine/data/feed/shapes.h"

static cal_status describe(const cal_binding *binding, cal_sample_input *piece, cal_error *err)
{
    piece->stored_dtype = piece->slot->port.dtype;
    if (piece->source->decoder)
        return piece->source->decoder->describe(binding, piece, &piece->shape, err);
    cal_tensor array;
    CAL_TRY(cal_cell_describe(&piece->cell, &array, err));
    piece->stored_dtype = array.dtype;
    piece->shape = array.shape;
    return CAL_OK;
}

static cal_status misfit(const cal_sample_input *piece, bool verbatim, cal_error *err)
{
    const cal_port *input = &piece->slot->port;
    const cal_cell *cell = &piece->cell;
    if (piece->source->decoder)
        return cal_fail(
            err, CAL_INVALID, "shape_mismatch",
            "a sample of %s has shape %s after preprocessing, but input '%s' takes %s; %s",
            piece->source->decoder == &cal_image_decoder ? cal_cell_text(cell).text
                                                         : cell->table->label,
            cal_shape_text(&piece->shape).text, input->name, cal_shape_text(&input->shape).text,
            piece->source->decoder->remedy);
    bool is_row = !cell->whole && cell->table->kind != CAL_TABLE_RECORDS;
    cal_shape batch = cal_shape_prepend((int64_t)cal_column_rows(cell->column), &piece->shape);
    const char *remedy = cal_shape_remedy(&input->shape, verbatim ? &piece->shape : &batch);
    if (verbatim && piece->shape.rank != input->shape.rank)
        remedy = "here it is given to the model as it is, so it needs all of the input's axes";
    else if (!verbatim && !is_row && batch.rank != input->shape.rank)
        remedy = "it is one sample, so it needs the input's axes after the first";
    return cal_fail(err, CAL_INVALID, "shape_mismatch",
                    "%s has shape %s, but input '%s' takes %s; %s", cal_cell_text(cell).text,
                    cal_shape_text(is_row ? &batch : &piece->shape).text, input->name,
                    cal_shape_text(&input->shape).text, remedy);
}

static cal_status fit(const cal_bound_table *part, cal_sample_input *piece, cal_error *err)
{
    const cal_shape *declared = &piece->slot->port.shape;
    bool scalar = piece->shape.rank == 0;
    bool fixed_first_axis = declared->rank == 0 || (declared->rank > 0 && declared->dims[0] >= 0);
    /* A shared number is repeated for an input that wants one for each sample. */
    bool repeats =
        scalar && (piece->slot->is_labels || (declared->rank == 1 && declared->dims[0] != 1));
    bool verbatim = piece->source->decoder ? declared->rank == 1 && piece->shape.rank == 1
                                           : (part->feeds || piece->source->shared) && !repeats;
    if (verbatim)
        return cal_shape_fit_verbatim(declared, &piece->shape) ? CAL_OK : misfit(piece, true, err);

    /* A model may have no batch axis, but a free first axis is taken to be one. */
    bool is_whole_input = fixed_first_axis && piece->shape.rank == declared->rank &&
                          (scalar || declared->dims[0] != 1);
    if (is_whole_input && cal_shape_fit_verbatim(declared, &piece->shape))
        return CAL_OK;
    int axis = piece->slot->batch_axis;
    if (axis && piece->shape.rank == declared->rank && piece->shape.dims[axis] == 1)
        piece->shape = cal_shape_move_axis(&piece->shape, axis, 0);
    piece->stacks = cal_shape_fit_sample(&piece->slot->stacked, &piece->shape);
    return piece->stacks ? CAL_OK : misfit(piece, false, err);
}

cal_status cal_sample_input_find(const cal_binding *binding, size_t sample, size_t slot,
                                 cal_sample_input *out, cal_error *err)
{
    const cal_bound_table *part = cal_binding_part(binding, sample);
    const cal_source *source = &part->sources[slot];
    *out = (cal_sample_input){.slot = &binding->slots[slot],
                              .source = source,
                              .cell = {part->table, source->column, sample - part->first_sample,
                                       part->whole || source->shared}};
    CAL_TRY(describe(binding, out, err));
    return fit(part, out, err);
}

cal_status cal_sample_input_read(const cal_binding *binding, const cal_sample_input *piece,
                                 void *out, cal_error *err)
{
    const cal_slot *slot = piece->slot;
    if (piece->source->decoder)
        return piece->source->decoder->read(binding, piece, out, err);
    return cal_cell_read(&piece->cell, slot->port.dtype, slot->port.name, out, err);
}
