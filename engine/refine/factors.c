/* Three kinds of noise reach a sink's output, and the factors s trade them against each other:
 *
 *   rounding the activations   step(s)^2 / 12 in each channel, times s_c^2 and its weights' power;
 *   rounding the weights       each row's step(s)^2 / 12, times the power of its input over s^2;
 *   clipping new data          a channel passes its recorded extreme once in samples + 1, by an
 *                              exponential excess, and is clipped if it has no room left.
 *
 * Searched factors are made from the peaks of some samples and scored on the extremes of all. So a
 * channel that only wakes for some inputs, as in a classifier's last layers, shows up as a wider
 * range here rather than as clipping in use. */
#include "engine/refine/factors.h"

#include "engine/base/sort.h"
#include "engine/plan/quantizer.h"
#include "engine/plan/weights.h"

#include <math.h>
#include <string.h>

enum { SAMPLED_ROWS = 64 };
static const double widest_factor = 256;
/* The mean excess, as a share of a channel's reach from its mean. A channel that has been quiet may
 * still wake, so a typical channel's reach is the least that is assumed. */
static const double excess_share = 0.15;
/* Neighbouring values are clipped together, and all the same way. */
static const double clipping_weight = 4;

typedef struct {
    const cal_layer *layer;
    size_t row_count, width; /* width is the input channels of one group */
    float *peaks;            /* row_count x width: the largest weight over the kernel */
    double *powers;          /* by channel: its mean square, summed over the kernel */
    double levels, share;    /* share turns noise at its output into a ratio to the signal */
    bool per_channel;
} sink;

typedef struct {
    const cal_tensor_stats *stats;
    cal_tensor_summary summary;
    double levels, positions; /* positions: values of one channel in one sample */
} member;

typedef struct {
    size_t channels;
    double samples, typical_reach;
    cal_arena *arena;
    sink *sinks;
    size_t sink_count;
    member *members;
    size_t member_count;
    /* By channel: */
    double *extreme;          /* of the activations, in all samples */
    double *reach, *power;    /* of the activations, in some samples */
    double *peak, *influence; /* of the sinks' weights: the largest, and shares of squares */
    double *source_peak;      /* of the sources' rows; NULL unless they have one scale */
    double source_noise;      /* of those rows' rounding, at a step of 1 */
} noise_model;

static double *new_vector(const noise_model *model)
{
    return cal_arena_alloc(model->arena, model->channels, sizeof(double));
}

static cal_status describe_weight(const cal_factors_request *request, const cal_layer *layer,
                                  double *levels, bool *per_channel, cal_error *err)
{
    cal_weight_spec spec;
    cal_qparams unit = {1, 0};
    cal_quantizer input = {
        .request = cal_request_resolve(&request->plan->recipe, (cal_settings){0}, (cal_hints){0}),
        .params = &unit};
    CAL_TRY(cal_weight_spec_resolve(&request->plan->recipe, layer,
                                    cal_plan_choice(request->plan, layer),
                                    request->plan->recipe.calibrated ? &input : NULL, &spec, err));
    /* The eighth bit hardly moves the factors. Without it, cpu and vnni share them, and so also the
     * statistics that a calibration keeps of the rescaled tensors. */
    spec.grid.reduce_range |=
        cal_qtype_stored_bits(spec.grid.type) == 8 && !spec.grid.type->is_float;
    *levels = (cal_grid_most(&spec.grid) - cal_grid_least(&spec.grid)) / 2;
    *per_channel = spec.per_channel;
    return CAL_OK;
}

static void scan_weights(noise_model *model, sink *it, const float *matrix, double *squares)
{
    const cal_layer *layer = it->layer;
    size_t stride = layer->rows / it->row_count;
    for (size_t row = 0; row < layer->rows; row++) {
        size_t first = row / (layer->rows / layer->groups) * it->width;
        bool sampled = row % stride == 0 && row / stride < it->row_count;
        for (size_t c = 0; c < it->width; c++) {
            float peak = 0, sum = 0;
            CAL_EACH (weight, matrix + row * layer->columns + c * layer->kernel, layer->kernel) {
                peak = CAL_MAX(peak, fabsf(*weight));
                sum += *weight * *weight;
            }
            squares[first + c] += sum;
            model->peak[first + c] = CAL_MAX(model->peak[first + c], peak);
            if (sampled)
                it->peaks[row / stride * it->width + c] = peak;
        }
    }
}

