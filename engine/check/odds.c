#include "engine/check/odds.h"

#include "engine/graph/edit.h"
#include "engine/graph/index.h"

#include <math.h>

/* Nearer to 0 or 1, a float32 probability says little of its odds. */
static const double least_probability = 1e-6;
/* New data is taken to hold some unsure samples, even if these hold none. */
static const double least_slope = 0.005;

static bool comes_from_sigmoid(const cal_index *index, const char *name)
{
    const cal_value *value = cal_index_find(index, name);
    const cal_op *op = value ? value->producer : NULL;
    while (op && op->inputs[0] &&
           cal_node_is_any(op->node,
                           CAL_NAMES("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten")))
        op = op->inputs[0]->producer;
    return op && cal_node_is(op->node, "Sigmoid");
}

/* Exporters spell a Softmax in many ways, so it is told by its result. */
static bool has_distributions(const cal_tensor *output)
{
    size_t count = cal_shape_count(&output->shape);
    size_t width = output->shape.rank ? (size_t)output->shape.dims[output->shape.rank - 1] : 0;
    const float *values = output->data;
    for (size_t first = 0; width > 1 && first < count; first += width) {
        double sum = 0;
        CAL_EACH (value, values + first, width)
            sum += *value >= 0 ? *value : NAN;
        if (!(fabs(sum - 1) < 1e-3))
            return false;
    }
    return width > 1 && count;
}

bool cal_odds_apply(const cal_metric_spec *spec, const cal_model *model, const cal_tensors *outputs)
{
    CAL_OWNED(cal_index) index = cal_index_create(model);
    bool any = false;
    CAL_EACH (judged, spec->outputs, spec->output_count) {
        const cal_tensor *output = cal_tensors_find(outputs, judged->name);
        if (judged->kind == CAL_OUTPUT_INTEGERS)
            continue;
        any = judged->kind == CAL_OUTPUT_VALUES && !judged->has_rows && output &&
              output->dtype == CAL_F32 &&
              (comes_from_sigmoid(index, judged->name) || has_distributions(output));
        if (!any)
            break;
    }
    return any;
}

static double bounded(float probability)
{
    return fmin(fmax(probability, least_probability), 1 - least_probability);
}

void cal_odds_add(cal_odds_sums *sums, const cal_metric_spec *spec, const cal_tensors *expected,
                  const cal_tensors *actual)
{
    CAL_EACH (judged, spec->outputs, spec->output_count) {
        const cal_tensor *own = cal_tensors_find(expected, judged->name),
                         *other = cal_tensors_find(actual, judged->name);
        bool pair = own && other && own->dtype == CAL_F32 && other->dtype == CAL_F32 &&
                    cal_shape_equal(&own->shape, &other->shape);
        for (size_t i = 0, count = pair ? cal_shape_count(&own->shape) : 0; i < count; i++) {
            double p = bounded(((const float *)own->data)[i]),
                   q = bounded(((const float *)other->data)[i]);
            sums->signal += p * p;
            if (p == q && (p == least_probability || p == 1 - least_probability))
                continue;
            double weight = sqrt(fmax(p * (1 - p), q * (1 - q)));
            sums->error += weight * pow(log(q * (1 - p) / (p * (1 - q))), 2);
            sums->slope += pow(p * (1 - p), 2);
            sums->count += weight;
        }
    }
}

double cal_odds_noise(const cal_odds_sums *items, size_t count)
{
    cal_odds_sums all = {0};
    CAL_EACH (item, items, count)
        all = (cal_odds_sums){all.error + item->error, all.count + item->count,
                              all.slope + item->slope, all.signal + item->signal};
    return all.count > 0 ? fmax(all.slope / all.signal, least_slope) * all.error / all.count : 0;
}
