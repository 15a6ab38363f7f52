#include "engine/plan/weights.h"

#include "engine/plan/habits.h"
#include "engine/plan/quantizer.h"

#include <math.h>

/* Half of int32: the rest is room for the products and for a correction. */
static const float bias_levels = 0x1p30F;

static bool is_int8_pair(const cal_layer_choice *choice, const cal_quantizer *input)
{
    const cal_qtype *other = input ? input->request.grid.type : NULL;
    return choice->weights.type->dtype == CAL_I8 &&
           (other ? other->bits == 8 && !other->is_float : choice->rounds_input);
}

static cal_status check_shape(const cal_layer *layer, const cal_settings *settings,
                              const cal_weight_spec *spec, cal_error *err)
{
    const char *name = layer->weight->name;
    size_t channels = cal_given_range_channels(spec->given);
    if (settings->method != CAL_METHOD_AUTO || settings->percentile > 0 || settings->has_momentum)
        return cal_fail(err, CAL_INVALID, "invalid_field",
                        "overrides gives a method to the weight '%s'; methods are for activations",
                        name);
    if (spec->given && (spec->group_size || channels != (spec->per_channel ? layer->rows : 0)))
        return cal_fail(err, CAL_INVALID, "invalid_field",
                        "ranges has %zu channels for the weight '%s', which has %s%zu", channels,
                        name, spec->group_size ? "groups within its " : "",
                        spec->per_channel ? layer->rows : 0);
    return CAL_OK;
}

static bool prefers_one_scale(const cal_recipe *recipe, const cal_layer *layer,
                              const cal_settings *settings)
{
    const cal_target *target = recipe->target;
    /* An NPU takes no zero point for each channel. */
    if (target->npu && (settings->type->least >= 0 || settings->symmetric == CAL_NO))
        return true;
    if (layer->is_conv)
        return target->per_tensor_conv;
    /* The whole graph is written for a QNN that has channels for a weight on the right. */
    bool has_channels = recipe->elementwise == CAL_ELEMENTWISE_WHOLE_GRAPH &&
                        (layer->weight_slot == 1 || !layer->input);
    return target->per_tensor_dense && !has_channels;
}

cal_status cal_weight_spec_resolve(const cal_recipe *recipe, const cal_layer *layer,
                                   const cal_layer_choice *choice, const cal_quantizer *input,
                                   cal_weight_spec *out, cal_error *err)
{
    const cal_target *target = recipe->target;
    cal_settings settings = choice->weights;
    const cal_qtype *type = settings.type;
    const json_t *given = json_object_get(recipe->ranges, layer->weight->name);
    bool per_tensor =
        given ? !cal_given_range_channels(given) : prefers_one_scale(recipe, layer, &settings);

    /* An input that is scaled at run time has all eight bits, so its weights give up the bit. */
    bool spares_bit = target->reduce_weights || (target->reduce_activations && !input);
    bool reduce = spares_bit && cal_qtype_stored_bits(type) == 8 && is_int8_pair(choice, input);
    cal_weight_spec spec = {
        .grid = {.type = type,
                 .reduce_range = cal_choice_or(settings.reduce_range, reduce) == CAL_YES,
                 .symmetric = cal_choice_or(settings.symmetric, type->least < 0) == CAL_YES,
                 .full_scale = cal_choice_or(settings.full_scale, target->full_scale) == CAL_YES,
                 .eps = (float)settings.eps},
        .per_channel =
            layer->row_axis >= 0 &&
            (settings.group_size || cal_choice_or(settings.per_channel, !per_tensor) == CAL_YES),
        .given = given,
    };
    spec.grid.narrow =
        spec.grid.symmetric && !spec.grid.full_scale && cal_qtype_stored_bits(type) >= 8;
    if (spec.per_channel && settings.group_size &&
        layer->shape.dims[layer->input_channel_axis] > settings.group_size)
        spec.group_size = (size_t)settings.group_size;
    spec.half_scales = spec.group_size && choice->form != CAL_FORM_STATIC && !choice->rounds_input;
    spec.clip =
        cal_qtype_stored_bits(type) < 8 && !given && recipe->rounding > CAL_ROUNDING_NEAREST;
    /* Rounded down to a power of 16, so that small changes of range leave the weights alone. */
    if (layer->bias && (type->bits <= 8 || target->npu) &&
        cal_bias_is_integer(recipe, layer, input, &spec))
        spec.input_scale = ldexpf(1, 4 * (int)floor(ilogbf(input->params->scale) / 4.0));
    CAL_TRY(check_shape(layer, &settings, &spec, err));
    *out = spec;
    return CAL_OK;
}

cal_shape cal_weights_shape(const cal_weights *weights, const cal_layer *layer)
{
    size_t size = weights->spec.group_size;
    if (!size)
        return (cal_shape){weights->spec.per_channel, {(int64_t)layer->rows}};
    cal_shape shape = layer->shape;
    int64_t *channels = &shape.dims[layer->input_channel_axis];
    *channels = (*channels - 1) / (int64_t)size + 1;
    return shape;
}