static cal_status add_sink(noise_model *model, const cal_factors_request *request,
                           const cal_layer *layer, cal_error *err)
{
    const cal_patch_moments *moments = cal_moments_of(request->study, layer);
    if (!moments)
        return CAL_OK;
    sink *it = &model->sinks[model->sink_count++];
    *it = (sink){layer, layer->groups > 1 ? layer->rows : CAL_MIN(layer->rows, SAMPLED_ROWS),
                 layer->columns / layer->kernel, .powers = new_vector(model)};
    it->peaks = cal_arena_alloc(model->arena, it->row_count * it->width, sizeof *it->peaks);
    CAL_TRY(describe_weight(request, layer, &it->levels, &it->per_channel, err));
    CAL_SCOPED(cal_matrix) matrix = {0};
    CAL_TRY(cal_layer_matrix(layer, &matrix, err));
    double *squares = new_vector(model), signal = 1e-30;
    scan_weights(model, it, matrix.values, squares);
    for (size_t k = 0; k < layer->groups * layer->columns; k++) {
        it->powers[k / layer->kernel] += moments->squares[k] / (double)moments->patches;
        model->reach[k / layer->kernel] = fmax(model->reach[k / layer->kernel], moments->peaks[k]);
    }
    for (size_t c = 0; c < model->channels; c++)
        signal += squares[c] * it->powers[c] / (double)layer->kernel;
    it->share = 1 / signal;
    for (size_t c = 0; c < model->channels; c++) {
        model->influence[c] += squares[c] * it->share;
        model->power[c] = fmax(model->power[c], it->powers[c] / (double)layer->kernel);
    }
    return CAL_OK;
}

static bool is_rounded(const cal_plan *plan, const cal_value *value)
{
    bool rounded = plan->placement->values[value->id].quantized;
    CAL_EACH (use, value->uses, value->use_count)
        rounded |= plan->choices[use->op->id].rounds_input;
    return rounded;
}

static void add_member(noise_model *model, const cal_factors_request *request, const cal_site *site,
                       const cal_value *value)
{
    const cal_tensor_stats *stats = cal_stats_lookup_find(request->plan->lookup, value, site->axis);
    if (!stats || cal_tensor_stats_summary(stats).channels != site->channels)
        return;
    cal_grid grid =
        cal_request_resolve(&request->plan->recipe, (cal_settings){0}, (cal_hints){0}).grid;
    member it = {stats, cal_tensor_stats_summary(stats),
                 cal_grid_most(&grid) - cal_grid_least(&grid), 0};
    it.positions = (double)it.summary.finite / (double)site->channels / model->samples;
    for (size_t c = 0; c < site->channels; c++)
        model->extreme[c] =
            fmax(model->extreme[c], fmaxf(-it.summary.channel_min[c], it.summary.channel_max[c]));
    if (is_rounded(request->plan, value))
        model->members[model->member_count++] = it;
}

/* Dividing a row that has a scale of its own changes nothing. With one scale for all it does. */
static cal_status add_source(noise_model *model, const cal_factors_request *request,
                             const cal_layer *layer, cal_error *err)
{
    double levels = 0;
    bool per_channel = true;
    const cal_patch_moments *moments = cal_moments_of(request->study, layer);
    CAL_TRY(describe_weight(request, layer, &levels, &per_channel, err));
    if (per_channel || !moments)
        return CAL_OK;
    CAL_SCOPED(cal_matrix) matrix = {0};
    CAL_TRY(cal_layer_matrix(layer, &matrix, err));
    if (!model->source_peak)
        model->source_peak = new_vector(model);
    for (size_t at = 0; at < layer->rows * layer->columns; at++)
        model->source_peak[at / layer->columns] =
            fmax(model->source_peak[at / layer->columns], fabsf(matrix.values[at]));
    for (size_t k = 0; k < layer->groups * layer->columns; k++)
        model->source_noise += moments->squares[k] / (double)(moments->patches * layer->groups) /
                               (12 * levels * levels);
    return CAL_OK;
}

static double clipping_beyond(const noise_model *model, double extreme, double mean, double limit)
{
    double excess = excess_share * fmax(extreme - mean, model->typical_reach);
    return limit > 0 && isfinite(extreme)
               ? 2 * clipping_weight * excess * excess * exp((extreme - limit) / excess)
               : 0;
}

