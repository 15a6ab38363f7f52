#include "engine/builder/replay.h"

#include "engine/base/json.h"
#include "engine/base/sort.h"
#include "engine/base/text.h"
#include "engine/builder/survey.h"
#include "engine/replay/large.h"

#include <math.h>

/* Samples are counted out by the model's multiply-adds, or as a share of those that were fitted,
 * never by the clock, so that the same task gives the same bytes. */
static const double replayed_macs = 80e9, replayed_share = 0.36;
enum {
    LEAST_SAMPLES = 32,
    MOST_BY_SHARE = 128,
    MOST_SAMPLES = 512,
    UNSEEN_BATCHES = 2,
    MANY_TOKENS = 192
};
static const size_t most_bytes = 512U << 20, most_accuracy_bytes = 3ULL << 30;

static const json_t *settled_columns(const cal_inputs *inputs)
{
    return json_object_get(json_object_get(inputs->request, "calibration"), "columns");
}

/* Unless the recipe gives options, a data set that it names is read as it was fitted. One that was
 * not fitted is prepared as the newest fit's data was. */
static cal_sample_source named_source(const cal_inputs *inputs, const char *id,
                                      const json_t *options)
{
    cal_sample_source source = {
        .path = cal_json_string_at(json_object_get(inputs->request, "datasets"), id),
        .options = options,
        .columns = settled_columns(inputs)};
    for (size_t i = json_array_size(inputs->fits);
         (!source.options || source.inherited) && i-- > 0;) {
        const json_t *fit = json_array_get(inputs->fits, i);
        bool same = cal_equal(id, cal_json_string_at(fit, "dataset_id"));
        if (same || !source.options) {
            source.options = json_object_get(fit, "options");
            source.inherited = !same;
            source.fitted = same;
        }
    }
    return source;
}

static cal_status load(const cal_inputs *inputs, cal_samples_request request, cal_samples *out,
                       cal_error *err)
{
    cal_progress(inputs->context, CAL_STAGE_LOADING_SAMPLES, 0, 1);
    CAL_TRY(cal_samples_load(inputs->context, inputs->prepared->model, &request, out, err));
    CAL_EACH (batch, out->batches, out->count)
        cal_large_adapt(inputs->context, batch);
    return CAL_OK;
}

/* The values of a sample that are not zero, which leaves out its padding. */
static double length_of(const cal_batch *batch)
{
    double length = 0;
    CAL_EACH (input, batch->inputs.items, batch->inputs.count)
        for (size_t i = 0, count = cal_shape_count(&input->shape); i < count; i++)
            length += input->dtype == CAL_F32 || cal_tensor_at(input, i) != 0;
    return length / (double)batch->samples;
}

static double loudness_of(const cal_batch *batch)
{
    float peak = 0;
    CAL_EACH (input, batch->inputs.items, batch->inputs.count) {
        size_t count = input->dtype == CAL_F32 ? cal_shape_count(&input->shape) : 0;
        CAL_EACH (value, (const float *)input->data, count)
            peak = CAL_MAX(peak, fabsf(*value));
    }
    return peak;
}

/* Swaps the batch that has most of something into a place, if it has clearly more than the median
 * one. A stray with many times as much would be all that the judge sees, and is passed over. */
static void put_most_at(cal_samples *samples, double (*amount_of)(const cal_batch *), size_t place,
                        size_t taken)
{
    CAL_AUTO double *amounts = cal_alloc(2 * samples->count, sizeof *amounts);
    double *sorted = amounts + samples->count;
    for (size_t i = 0; i < samples->count; i++)
        amounts[i] = sorted[i] = amount_of(&samples->batches[i]);
    double median = cal_median(sorted, samples->count);
    size_t most = place;
    for (size_t i = 0; i < samples->count; i++)
        if (i != taken && amounts[i] > fmax(amounts[most], 1.25 * median) &&
            amounts[i] < 4 * median)
            most = i;
    cal_batch displaced = samples->batches[place];
    samples->batches[place] = samples->batches[most];
    samples->batches[most] = displaced;
}

/* What is fitted to samples is judged on others, which end with the longest and the loudest. */
static void split(cal_replay *replay)
{
    cal_samples *samples = &replay->samples;
    size_t batches = samples->count;
    /* Each token of a decoder's passage is judged, and its wide layers need all that are left. */
    bool spares = cal_survey_is_large(replay->inputs) &&
                  (replay->inputs->generates || batches > LEAST_SAMPLES / 2);
    size_t judged = batches < 4 ? batches
                    : spares    ? (batches + 4) / 8
                                : CAL_MAX((batches + 2) / 4, (size_t)2);
    if (judged >= 2 * UNSEEN_BATCHES && !samples->batches->sequence &&
        !replay->inputs->context->large_samples) {
        put_most_at(samples, length_of, judged - 1, SIZE_MAX);
        put_most_at(samples, loudness_of, judged - 2, judged - 1);
    }
    replay->judged = cal_samples_slice(samples, 0, judged);
    replay->training = cal_samples_slice(samples, judged < batches ? judged : 0, batches);
}

