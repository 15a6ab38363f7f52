#include "engine/replay/decoder.h"

#include "engine/base/text.h"

#include <string.h>

static const cal_tensor *find_matrix(const cal_tensors *inputs, const char *name)
{
    const cal_tensor *input = cal_tensors_find(inputs, name);
    return input && input->shape.rank == 2 ? input : NULL;
}

const cal_tensor *cal_decoder_tokens(const cal_tensors *inputs)
{
    const cal_tensor *own = find_matrix(inputs, "decoder_input_ids");
    const cal_tensor *tokens = own ? own : find_matrix(inputs, "input_ids");
    return tokens && (tokens->dtype == CAL_I64 || tokens->dtype == CAL_I32) ? tokens : NULL;
}

const cal_tensor *cal_decoder_mask(const cal_tensors *inputs)
{
    const cal_tensor *tokens = cal_decoder_tokens(inputs);
    if (!tokens)
        return NULL;
    bool alone = cal_equal(tokens->name, "input_ids");
    const cal_tensor *mask =
        find_matrix(inputs, alone ? "attention_mask" : "decoder_attention_mask");
    return mask && mask->shape.dims[0] == tokens->shape.dims[0] &&
                   mask->shape.dims[1] >= tokens->shape.dims[1]
               ? mask
               : NULL;
}

/* What follows the prefix of a cache input's name, as it follows "present" in an output's. */
static const char *cache_suffix(const cal_tensor *input)
{
    for (const char *const *prefix = CAL_NAMES("past_key_values", "past"); *prefix; prefix++)
        if (input->shape.rank > 2 && !strncmp(input->name, *prefix, strlen(*prefix)))
            return input->name + strlen(*prefix);
    return NULL;
}

bool cal_decoder_is_cache(const char *name)
{
    return !strncmp(name, "past", strlen("past")) || !strncmp(name, "present", strlen("present"));
}

bool cal_decoder_has_cache(const cal_tensors *inputs)
{
    CAL_EACH (input, inputs->items, inputs->count)
        if (cache_suffix(input))
            return true;
    return false;
}

bool cal_decoder_is_logits(const cal_tensors *inputs, const cal_tensor *output)
{
    const cal_tensor *tokens = cal_decoder_tokens(inputs);
    /* A masked language model has none of these. */
    bool generates = cal_decoder_has_cache(inputs) || cal_tensors_find(inputs, "position_ids") ||
                     cal_tensors_find(inputs, "encoder_hidden_states") ||
                     cal_tensors_find(inputs, "decoder_input_ids");
    return tokens && generates && cal_equal(output->name, "logits") &&
           cal_dtype_is_float(output->dtype) && output->shape.rank == 3;
}

bool cal_model_is_decoder(const cal_model *model)
{
    size_t input_count = 0, output_count = 0;
    CAL_AUTO cal_port *inputs = cal_model_inputs(model, &input_count);
    CAL_AUTO cal_port *outputs = cal_model_outputs(model, &output_count);
    CAL_AUTO cal_tensor *declared = cal_alloc(input_count + 1, sizeof *declared);
    for (size_t i = 0; i < input_count; i++)
        declared[i] = (cal_tensor){inputs[i].name, inputs[i].dtype, inputs[i].shape, NULL};
    CAL_EACH (port, outputs, output_count)
        if (cal_decoder_is_logits(&(cal_tensors){declared, input_count},
                                  &(cal_tensor){port->name, port->dtype, port->shape, NULL}))
            return true;
    return false;
}

static bool is_position(const cal_tensor *input)
{
    return input->shape.rank > 0 && cal_shape_count(&input->shape) &&
           cal_is_one_of(input->name, CAL_NAMES("position_ids", "cache_position"));
}