static double activation_noise(const noise_model *model, const member *it, const double *factors)
{
    const float *lows = it->summary.channel_min, *highs = it->summary.channel_max;
    double low = 0, high = 0, noise = 0;
    for (size_t c = 0; c < model->channels; c++) {
        low = fmin(low, lows[c] / factors[c]);
        high = fmax(high, highs[c] / factors[c]);
    }
    for (size_t c = 0; c < model->channels; c++) {
        double step = (high - low) / it->levels * factors[c];
        double mean = cal_tensor_stats_channel_mean(it->stats, c);
        double clipping = clipping_beyond(model, highs[c], mean, high * factors[c]) +
                          clipping_beyond(model, -lows[c], -mean, -low * factors[c]);
        noise += model->influence[c] *
                 (step * step / 12 + clipping / (model->samples + 1) / it->positions);
    }
    return noise;
}

static double weight_noise(const sink *it, const double *factors)
{
    const cal_layer *layer = it->layer;
    size_t group_rows = it->row_count / layer->groups;
    double noise = 0, widest = 0, all_power = 0;
    for (size_t group = 0; group < layer->groups; group++) {
        const double *own = factors + group * it->width;
        double power = 0;
        for (size_t c = 0; c < it->width; c++)
            power += it->powers[group * it->width + c] / (own[c] * own[c]);
        for (size_t row = group * group_rows; row < (group + 1) * group_rows; row++) {
            double peak = 0;
            for (size_t c = 0; c < it->width; c++)
                peak = CAL_MAX(peak, it->peaks[row * it->width + c] * own[c]);
            noise += peak * peak * power;
            widest = CAL_MAX(widest, peak);
            all_power += power;
        }
    }
    if (!it->per_channel)
        noise = widest * widest * all_power;
    /* Compensated rounding usually takes away most of it. */
    return 0.25 * noise * it->share * (double)layer->rows / (double)it->row_count /
           (12 * it->levels * it->levels);
}

static double total_noise(const noise_model *model, const double *factors)
{
    double noise = 1e-30, widest = 0, influence = 0;
    CAL_EACH (it, model->members, model->member_count)
        noise += activation_noise(model, it, factors);
    CAL_EACH (it, model->sinks, model->sink_count)
        noise += weight_noise(it, factors);
    for (size_t c = 0; model->source_peak && c < model->channels; c++) {
        widest = fmax(widest, model->source_peak[c] / factors[c]);
        influence += model->influence[c] * factors[c] * factors[c];
    }
    return noise + 0.5 * widest * widest * model->source_noise * influence;
}

/* Raises the dead and the tiny, whose ratios to the rest mean nothing. */
static void raise_floor(double *values, size_t count, double share)
{
    double floor = 1e-30;
    for (size_t c = 0; c < count; c++)
        floor = fmax(floor, values[c] * share);
    for (size_t c = 0; c < count; c++)
        values[c] = fmax(values[c], floor);
}

/* Centres the factors on 1 and bounds them. */
static void normalise(double *factors, size_t count)
{
    double mean_log = 0;
    for (size_t c = 0; c < count; c++)
        mean_log += log(factors[c]) / (double)count;
    double centre = exp(mean_log);
    for (size_t c = 0; c < count; c++)
        factors[c] = fmin(fmax(factors[c] / centre, 1 / widest_factor), widest_factor);
}

typedef struct {
    const noise_model *model;
    double *trial, *best;
    double least_noise, alpha;
} contest;

static void enter(contest *self, double alpha)
{
    normalise(self->trial, self->model->channels);
    double noise = total_noise(self->model, self->trial);
    if (!(noise < self->least_noise))
        return;
    memcpy(self->best, self->trial, self->model->channels * sizeof *self->best);
    self->least_noise = noise;
    self->alpha = alpha;
}

static void enter_smoothing(contest *self, const double *reach, double alpha)
{
    const noise_model *model = self->model;
    for (size_t c = 0; c < model->channels; c++)
        self->trial[c] = pow(reach[c], alpha) / pow(model->peak[c], 1 - alpha);
    enter(self, alpha);
}

/* Were rows' peaks smooth in s, the least noise would be at the greater of reach_c and a multiple
 * of `balance`: outliers are brought in, and the other channels serve the weights. */
