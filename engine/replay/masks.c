#include "engine/replay/masks.h"

#include "engine/replay/decoder.h"

#include <string.h>

/* Ones for tokens and zeros for padding. An additive mask and a "padding mask" are the reverse. */
static bool marks_tokens(const cal_tensor *input)
{
    if (!strcasestr(input->name, "mask") || strcasestr(input->name, "pad"))
        return false;
    bool any = false;
    for (size_t i = 0, count = cal_shape_count(&input->shape); i < count; i++) {
        double value = cal_tensor_at(input, i);
        if (value != 0 && value != 1)
            return false;
        any |= value == 1;
    }
    return any;
}

static const cal_tensor *find_mask(const cal_batch *batch, const cal_shape *shape)
{
    CAL_EACH (input, batch->inputs.items, batch->inputs.count)
        if (input->shape.rank == 2 && input->shape.dims[0] == shape->dims[0] &&
            input->shape.dims[1] == shape->dims[1] && marks_tokens(input))
            return input;
    return NULL;
}

const cal_tensor *cal_token_mask(const cal_batch *batch, const cal_tensor *output)
{
    return output->shape.rank == 3 ? find_mask(batch, &output->shape) : NULL;
}

const cal_tensor *cal_output_mask(const cal_batch *batch, const cal_tensor *output)
{
    const cal_shape *shape = &output->shape;
    if (cal_decoder_is_logits(&batch->inputs, output)) {
        const cal_tensor *mask = cal_decoder_mask(&batch->inputs);
        return mask && mask->shape.dims[0] == shape->dims[0] &&
                       mask->shape.dims[1] >= shape->dims[1] && marks_tokens(mask)
                   ? mask
                   : NULL;
    }
    /* A span's start and end. An embedding may be as wide as the text is long by chance. */
    if (shape->rank == 2 && strcasestr(output->name, "_logits"))
        return find_mask(batch, shape);
    return cal_token_mask(batch, output);
}