/* Copies a tensor with its last axis cut or lengthened; what is added repeats the last column. */
static cal_status add_with_length(const cal_tensor *from, size_t length, cal_tensors *out,
                                  cal_tensor **made, cal_error *err)
{
    cal_shape shape = from->shape;
    size_t old = (size_t)shape.dims[shape.rank - 1], item = cal_dtype_bytes(from->dtype);
    shape.dims[shape.rank - 1] = (int64_t)length;
    CAL_TRY(cal_tensors_add(out, from->name, from->dtype, &shape, made, err));
    for (size_t i = 0; old && i < cal_shape_count(&shape); i++)
        memcpy((uint8_t *)(*made)->data + i * item,
               (uint8_t *)from->data + (i / length * old + CAL_MIN(i % length, old - 1)) * item,
               item);
    return CAL_OK;
}

cal_status cal_decoder_shorten(const cal_tensors *inputs, size_t most_tokens, cal_tensors *out,
                               cal_error *err)
{
    const cal_tensor *tokens = cal_decoder_tokens(inputs), *mask = cal_decoder_mask(inputs);
    size_t length = (size_t)tokens->shape.dims[1], cut = length - CAL_MIN(length, most_tokens);
    CAL_EACH (input, inputs->items, inputs->count) {
        size_t own = input->shape.rank ? (size_t)input->shape.dims[input->shape.rank - 1] : 0;
        cal_tensor *made = NULL;
        if (input == tokens || input == mask || (is_position(input) && own == length))
            CAL_TRY(add_with_length(input, own - cut, out, &made, err));
        else
            CAL_TRY(cal_tensors_add_copy(out, input, err));
    }
    return CAL_OK;
}

void cal_decoder_set(const cal_tensor *tensor, size_t index, int64_t value)
{
    size_t item = cal_dtype_bytes(tensor->dtype);
    memcpy((uint8_t *)tensor->data + index * item, &value, item); /* the low bytes come first */
}

/* A merged decoder returns an empty tensor for the part of its cache that does not change. */
static cal_status add_cache(const cal_tensor *past, const cal_tensors *outputs, cal_tensors *out,
                            cal_error *err)
{
    CAL_AUTO char *name = cal_format("present%s", cache_suffix(past));
    const cal_tensor *present = cal_tensors_find(outputs, name);
    cal_tensor next = present && cal_shape_count(&present->shape) ? *present : *past;
    next.name = past->name;
    return cal_tensors_add_copy(out, &next, err);
}

static cal_status add_column(const cal_tensor *input, const int64_t *tokens, cal_tensors *out,
                             cal_error *err)
{
    cal_tensor *made = NULL;
    size_t length = (size_t)input->shape.dims[input->shape.rank - 1];
    CAL_TRY(add_with_length(input, 1, out, &made, err));
    for (size_t row = 0; row < cal_shape_count(&made->shape); row++)
        cal_decoder_set(made, row,
                        tokens ? tokens[row]
                               : (int64_t)cal_tensor_at(input, (row + 1) * length - 1) + 1);
    return CAL_OK;
}

cal_status cal_decoder_advance(const cal_tensors *inputs, const cal_tensors *outputs,
                               const int64_t *tokens, cal_tensors *out, cal_error *err)
{
    const cal_tensor *read = cal_decoder_tokens(inputs), *mask = cal_decoder_mask(inputs);
    CAL_EACH (input, inputs->items, inputs->count) {
        cal_tensor *made = NULL, kept = *input;
        bool cached = true;
        if (cal_equal(input->name, "use_cache_branch") && cal_tensor_bytes(input) == 1)
            kept.data = &cached;
        if (input == read || is_position(input))
            CAL_TRY(add_column(input, input == read ? tokens : NULL, out, err));
        else if (input == mask)
            CAL_TRY(add_with_length(input, (size_t)input->shape.dims[1] + 1, out, &made, err));
        else if (cache_suffix(input))
            CAL_TRY(add_cache(input, outputs, out, err));
        else
            CAL_TRY(cal_tensors_add_copy(out, &kept, err));
    }
    return CAL_OK;
}
