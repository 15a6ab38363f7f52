#include "engine/builder/survey.h"

#include "engine/plan/kinds/kinds.h"
#include "engine/replay/probe.h"

#include <math.h>
#include <stdlib.h>

/* A small model is run a few times, to see more of its branches. */
static const double surveyed_multiply_adds = 1e9;
enum { MOST_BATCHES = 4, LARGE_WEIGHTS = 64 << 20, MOST_WEIGHTS_WITH_PRODUCTS = 112 << 20 };

static void add_stored_sizes(const cal_inputs *inputs, cal_workload *workload)
{
    const cal_index *index = inputs->network->index;
    cal_stats_lookup lookup = {.stored = inputs->stats, .plain = &(cal_stats_list){0}};
    double samples = inputs->stats ? (double)cal_stats_samples(inputs->stats) : 0;
    CAL_EACH (value, index->values, samples > 0 ? index->value_count : 0) {
        const cal_tensor_stats *stats = cal_stats_lookup_find(&lookup, value, 0);
        if (stats)
            cal_workload_put(workload, value->name,
                             (cal_tensor_size){(double)cal_tensor_stats_summary(stats).finite /
                                                   samples * workload->samples,
                                               {.rank = -1}});
    }
}

double cal_survey_multiply_adds(const cal_inputs *inputs)
{
    CAL_SCOPED(cal_workload) workload = {.samples = 1};
    add_stored_sizes(inputs, &workload);
    double total = 0;
    CAL_EACH (layer, inputs->network->layers, inputs->network->layer_count)
        total += layer->kind->multiply_adds(layer, &workload);
    return total;
}

double cal_survey_dense_weights(const cal_inputs *inputs)
{
    CAL_SCOPED(cal_workload) workload = {.samples = 1};
    add_stored_sizes(inputs, &workload);
    double weights = 0, lead = 0;
    CAL_EACH (layer, inputs->network->layers, inputs->network->layer_count) {
        weights += layer->plain && !layer->is_conv ? (double)(layer->rows * layer->columns) : 0;
        lead += (layer->is_conv ? -1 : 1) * layer->kind->multiply_adds(layer, &workload);
    }
    return lead > 0 ? weights : 0;
}

bool cal_survey_is_large(const cal_inputs *inputs)
{
    return cal_survey_dense_weights(inputs) > LARGE_WEIGHTS;
}

bool cal_survey_holds_products(const cal_inputs *inputs)
{
    return cal_survey_dense_weights(inputs) <= MOST_WEIGHTS_WITH_PRODUCTS;
}

typedef struct {
    size_t taps;
    cal_tensor_size *sizes; /* by batch, then by tap */
} sightings;

static void note_size(void *user, size_t batch, size_t tap, const cal_tensor *tensor)
{
    const sightings *seen = user;
    cal_tensor_size *size = &seen->sizes[batch * seen->taps + tap];
    *size =
        (cal_tensor_size){size->values + (double)cal_shape_count(&tensor->shape), tensor->shape};
}

static cal_status add_seen_sizes(const cal_inputs *inputs, const cal_samples *samples,
                                 cal_workload *workload, cal_error *err)
{
    const cal_network *network = inputs->network;
    CAL_AUTO const char **names = cal_alloc(network->index->value_count, sizeof(char *));
    size_t taps = 0;
    CAL_EACH (value, network->index->values, network->index->value_count)
        if (cal_is_activation(value) && (value->use_count || value->is_output))
            names[taps++] = value->name;
    if (!taps)
        return CAL_OK;
    CAL_AUTO cal_tensor_size *sizes = cal_alloc(samples->count * taps, sizeof *sizes);
    CAL_OWNED(cal_probe) probe = NULL;
    CAL_TRY(cal_probe_create(inputs->context, network->model, names, taps, CAL_OPTIMIZE_NONE, false,
                             &probe, err));
    CAL_TRY(cal_probe_run(probe, samples, note_size, &(sightings){taps, sizes}, err));
    for (size_t tap = 0; tap < taps; tap++) {
        cal_tensor_size mean = {0};
        for (size_t batch = 0; batch < samples->count; batch++) {
            const cal_tensor_size *size = &sizes[batch * taps + tap];
            if (size->values > 0)
                mean = (cal_tensor_size){mean.values + size->values / (double)samples->count,
                                         size->shape};
        }
        if (mean.values > 0)
            cal_workload_put(workload, names[tap], mean);
    }
    return CAL_OK;
}

cal_status cal_survey(const cal_inputs *inputs, const cal_samples *samples, cal_workload *out,
                      cal_error *err)
{
    double wanted = surveyed_multiply_adds / fmax(cal_survey_multiply_adds(inputs), 1);
    cal_samples few = cal_samples_slice(samples, 0, (size_t)fmin(fmax(wanted, 1), MOST_BATCHES));
    out->samples = few.count ? (double)cal_samples_total(&few) / (double)few.count : 1;
    add_stored_sizes(inputs, out);
    return few.count ? add_seen_sizes(inputs, &few, out, err) : CAL_OK;
}