int cal_weights_axis(const cal_weights *weights, const cal_layer *layer)
{
    return weights->spec.group_size    ? layer->input_channel_axis
           : weights->spec.per_channel ? layer->row_axis
                                       : -1;
}

static void lay_out(const cal_layer *layer, cal_weights *weights)
{
    size_t group_size = weights->spec.group_size;
    cal_shape shape = cal_weights_shape(weights, layer);
    weights->param_count = cal_shape_count(&shape);
    weights->slots = cal_alloc(layer->columns, sizeof *weights->slots);
    weights->row_params = weights->spec.per_channel;
    if (!group_size)
        return;
    /* Columns run over input channels and then over the kernel. Each position has its own groups.
     */
    size_t channels = layer->columns / layer->kernel, groups = (channels - 1) / group_size + 1;
    for (size_t column = 0; column < layer->columns; column++)
        weights->slots[column] = (uint32_t)(column / layer->kernel / group_size * layer->kernel +
                                            column % layer->kernel);
    weights->row_params = groups * layer->kernel;
}

/* Returns false when a value is not finite. */
static bool widen_to(cal_range *range, const float *values, size_t count)
{
    enum { LANES = 16 };
    float low[LANES] = {0}, high[LANES] = {0}, poison[LANES] = {0};
    size_t lanes = CAL_MIN(count, LANES);
    for (size_t at = 0; at < count; at += lanes) {
        const float *chunk = values + CAL_MIN(at, count - lanes);
        for (size_t i = 0; i < lanes; i++) {
            low[i] = CAL_MIN(chunk[i], low[i]);
            high[i] = CAL_MAX(chunk[i], high[i]);
            poison[i] += chunk[i] * 0;
        }
    }
    bool finite = true;
    for (size_t i = 0; i < lanes; i++) {
        *range = (cal_range){CAL_MIN(low[i], range->low), CAL_MAX(high[i], range->high)};
        finite &= poison[i] == 0;
    }
    return finite;
}

/* How many neighbours in a row share a scale. */
static size_t run_of(const cal_layer *layer, const cal_weights *weights)
{
    size_t group_size = weights->spec.group_size;
    return !group_size ? layer->columns : layer->kernel == 1 ? group_size : 1;
}

static bool find_extremes(const cal_layer *layer, const cal_weights *weights, const float *matrix,
                          cal_range *ranges)
{
    size_t run = run_of(layer, weights);
    bool finite = true;
    for (size_t row = 0; row < layer->rows; row++)
        for (size_t column = 0; column < layer->columns; column += run)
            finite &= widen_to(&ranges[row * weights->row_params + weights->slots[column]],
                               matrix + row * layer->columns + column,
                               CAL_MIN(run, layer->columns - column));
    return finite;
}

/* The sum of the squared errors of values that share a scale, on an integer grid. */
static float rounding_error(const cal_grid *grid, cal_qparams params, const float *values,
                            size_t count)
{
    enum { LANES = 8 };
    /* Adding this pushes the fraction out of a float. */
    const float rounder = 0x1.8p23F;
    float least = (float)(cal_grid_least(grid) - params.zero_point), inverse = 1 / params.scale;
    float most = (float)(cal_grid_most(grid) - params.zero_point), sums[LANES] = {0}, sum = 0;
    for (size_t at = 0; at < count; at += LANES)
        for (size_t i = 0, lanes = CAL_MIN(LANES, count - at); i < lanes; i++) {
            float value = values[at + i] * inverse, level = CAL_MAX(value, least);
            float error = value - ((CAL_MIN(level, most) + rounder) - rounder);
            sums[i] += error * error;
        }
    CAL_EACH (own, sums, LANES)
        sum += *own;
    return sum * params.scale * params.scale;
}

/* With few levels, giving up the largest weights serves the many small ones. */
static void search_clipping(const cal_layer *layer, cal_weights *weights, const float *matrix,
                            const cal_range *ranges, size_t count)
{
    const cal_grid *grid = &weights->spec.grid;
    size_t run = run_of(layer, weights);
    CAL_AUTO cal_qparams *trial = cal_alloc(count, sizeof *trial);
    CAL_AUTO float *errors = cal_alloc(count, sizeof *errors);
    CAL_AUTO float *least = cal_alloc(count, sizeof *least);
    for (int step = 0; step < 7; step++) {
        float share = 1 - 0.08F * (float)step;
        for (size_t i = 0; i < count; i++) {
            trial[i] =
                cal_grid_fit(grid, (cal_range){ranges[i].low * share, ranges[i].high * share});
            errors[i] = 0;
        }
        for (size_t row = 0; row < layer->rows; row++)
            for (size_t column = 0; column < layer->columns; column += run) {
                size_t i = row * weights->row_params + weights->slots[column];
                errors[i] += rounding_error(grid, trial[i], matrix + row * layer->columns + column,
                                            CAL_MIN(run, layer->columns - column));
            }
        for (size_t i = 0; i < count; i++) {
            if (step > 0 && errors[i] >= least[i])
                continue;
            least[i] = errors[i];
            weights->params[i] = trial[i];
        }
    }
}

