#include "engine/search/disturb.h"

#include "engine/base/random.h"

#include <math.h>
#include <stdlib.h>

enum { BLOCK = 32, MOST_SURVEYED = 1 << 15 };

static cal_grid run_time_grid(void)
{
    return (cal_grid){.type = cal_qtype_of(CAL_U8)};
}

static cal_qparams run_time_params(const cal_tensor *tensor)
{
    cal_range range = {0, 0};
    const float *values = tensor->data;
    for (size_t i = 0, count = cal_shape_count(&tensor->shape); i < count; i++)
        range = (cal_range){CAL_MIN(values[i], range.low), CAL_MAX(values[i], range.high)};
    cal_grid grid = run_time_grid();
    return isfinite(range.high - range.low) ? cal_grid_fit(&grid, range) : (cal_qparams){1, 0};
}

/* The distance between a tensor's neighbouring channels. */
static size_t channel_stride(const cal_shape *shape, int axis)
{
    size_t stride = 1;
    for (int inner = 2; axis == 1 && inner < shape->rank; inner++)
        stride *= (size_t)shape->dims[inner];
    return stride;
}

static float rounded(const cal_grid *grid, cal_qparams params, float value)
{
    return (cal_grid_level(grid, params, value) - (float)params.zero_point) * params.scale;
}

static cal_qparams params_at(const cal_quantizer *quantizer, size_t stride, size_t index)
{
    return quantizer->params[quantizer->axis ? index / stride % quantizer->count : 0];
}

void cal_input_round(const cal_tensor *tensor, const cal_quantizer *quantizer)
{
    float *values = tensor->data;
    size_t count = cal_shape_count(&tensor->shape);
    cal_grid grid = quantizer ? quantizer->request.grid : run_time_grid();
    if (quantizer && (quantizer->axis || grid.type->is_float)) {
        size_t stride = channel_stride(&tensor->shape, quantizer->axis);
        for (size_t i = 0; i < count; i++)
            values[i] = rounded(&grid, params_at(quantizer, stride, i), values[i]);
        return;
    }
    cal_qparams params = quantizer ? *quantizer->params : run_time_params(tensor);
    float least = (float)(grid.type->least - params.zero_point),
          most = (float)(grid.type->most - params.zero_point), inverse = 1 / params.scale;
    for (size_t i = 0; i < count; i++) {
        float level = values[i] * inverse;
        level = CAL_MAX(level, least);
        level = CAL_MIN(level, most);
        values[i] = (level + 0x1.8p23F - 0x1.8p23F) * params.scale; /* the sum rounds it */
    }
}

double cal_input_error(const cal_tensor *tensor, const cal_quantizer *quantizer)
{
    const float *values = tensor->data;
    size_t count = cal_shape_count(&tensor->shape), step = (count / MOST_SURVEYED | 1) * BLOCK;
    size_t stride = quantizer ? channel_stride(&tensor->shape, quantizer->axis) : 1;
    cal_grid grid = quantizer ? quantizer->request.grid : run_time_grid();
    cal_qparams whole = quantizer ? *quantizer->params : run_time_params(tensor);
    double power = 0, error = 0;
    for (size_t first = 0; first < count; first += step) {
        for (size_t i = first; i < CAL_MIN(first + BLOCK, count); i++) {
            cal_qparams params = quantizer ? params_at(quantizer, stride, i) : whole;
            float value =
                quantizer ? fminf(fmaxf(values[i], quantizer->useful.low), quantizer->useful.high)
                          : values[i];
            power += (double)value * value;
            error += pow(rounded(&grid, params, value) - value, 2);
        }
    }
    return isfinite(error / power) ? error / power : 0;
}

cal_weight_error cal_weight_error_create(const cal_unit *unit)
{
    const cal_layer *layer = unit->layer;
    cal_weight_error error = {.axis = layer->plain && unit->study ? layer->output_axis : 0};
    error.channels = error.axis ? layer->rows : 1;
    error.noise = cal_alloc(error.channels, sizeof *error.noise);
    error.power = cal_alloc(error.channels, sizeof *error.power);
    double relative = cal_noise_of_probe(unit, error.axis ? error.noise : NULL).relative;
    *error.noise = error.axis ? *error.noise : relative;
    return error;
}

void cal_weight_error_clear(cal_weight_error *error)
{
    free(error->noise);
    free(error->power);
}

void cal_weight_error_survey(cal_weight_error *error, const cal_tensor *tensor)
{
    const float *values = tensor->data;
    size_t count = cal_shape_count(&tensor->shape),
           stride = error->axis ? channel_stride(&tensor->shape, error->axis) : count;
    for (size_t at = 0, c = 0; at < count; at += stride, c = c + 1 < error->channels ? c + 1 : 0)
        for (size_t i = at; i < at + stride; i++)
            error->power[c] += (double)values[i] * values[i];
    error->count += (double)count / (double)error->channels;
}

/* From here on, `noise` holds the multiple of the next channel that each one gets. */
double cal_weight_error_finish(cal_weight_error *error)
{
    double noise = 0, power = 0;
    uint64_t seed = error->channels;
    for (size_t c = 0; c < error->channels; c++) {
        double next = error->power[(c + 1) % error->channels] / error->count;
        double own = error->axis ? error->noise[c] : error->noise[c] * next;
        double multiple = sqrt(own / next);
        noise += own;
        power += next;
        error->noise[c] = !isfinite(multiple)          ? 0
                          : cal_random_next(&seed) & 1 ? multiple
                                                       : -multiple;
    }
    return isfinite(noise / power) ? noise / power : 0;
}

void cal_weight_error_apply(const cal_weight_error *error, const cal_tensor *tensor)
{
    float *values = tensor->data;
    size_t count = cal_shape_count(&tensor->shape), channels = error->channels;
    if (!error->axis) {
        /* The signs follow the last axis, which is where most tensors have their channels. */
        size_t width = tensor->shape.rank ? (size_t)tensor->shape.dims[tensor->shape.rank - 1] : 1;
        for (size_t at = 0; at < count; at += width)
            for (size_t i = 0; i < width; i++)
                values[at + i] += (float)*error->noise *
                                  (__builtin_parityl(i * 0x9E3779B1U) ? 1 : -1) *
                                  values[at + (i + 1 < width ? i + 1 : 0)];
        return;
    }
    size_t stride = channel_stride(&tensor->shape, error->axis);
    for (size_t at = 0; count && at + channels * stride <= count; at += channels * stride) {
        for (size_t c = 0; c < channels; c++) {
            float *own = values + at + c * stride, multiple = (float)error->noise[c];
            const float *next = c + 1 < channels ? own + stride : values + at;
            for (size_t i = 0; i < stride; i++)
                own[i] += multiple * next[i];
        }
    }
}