cal_status cal_replay_load(cal_replay *replay, const char *purpose, cal_error *err)
{
    const cal_inputs *inputs = replay->inputs;
    if (replay->samples.count)
        return CAL_OK;
    if (!inputs->has_samples)
        return cal_fail(err, CAL_CONFLICT, "samples_required",
                        "%s needs samples to replay, and this calibration has no stored data set; "
                        "call partial_fit, or name one in the recipe's dataset",
                        purpose);
    CAL_AUTO cal_sample_source *sources =
        cal_alloc(json_array_size(inputs->fits) + 1, sizeof *sources);
    size_t count = 0;
    if (inputs->asked.dataset)
        sources[count++] =
            named_source(inputs, inputs->asked.dataset, inputs->asked.dataset_options);
    for (size_t i = 0; !inputs->asked.dataset && i < json_array_size(inputs->fits); i++) {
        const json_t *fit = json_array_get(inputs->fits, i);
        if (cal_json_string_at(fit, "dataset"))
            sources[count++] = (cal_sample_source){
                .path = cal_json_string_at(fit, "dataset"),
                .options = json_object_get(fit, "options"),
                .fitted = true,
                .columns = settled_columns(inputs),
                .max_batches = (size_t)json_integer_value(json_object_get(fit, "batches"))};
    }
    double fitted = inputs->stats ? (double)cal_stats_samples(inputs->stats) : 0;
    double multiply_adds = fmax(cal_survey_multiply_adds(inputs), 1);
    /* Each token is a patch of its own, so half as many samples do if each has hundreds. */
    double dense_weights = cal_survey_dense_weights(inputs);
    double least = dense_weights > 0 && multiply_adds > MANY_TOKENS * dense_weights
                       ? LEAST_SAMPLES / 2.0
                       : LEAST_SAMPLES;
    double wanted =
        fmax(replayed_macs / multiply_adds, fmin(replayed_share * fitted, MOST_BY_SHARE));
    cal_samples_request request = {.sources = sources,
                                   .source_count = count,
                                   .max_bytes = most_bytes,
                                   .max_samples = (size_t)fmin(fmax(wanted, least), MOST_SAMPLES)};
    CAL_TRY(load(inputs, request, &replay->samples, err));
    split(replay);
    return CAL_OK;
}

cal_status cal_replay_study(cal_replay *replay, const char *purpose, cal_error *err)
{
    const cal_inputs *inputs = replay->inputs;
    if (replay->study)
        return CAL_OK;
    CAL_TRY(cal_replay_load(replay, purpose, err));
    cal_progress(inputs->context, "measuring the layers' inputs", 0, 1);
    cal_rounding rounding = inputs->asked.rounding;
    size_t judged = replay->judged.count;
    cal_samples unseen =
        cal_samples_slice(&replay->judged, judged - CAL_MIN(judged, UNSEEN_BATCHES),
                          judged < replay->samples.count ? judged : 0);
    cal_study_request request = {
        .context = inputs->context,
        .network = inputs->network,
        .training = &replay->training,
        .unseen = &unseen,
        .products = rounding == CAL_ROUNDING_COMPENSATED || rounding == CAL_ROUNDING_LEARNED ||
                    (rounding == CAL_ROUNDING_AUTO && cal_survey_holds_products(inputs)),
        .key = inputs->passes};
    return cal_study_create(&request, &replay->study, err);
}

cal_status cal_replay_load_accuracy(const cal_inputs *inputs, json_t *warnings, cal_samples *out,
                                    cal_error *err)
{
    const cal_accuracy *accuracy = &inputs->asked.accuracy;
    cal_sample_source source = named_source(inputs, accuracy->dataset, accuracy->options);
    json_auto_t *notes = json_array();
    cal_samples_request request = {.sources = &source,
                                   .source_count = 1,
                                   .labels = accuracy->labels,
                                   .max_bytes = most_accuracy_bytes,
                                   .notes = notes};
    CAL_TRY(load(inputs, request, out, err));
    for (size_t i = 0; i < json_array_size(notes); i++)
        cal_warn(warnings, cal_json_string_at(json_array_get(notes, i), "code"),
                 "in accuracy.dataset: %s", cal_json_string_at(json_array_get(notes, i), "detail"));
    return CAL_OK;
}

void cal_replay_clear(cal_replay *replay)
{
    cal_study_free(replay->study);
    cal_samples_clear(&replay->samples);
}
