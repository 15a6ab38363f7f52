#include "engine/search/noise.h"

#include <cblas.h>
#include <math.h>

enum { SAMPLED_ROWS = 24 };
/* Three bits of mantissa give about the noise of this many even steps on each side of zero. */
static const double float_levels = 40;
static const double left_by_compensation = 0.4;
/* Over the signal, for an input that was not studied. */
static const double usual_input_errors[CAL_INPUT_ROUNDINGS] = {[CAL_INPUT_STORED] = 1e-4,
                                                               [CAL_INPUT_ONE_SCALE] = 1e-4,
                                                               [CAL_INPUT_ROWS] = 5e-5,
                                                               [CAL_INPUT_BLOCKS] = 2.5e-5};
/* A layer's reach to the outputs is taken to grow a little more slowly than its weights, so that
 * small layers are the first to get more bits. All reaches add up to the root of their number. */
static const double reach_exponent = 0.8;

/* Some rows of a unit's weight, in the basis of a rotation. */
typedef struct {
    const cal_layer *layer;
    size_t first, step, count;
    float *values;   /* count x columns */
    double *powers;  /* of the input, by column through all groups */
    double signal;   /* the outputs' power, if the inputs were independent */
    double squares;  /* of the values, in the basis of the input that the study saw */
    double loudness; /* the signal with the rare long patches, over that without */
} rows;

static void rows_clear(rows *self)
{
    free(self->values);
    free(self->powers);
}

static const double *powers_of(const rows *self, size_t nth)
{
    const cal_layer *layer = self->layer;
    size_t row = self->first + nth * self->step;
    return self->powers + row * layer->groups / layer->rows * layer->columns;
}

static void read_rows(rows *self, const cal_patch_moments *moments)
{
    const cal_layer *layer = self->layer;
    const float *weights = cal_parameter_values(layer->weight);
    size_t row_stride = cal_layer_offset(layer, 1, 0);
    for (size_t k = 0; k < layer->columns; k++) {
        const float *column = weights + cal_layer_offset(layer, self->first, k);
        for (size_t nth = 0; nth < self->count; nth++)
            self->values[nth * layer->columns + k] = column[nth * self->step * row_stride];
    }
    double loud = self->signal = 1e-60;
    for (size_t nth = 0; nth < self->count; nth++) {
        size_t at = (size_t)(powers_of(self, nth) - self->powers);
        CAL_EACH (value, self->values + nth * layer->columns, layer->columns) {
            double power = *value * *value * self->powers[at];
            self->signal += power;
            loud +=
                moments && power > 0 ? power * moments->squares[at] / moments->tempered[at] : power;
            at++;
        }
    }
    self->loudness = loud / self->signal;
}

static void rotate_rows(rows *self, const cal_rotation *rotation)
{
    cal_rotate_weights(rotation, self->values, self->count);
    for (size_t first = 0; first < rotation->columns; first += rotation->side) {
        double mean = 0;
        for (size_t k = first; k < first + rotation->side; k++)
            mean += self->powers[k] * pow(rotation->factors[k], 2) / (double)rotation->side;
        for (size_t k = first; k < first + rotation->side; k++)
            self->powers[k] = mean;
    }
}

/* The menu's model may have rescaled the layer, which a rotation would replace. */
static rows load_rows(const cal_unit *unit, size_t side, size_t first, size_t step, size_t count)
{
    const cal_layer *layer = unit->layer;
    const cal_patch_moments *moments = layer->plain && unit->study ? &unit->study->moments : NULL;
    const float *factors = unit->site ? unit->site->factors : NULL;
    size_t width = layer->groups * layer->columns;
    rows self = {layer,
                 first,
                 step,
                 count,
                 cal_alloc(count * layer->columns, sizeof(float)),
                 .powers = cal_alloc(width, sizeof(double))};
    for (size_t k = 0; k < width; k++) {
        double factor = moments && factors ? factors[k / layer->kernel] : 1;
        self.powers[k] =
            moments ? moments->tempered[k] / (double)moments->patches / (factor * factor) : 1;
    }
    read_rows(&self, moments);
    if (side && unit->study) {
        cal_rotation own = cal_rotation_of(unit->study->bases, layer, side);
        CAL_SCOPED(cal_rotation) rotation = cal_rotation_copy(&own);
        for (size_t k = 0; factors && k < width; k++)
            rotation.factors[k] *= factors[k];
        rotate_rows(&self, &rotation);
    }
    bool undoes = factors && !side && !layer->is_conv;
    for (size_t nth = 0; nth < count; nth++)
        for (size_t k = 0; k < layer->columns; k++)
            self.squares +=
                pow(self.values[nth * layer->columns + k] / (undoes ? factors[k] : 1), 2);
    return self;
}

static rows sample_rows(const cal_unit *unit, size_t side)
{
    size_t count = CAL_MIN(unit->layer->rows, SAMPLED_ROWS), step = unit->layer->rows / count;
    return load_rows(unit, side, step / 2, step, count);
}

static float peak_of(const float *values, size_t count)
{
    return fabsf(values[cblas_isamax((int)count, values, 1)]);
}

static double levels_of(const cal_grid *grid)
{
    return grid->type->is_float ? float_levels : (cal_grid_most(grid) - cal_grid_least(grid)) / 2;
}