/* The least scale at which an output channel's bias fits. */
static float scale_for_bias(const cal_layer *layer, float input_scale, size_t channel)
{
    return fabsf(cal_parameter_values(layer->bias)[channel]) / bias_levels / input_scale;
}

static void widen_for_bias(const cal_layer *layer, cal_weights *weights)
{
    for (size_t channel = 0; channel < layer->output_channels; channel++) {
        cal_qparams *params = &weights->params[channel % layer->rows * weights->row_params];
        float needed = scale_for_bias(layer, weights->spec.input_scale, channel);
        if (isfinite(needed) && needed > params->scale) {
            params->scale = needed;
            weights->widened = true;
        }
    }
}

/* A scale for every 32 weights costs a whole bit for each of them in float32. */
static void halve_scales(cal_weights *weights, size_t count)
{
    CAL_EACH (params, weights->params, count)
        if (params->scale < 0x1p-18F || params->scale > 65504)
            return;
    CAL_EACH (params, weights->params, count)
        params->scale = cal_half_to_float(cal_float_to_half(params->scale));
    weights->halved = true;
}

cal_status cal_weights_create(const cal_layer *layer, const cal_weight_spec *spec,
                              const float *matrix, cal_weights **out, cal_error *err)
{
    CAL_OWNED(cal_weights) weights = cal_alloc(1, sizeof *weights);
    weights->spec = *spec;
    lay_out(layer, weights);
    size_t count = weights->param_count;
    CAL_AUTO cal_range *ranges = cal_alloc(count, sizeof *ranges);
    if (!find_extremes(layer, weights, matrix, ranges))
        return cal_fail(err, CAL_INVALID, "non_finite_weight",
                        "the weight '%s' holds NaN or infinity; mend the model, or put '%s' in "
                        "ignored_scope",
                        layer->weight->name, layer->op->node->name);
    weights->params = cal_alloc(count, sizeof *weights->params);
    for (size_t i = 0; i < count; i++) {
        if (spec->given)
            ranges[i] = cal_given_range(spec->given, i);
        /* Any scale holds a row of zeros, but its bias is rounded to a multiple of it. */
        if (ranges[i].low == 0 && ranges[i].high == 0)
            ranges[i].high = 1e-4F;
        weights->params[i] = cal_grid_fit(&spec->grid, ranges[i]);
    }
    if (spec->clip)
        search_clipping(layer, weights, matrix, ranges, count);
    if (spec->half_scales)
        halve_scales(weights, count);
    if (spec->input_scale > 0)
        widen_for_bias(layer, weights);
    *out = CAL_TAKE(weights);
    return CAL_OK;
}

void cal_weights_free(cal_weights *weights)
{
    if (!weights)
        return;
    cal_rotation_clear(&weights->rotation);
    free(weights->centre);
    free(weights->params);
    free(weights->slots);
    free(weights->packed);
    free(weights->unfolded);
    free(weights->mean_errors);
    free(weights);
}

static bool same_grid(const cal_grid *a, const cal_grid *b)
{
    return a->type == b->type && a->reduce_range == b->reduce_range && a->narrow == b->narrow &&
           a->symmetric == b->symmetric && a->full_scale == b->full_scale && a->eps == b->eps;
}

bool cal_weights_match(const cal_weights *weights, const cal_layer *layer,
                       const cal_weight_spec *spec)
{
    const cal_weight_spec *own = &weights->spec;
    if (!same_grid(&own->grid, &spec->grid) || own->per_channel != spec->per_channel ||
        own->group_size != spec->group_size || own->given != spec->given ||
        own->clip != spec->clip || own->half_scales != spec->half_scales)
        return false;
    if (weights->widened)
        return own->input_scale == spec->input_scale;
    for (size_t channel = 0; spec->input_scale > 0 && channel < layer->output_channels; channel++)
        if (scale_for_bias(layer, spec->input_scale, channel) >
            cal_weights_row(weights, channel % layer->rows)->scale)
            return false;
    return true;
}

unsigned cal_weights_bits(const cal_weights *weights, const cal_layer *layer, size_t row,
                          size_t column)
{
    size_t bits = (size_t)weights->spec.grid.type->bits,
           at = cal_layer_offset(layer, row, column) * bits;
    return ((const uint8_t *)weights->packed)[at / 8] >> at % 8 & ((1U << bits) - 1);
}

cal_qparams *cal_weights_laid_out(const cal_weights *weights, const cal_layer *layer)
{
    size_t count = weights->param_count;
    size_t outer = weights->spec.group_size && layer->row_axis == 1
                       ? (size_t)cal_weights_shape(weights, layer).dims[0]
                       : 1;
    size_t rows = weights->row_params ? layer->rows : 1, inner = count / rows / outer;
    cal_qparams *params = cal_alloc(count, sizeof *params);
    for (size_t at = 0; at < count; at++)
        params[at] =
            cal_weights_row(weights, at / inner % rows)[at / inner / rows * inner + at % inner];
    return params;
}