static void enter_taming(contest *self, const double *balance)
{
    const noise_model *model = self->model;
    double top = 0;
    for (size_t c = 0; c < model->channels; c++)
        top = fmax(top, model->reach[c] / balance[c]);
    for (int step = 0; step < 9; step++) {
        double floor = top * pow(2, -0.8 * step);
        for (size_t c = 0; c < model->channels; c++)
            self->trial[c] = fmax(fmax(model->reach[c], model->typical_reach), floor * balance[c]);
        enter(self, NAN);
    }
}

static void enter_all(contest *self)
{
    const noise_model *model = self->model;
    for (int tenths = 3; tenths <= 9; tenths++)
        enter_smoothing(self, model->reach, tenths / 10.0);
    double *balance = new_vector(model), *influence = new_vector(model);
    memcpy(influence, model->influence, model->channels * sizeof *influence);
    raise_floor(influence, model->channels, 1e-6);
    for (size_t c = 0; c < model->channels; c++)
        balance[c] = 1;
    enter_taming(self, balance);
    for (size_t c = 0; c < model->channels; c++)
        balance[c] = pow(model->power[c] / influence[c], 0.25);
    enter_taming(self, balance);
    for (size_t c = 0; c < model->channels; c++)
        balance[c] = pow(influence[c], -0.5);
    enter_taming(self, balance);
    if (!model->source_peak)
        return;
    raise_floor(model->source_peak, model->channels, 1e-4);
    for (size_t c = 0; c < model->channels; c++)
        self->trial[c] = sqrt(model->source_peak[c] / model->peak[c]); /* Nagel et al., 2019 */
    enter(self, NAN);
}

static cal_status build_model(noise_model *model, const cal_factors_request *request,
                              const cal_site *site, cal_error *err)
{
    const cal_stats *stored = request->plan->lookup->stored;
    model->samples = stored ? fmax((double)cal_stats_samples(stored), 1) : 1;
    model->sinks = cal_arena_alloc(model->arena, site->sink_count, sizeof(sink));
    model->members = cal_arena_alloc(model->arena, site->member_count, sizeof(member));
    model->extreme = new_vector(model);
    model->reach = new_vector(model);
    model->power = new_vector(model);
    model->peak = new_vector(model);
    model->influence = new_vector(model);
    CAL_EACH (layer, site->sinks, site->sink_count)
        CAL_TRY(add_sink(model, request, *layer, err));
    CAL_EACH (layer, site->sources, site->source_count)
        CAL_TRY(add_source(model, request, *layer, err));
    CAL_EACH (value, site->members, site->member_count)
        add_member(model, request, site, *value);
    for (size_t c = 0; c < model->channels; c++) /* all there is, without statistics */
        model->extreme[c] = fmax(model->extreme[c], model->reach[c]);
    raise_floor(model->extreme, model->channels, 1e-4);
    raise_floor(model->reach, model->channels, 1e-4);
    double *reach = cal_arena_copy(model->arena, model->reach, model->channels, sizeof *reach);
    model->typical_reach = cal_median(reach, model->channels);
    raise_floor(model->power, model->channels, 1e-8);
    raise_floor(model->peak, model->channels, 1e-4);
    return CAL_OK;
}

cal_status cal_factors_choose(const cal_factors_request *request, const cal_site *site,
                              cal_factors *out, cal_error *err)
{
    CAL_OWNED(cal_arena) arena = cal_arena_create();
    noise_model model = {.channels = site->channels, .arena = arena};
    CAL_TRY(build_model(&model, request, site, err));
    contest self = {&model, new_vector(&model), new_vector(&model), INFINITY, NAN};
    for (size_t c = 0; c < model.channels; c++)
        self.trial[c] = 1;
    double before = total_noise(&model, self.trial);
    bool dictated = !isnan(request->plan->recipe.alpha) && site->axis < 0;
    if (dictated)
        enter_smoothing(&self, model.extreme, request->plan->recipe.alpha);
    else
        enter_all(&self);

    *out = (cal_factors){NULL, before, self.least_noise, self.alpha, dictated};
    if (!model.sink_count || !isfinite(before) || !isfinite(self.least_noise))
        return CAL_OK;
    out->values = cal_alloc(model.channels, sizeof *out->values);
    for (size_t c = 0; c < model.channels; c++)
        out->values[c] = (float)self.best[c];
    return CAL_OK;
}
