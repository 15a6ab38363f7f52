#include "engine/half/magnitudes.h"

#include "engine/graph/edit.h"
#include "engine/half/operators.h"
#include "engine/replay/probe.h"

#include <math.h>

static const float least_normal = 0x1p-14F, most_half = 65504;
enum { MOST_BATCHES = 8 };

static void add_row(cal_magnitude *magnitude, const float *values, size_t count)
{
    double energy = 0, subnormal = 0;
    float peak = 0;
    for (size_t i = 0; i < count; i++) {
        float size = isnan(values[i]) ? 0 : fabsf(values[i]);
        double square = (double)size * size;
        peak = size > peak ? size : peak;
        energy += square;
        subnormal += size < least_normal ? square : 0;
    }
    magnitude->peak = fmax(magnitude->peak, peak);
    magnitude->loudest = fmax(magnitude->loudest, sqrt(energy / (double)count));
    magnitude->energy += energy;
    magnitude->subnormal += subnormal;
    magnitude->count += (double)count;
}

static void note_shape(cal_magnitude *magnitude, const cal_shape *shape)
{
    if (!magnitude->seen || cal_shape_count(shape) > cal_shape_count(&magnitude->shape))
        magnitude->shape = *shape;
    magnitude->seen = true;
}

static void add_tensor(cal_magnitude *magnitude, const cal_tensor *tensor)
{
    const cal_shape *shape = &tensor->shape;
    size_t count = cal_shape_count(shape);
    size_t width = shape->rank ? (size_t)shape->dims[shape->rank - 1] : 1;
    for (size_t first = 0; first < count; first += width)
        add_row(magnitude, (const float *)tensor->data + first, width);
    note_shape(magnitude, shape);
}

static void add_magnitude(cal_magnitude *sum, const cal_magnitude *part)
{
    sum->peak = fmax(sum->peak, part->peak);
    sum->loudest = fmax(sum->loudest, part->loudest);
    sum->energy += part->energy;
    sum->subnormal += part->subnormal;
    sum->count += part->count;
    if (part->seen)
        note_shape(sum, &part->shape);
}

/* A line that is fainter still has died in training. */
static bool has_faint_line(const cal_tensor *matrix)
{
    static const float dead = 1e-12F;
    size_t rows = (size_t)matrix->shape.dims[0], columns = (size_t)matrix->shape.dims[1];
    CAL_AUTO float *peaks = cal_alloc(rows + columns + 1, sizeof *peaks);
    const float *value = matrix->data;
    for (size_t row = 0; row < rows; row++)
        for (size_t column = rows; column < rows + columns; column++) {
            float size = fabsf(*value++);
            peaks[row] = CAL_MAX(peaks[row], size);
            peaks[column] = CAL_MAX(peaks[column], size);
        }
    CAL_EACH (peak, peaks, rows + columns)
        if (*peak > dead && *peak < least_normal)
            return true;
    return false;
}

static void measure_constants(const cal_index *index, cal_magnitude *magnitudes)
{
    CAL_EACH (value, index->values, index->value_count) {
        magnitudes[value->id].fixed = value->constant != NULL;
        if (!value->constant || value->dtype != CAL_F32)
            continue;
        cal_tensor view = cal_initializer_view(value->constant);
        add_tensor(&magnitudes[value->id], &view);
        magnitudes[value->id].has_faint_line = view.shape.rank == 2 && has_faint_line(&view);
    }
    CAL_EACH (op, index->ops, index->op_count) {
        bool fixed = op->node->n_input && !cal_node_is_any(op->node, CAL_NAMES("If", "Loop"));
        CAL_EACH (input, op->inputs, op->node->n_input)
            fixed &= !*input || magnitudes[(*input)->id].fixed;
        CAL_EACH (output, op->outputs, op->node->n_output)
            if (*output)
                magnitudes[(*output)->id].fixed = fixed;
    }
}

/* The steps that expand a stored weight are not, or the runtime could not fold them. */
static bool is_tapped(const cal_value *value, const cal_magnitude *magnitudes)
{
    if (value->dtype != CAL_F32 || value->constant)
        return false;
    bool is_read = !magnitudes[value->id].fixed;
    CAL_EACH (use, value->uses, value->use_count)
        is_read |= use->op->outputs[0] && !magnitudes[use->op->outputs[0]->id].fixed;
    return is_read;
}

typedef struct {
    const cal_magnitude *magnitudes;
    size_t *ids; /* of the values, by tap */
    size_t taps;
    cal_magnitude *parts; /* by batch, then by tap, so that no sum depends on the threads */
} sightings;

static void sightings_clear(sightings *self)
{
    free(self->ids);
    free(self->parts);
}

static void note_tensor(void *user, size_t batch, size_t tap, const cal_tensor *tensor)
{
    const sightings *self = user;
    if (!batch || !self->magnitudes[self->ids[tap]].fixed)
        add_tensor(&self->parts[batch * self->taps + tap], tensor);
}