/* Of rounding to the nearest level. `by_row` may be NULL. */
static double weight_error(const rows *self, const cal_weight_spec *spec, double *by_row)
{
    double levels = levels_of(&spec->grid);
    size_t columns = self->layer->columns, run = spec->group_size ? spec->group_size : columns;
    float shared = spec->per_channel ? 0 : peak_of(self->values, self->count * columns);
    double sum = 1e-60;
    for (size_t nth = 0; nth < self->count; nth++) {
        double own = 0;
        for (size_t first = 0; first < columns; first += run) {
            size_t count = CAL_MIN(run, columns - first);
            double peak = fmaxf(shared, peak_of(self->values + nth * columns + first, count));
            double power = cblas_dasum((int)count, powers_of(self, nth) + first, 1);
            own += peak * peak * power / (12 * levels * levels);
        }
        sum += own;
        if (by_row)
            by_row[nth] = own;
    }
    return sum;
}

static double input_error(const cal_unit *unit, const rows *sample, const cal_option *option)
{
    cal_input_rounding way = cal_form_spec_of(option->form)->input_rounding;
    if (!unit->layer->plain || !unit->study || !unit->study->bases)
        return usual_input_errors[way] * sample->signal;
    const cal_bases *bases = unit->study->bases;
    if (way == CAL_INPUT_ONE_SCALE && option->rotation && bases->uneven)
        way = CAL_INPUT_ROWS;
    return cal_basis_of(bases, option->rotation)->errors[way] * sample->squares;
}

static double reach_of(const cal_unit *unit)
{
    const cal_layer *layer = unit->layer;
    return layer && layer->weight && !layer->obstacle
               ? pow((double)(layer->rows * layer->columns), reach_exponent)
               : 0;
}

static void estimate_unit(const cal_menu *menu, cal_unit *unit, double reach)
{
    const cal_recipe *recipe = &menu->recipe;
    bool compensated = unit->layer->plain && unit->study && recipe->rounding > CAL_ROUNDING_NEAREST;
    CAL_EACH (side, cal_rotation_sides,
              unit->study && unit->study->bases ? CAL_ROTATION_SIDES : 1) {
        bool offered = false;
        CAL_EACH (option, unit->options, unit->option_count)
            offered |= option->rotation == *side;
        if (!offered)
            continue;
        CAL_SCOPED(rows) sample = sample_rows(unit, *side);
        cal_weight_spec last = {0};
        double for_one_level =
            0; /* most options differ from the one before in their levels alone */
        CAL_EACH (option, unit->options, unit->option_count) {
            cal_weight_spec spec;
            if (option->rotation != *side || option->form == CAL_FORM_FLOAT ||
                !cal_option_spec(recipe, unit->layer, option, &spec))
                continue;
            bool keeps_floats = option->wide || recipe->target->provider ||
                                (option->form == CAL_FORM_STATIC && !recipe->calibrated);
            double steps = pow(levels_of(&spec.grid), 2);
            if (!last.grid.type || last.group_size != spec.group_size ||
                last.per_channel != spec.per_channel)
                for_one_level = weight_error(&sample, &spec, NULL) * steps;
            last = spec;
            bool walked = menu->walks_few_bits && unit->layer->plain &&
                          cal_qtype_stored_bits(spec.grid.type) < 8;
            option->weight_error =
                for_one_level / steps * (compensated || walked ? left_by_compensation : 1);
            option->input_error = keeps_floats ? 0 : input_error(unit, &sample, option);
            double noise = reach * (option->weight_error + option->input_error) / sample.signal;
            option->price.noise = isfinite(noise) ? fmin(noise, 1e6) : 0;
        }
    }
}

void cal_noise_estimate(cal_menu *menu)
{
    double all = 0, count = 0;
    CAL_EACH (unit, menu->units, menu->unit_count) {
        all += reach_of(unit);
        count += reach_of(unit) > 0;
    }
    CAL_EACH (unit, menu->units, menu->unit_count) {
        if (!(reach_of(unit) > 0))
            continue;
        estimate_unit(menu, unit, sqrt(count) * reach_of(unit) / all);
        cal_model_page_out(menu->float_model->network->model);
    }
}

cal_probe_error cal_noise_of_probe(const cal_unit *unit, double *by_row)
{
    const cal_option *first = unit->options;
    cal_weight_spec spec = {
        .grid = {.type = cal_qtype_of(CAL_I8), .narrow = true, .symmetric = true},
        .per_channel = true};
    CAL_SCOPED(rows) sample = sample_rows(unit, first->rotation);
    double input = first->placed || !unit->study ? 0 : first->input_error;
    double error = weight_error(&sample, &spec, NULL),
           times = (1 + input / error) * sample.loudness;
    for (size_t row = 0; by_row && row < unit->layer->rows; row += SAMPLED_ROWS) {
        size_t count = CAL_MIN(SAMPLED_ROWS, unit->layer->rows - row);
        CAL_SCOPED(rows) some = load_rows(unit, first->rotation, row, 1, count);
        weight_error(&some, &spec, by_row + row);
        CAL_EACH (own, by_row + row, count)
            *own *= times;
    }
    return (cal_probe_error){error + input, (error + input) / sample.signal};
}