static cal_status replay(const cal_context *context, const cal_samples *samples,
                         const cal_model *model, const cal_index *index, cal_magnitude *magnitudes,
                         cal_error *err)
{
    CAL_SCOPED(sightings) seen = {.magnitudes = magnitudes};
    CAL_AUTO const char **names = cal_alloc(index->value_count + 1, sizeof *names);
    CAL_EACH (value, index->values, index->value_count) {
        if (!is_tapped(value, magnitudes))
            continue;
        names[seen.taps] = value->name;
        CAL_PUSH(seen.ids, seen.taps, value->id);
    }
    cal_samples few = cal_samples_slice(samples, 0, MOST_BATCHES);
    size_t batches = few.count;
    seen.parts = cal_alloc(batches * seen.taps + 1, sizeof *seen.parts);
    /* A device would have to copy every tensor to the host. */
    cal_context on_cpu = *context;
    on_cpu.target_provider = &cal_provider_cpu;
    CAL_OWNED(cal_probe) probe = NULL;
    CAL_TRY(
        cal_probe_create(&on_cpu, model, names, seen.taps, CAL_OPTIMIZE_BASIC, false, &probe, err));
    CAL_TRY(cal_probe_run(probe, &few, note_tensor, &seen, err));
    for (size_t i = 0; i < batches * seen.taps; i++)
        add_magnitude(&magnitudes[seen.ids[i % seen.taps]], &seen.parts[i]);
    return CAL_OK;
}

/* The largest magnitude in any fitted sample; NAN if fits do not observe the tensor. */
static double stored_peak(const cal_stats_lookup *lookup, const char *name)
{
    const cal_tensor_stats *stats = lookup->stored && !cal_map_has(&lookup->rescaled, name)
                                        ? cal_stats_find(lookup->stored, name)
                                        : NULL;
    cal_tensor_summary summary = stats ? cal_tensor_stats_summary(stats) : (cal_tensor_summary){0};
    return summary.finite ? fmaxf(-summary.min, summary.max) : NAN;
}

/* Returns the factor by which the magnitude grew: `inherited`, unless the tensor has statistics. */
static double grow(cal_magnitude *magnitude, double stored, double inherited)
{
    double factor = isnan(stored)         ? inherited
                    : magnitude->peak > 0 ? fmax(stored / magnitude->peak, 1)
                                          : 1;
    magnitude->peak = fmax(magnitude->peak * factor, stored);
    magnitude->loudest *= factor;
    return factor;
}

/* A mask adds a huge constant, but only to padded samples, and there may have been none. */
static double passed_on_peak(const cal_op *op, const cal_magnitude *magnitudes)
{
    const cal_half_operator *row = cal_half_operator_of(op);
    double peak = 0;
    CAL_EACH (input, op->inputs, row ? op->node->n_input : 0)
        if (*input && (row->role <= CAL_HALF_ADDS ||
                       (cal_node_is(op->node, "Mul") && magnitudes[(*input)->id].fixed)))
            peak = fmax(peak, magnitudes[(*input)->id].peak);
    return peak >= most_half ? peak : 0;
}

static void extrapolate(const cal_stats_lookup *lookup, const cal_index *index,
                        cal_magnitude *magnitudes)
{
    CAL_AUTO double *factors = cal_alloc(index->value_count + 1, sizeof *factors);
    CAL_EACH (value, index->values, index->value_count)
        if (value->is_input)
            factors[value->id] = grow(&magnitudes[value->id], stored_peak(lookup, value->name), 1);
    CAL_EACH (op, index->ops, index->op_count) {
        double inherited = 1;
        CAL_EACH (input, op->inputs, op->node->n_input)
            inherited = *input ? fmax(inherited, factors[(*input)->id]) : inherited;
        CAL_EACH (output, op->outputs, op->node->n_output) {
            if (!*output || (*output)->dtype != CAL_F32)
                continue;
            cal_magnitude *magnitude = &magnitudes[(*output)->id];
            factors[(*output)->id] =
                grow(magnitude, stored_peak(lookup, (*output)->name), inherited);
            magnitude->peak = fmax(magnitude->peak, passed_on_peak(op, magnitudes));
        }
    }
}

cal_status cal_magnitudes_measure(const cal_context *context, const cal_samples *samples,
                                  const cal_stats_lookup *statistics, const cal_model *model,
                                  const cal_index *index, cal_magnitude *magnitudes, cal_error *err)
{
    measure_constants(index, magnitudes);
    if (!samples)
        return CAL_OK;
    CAL_TRY(replay(context, samples, model, index, magnitudes, err));
    extrapolate(statistics, index, magnitudes);
    return CAL_OK;
}

double cal_magnitude_rms(const cal_magnitude *magnitude)
{
    return magnitude->count > 0 ? sqrt(magnitude->energy / magnitude->count) : 0;
}
