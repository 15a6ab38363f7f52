#include "engine/check/metric_spec.h"

#include "engine/base/text.h"
#include "engine/check/rows.h"
#include "engine/check/sound.h"
#include "engine/check/transcripts.h"
#include "engine/replay/decoder.h"

#include <math.h>
#include <string.h>

/* A mask is an image with sides of at least so many pixels, nearly all close to 0 or to 1. */
enum { LEAST_MASK_SIDE = 32 };
static const double MASK_MARGIN = 0.1, MOST_UNDECIDED_SHARE = 0.1;

/* A reader knows at least the digits, and gives a blank for many of its frames. */
enum { LEAST_LETTERS = 11 };
static const double LEAST_BLANK_SHARE = 0.25;

static bool is_named_embedding(const cal_tensor *output)
{
    static const char *const stems[] = {"embed", "feature", "hidden", "pool"};
    CAL_EACH (stem, stems, CAL_COUNT(stems))
        if (strcasestr(output->name, *stem))
            return true;
    return false;
}

static bool is_anything(const cal_batch *batch, const cal_tensor *output)
{
    (void)batch, (void)output;
    return true;
}

static bool is_float(const cal_batch *batch, const cal_tensor *output)
{
    (void)batch;
    return cal_dtype_is_float(output->dtype);
}

static bool has_classes(const cal_batch *batch, const cal_tensor *output)
{
    return !is_float(batch, output) || cal_class_axis(output) >= 0;
}

static bool can_be_pooled(const cal_batch *batch, const cal_tensor *output)
{
    return is_float(batch, output) && (output->shape.rank == 2 || output->shape.rank == 3);
}

static bool can_be_sound(const cal_batch *batch, const cal_tensor *output)
{
    (void)batch;
    return cal_is_waveform(output);
}

/* Probabilities are not logits. One token's logit may stay in 0..1 by chance, but not all do. */
static bool can_be_logits(const cal_batch *batch, const cal_tensor *output)
{
    if (!can_be_pooled(batch, output) || cal_class_axis(output) < 0)
        return false;
    for (size_t i = 0, count = cal_shape_count(&output->shape); i < count; i++)
        if (!cal_is_score(cal_tensor_at(output, i)))
            return true;
    return false;
}

static bool predicts_tokens(const cal_batch *batch, const cal_tensor *output)
{
    const cal_tensor *tokens = cal_decoder_tokens(&batch->inputs);
    return can_be_logits(batch, output) && output->shape.rank == 3 && tokens &&
           tokens->shape.dims[1] == output->shape.dims[1];
}

static bool has_one_score(const cal_batch *batch, const cal_tensor *output)
{
    const cal_shape *shape = &output->shape, *fed = &batch->inputs.items[0].shape;
    return is_float(batch, output) && batch->inputs.count && shape->rank && fed->rank &&
           shape->dims[0] == fed->dims[0] && (int64_t)cal_shape_count(shape) == shape->dims[0];
}

static bool has_frames(const cal_batch *batch, const cal_tensor *output)
{
    (void)batch;
    return output->shape.rank == 3 && cal_class_axis(output) >= 0;
}

static const struct {
    bool (*fits)(const cal_batch *batch, const cal_tensor *output);
    const char *needs;
} metrics[] = {
    [CAL_METRIC_TOP1] = {has_classes, "class numbers, or scores with an axis of classes"},
    [CAL_METRIC_SQNR] = {is_anything, "numbers"},
    [CAL_METRIC_COSINE] = {is_float, "floats"},
    [CAL_METRIC_POOLED_COSINE] = {can_be_pooled,
                                  "floats of [samples, tokens, features] or [samples, features]"},
    [CAL_METRIC_THRESHOLD_AGREEMENT] = {is_float, "floats"},
    [CAL_METRIC_SPECTRAL] = {can_be_sound, "one waveform of at least 1024 floats for each sample"},
    [CAL_METRIC_KL] = {can_be_logits,
                       "logits, with the classes or the vocabulary on the last axis"},
    [CAL_METRIC_PERPLEXITY] =
        {predicts_tokens, "logits of [samples, tokens, vocabulary] for an input named input_ids"},
    [CAL_METRIC_ROW_AGREEMENT] = {is_anything, "rows that TopK or NonMaxSuppression chose"},
    [CAL_METRIC_RANK_AGREEMENT] = {has_one_score, "one score for each sample"},
    [CAL_METRIC_TRANSCRIPT_AGREEMENT] = {has_frames,
                                         "frames, with the classes on the last of three axes"},
};

static bool is_classifier(const cal_tensor *output)
{
    const cal_shape *shape = &output->shape;
    bool one_row =
        shape->rank > 1 && (int64_t)cal_shape_count(shape) == shape->dims[0] * shape->dims[1];
    return cal_class_axis(output) >= 0 && !is_named_embedding(output) &&
           (one_row || strcasestr(output->name, "logit"));
}

static bool reads_tokens(const cal_batch *batch)
{
    CAL_EACH (input, batch->inputs.items, batch->inputs.count)
        if (input->shape.rank == 2 && (input->dtype == CAL_I64 || input->dtype == CAL_I32))
            return true;
    return false;
}

/* Frames of logits, of probabilities or of their logarithms. A detector's queries look alike, but
 * come with boxes in another output. */
static bool is_reader(const cal_batch *batch, const cal_tensors *outputs, const cal_tensor *output)
{
    if (outputs->count > 1 || !has_frames(batch, output) || output->shape.dims[2] < LEAST_LETTERS ||
        !cal_shape_count(&output->shape) || cal_decoder_tokens(&batch->inputs))
        return false;
    double sum = 0, exponentials = 0, blank_share = 0;
    for (size_t i = 0; i < (size_t)output->shape.dims[2]; i++) {
        sum += cal_tensor_at(output, i);
        exponentials += exp(cal_tensor_at(output, i));
    }
    cal_transcript_blank(output, &blank_share);
    return blank_share >= LEAST_BLANK_SHARE &&
           (is_classifier(output) || fabs(sum - 1) < 0.01 || fabs(exponentials - 1) < 0.01);
}

/* Speech from text has the length that the model gives it, which a small error changes. Unlike
 * scores or features, a waveform has each value close to the one before. */
static bool is_speech(const cal_batch *batch, const cal_tensor *output)
{
    if (!reads_tokens(batch) || !cal_is_waveform(output) || is_named_embedding(output))
        return false;
    double power = 0, step_power = 0;
    for (size_t i = 1, count = cal_shape_count(&output->shape); i < count; i++) {
        double value = cal_tensor_at(output, i), step = value - cal_tensor_at(output, i - 1);
        power += value * value;
        step_power += step * step;
    }
    return step_power < power && !cal_has_scores(output) && !strcasestr(output->name, "logit");
}

static bool is_mask(const cal_tensor *output)
{
    const cal_shape *shape = &output->shape;
    /* Three channels are a picture's colours, however dark it is. */
    if (shape->rank != 4 || shape->dims[1] == 3 || cal_channel_axis(shape, 1) != 1 ||
        CAL_MIN(shape->dims[2], shape->dims[3]) < LEAST_MASK_SIDE)
        return false;
    size_t count = cal_shape_count(shape), undecided = 0;
    for (size_t i = 0; i < count; i++) {
        double value = cal_tensor_at(output, i);
        if (!cal_is_score(value))
            return false;
        undecided += value > MASK_MARGIN && value < 1 - MASK_MARGIN;
    }
    return (double)undecided <= MOST_UNDECIDED_SHARE * (double)count;
}

static cal_output_kind natural_kind(const cal_batch *batch, const cal_tensor *output)
{
    if (!is_float(batch, output))
        return CAL_OUTPUT_INTEGERS;
    if (cal_decoder_is_logits(&batch->inputs, output))
        return CAL_OUTPUT_LOGITS;
    if (is_speech(batch, output))
        return CAL_OUTPUT_SOUND;
    if (is_named_embedding(output) || cal_output_mask(batch, output))
        return CAL_OUTPUT_FEATURES;
    return is_mask(output) ? CAL_OUTPUT_MASK : CAL_OUTPUT_VALUES;
}

static int natural_metric(const cal_batch *batch, const cal_tensors *outputs,
                          const cal_tensor *output)
{
    cal_output_kind kind = natural_kind(batch, output);
    if (kind == CAL_OUTPUT_LOGITS && can_be_logits(batch, output))
        return CAL_METRIC_KL;
    if (kind == CAL_OUTPUT_SOUND)
        return CAL_METRIC_SPECTRAL;
    if (is_reader(batch, outputs, output))
        return CAL_METRIC_TRANSCRIPT_AGREEMENT;
    if (cal_decoder_tokens(&batch->inputs) && has_one_score(batch, output))
        return CAL_METRIC_RANK_AGREEMENT;
    if (kind == CAL_OUTPUT_INTEGERS || is_classifier(output))
        return CAL_METRIC_TOP1;
    if (cal_token_mask(batch, output))
        return CAL_METRIC_POOLED_COSINE;
    if (is_named_embedding(output))
        return CAL_METRIC_COSINE;
    bool detects = kind == CAL_OUTPUT_MASK || (output->shape.rank == 3 && cal_has_scores(output));
    return detects ? CAL_METRIC_THRESHOLD_AGREEMENT : CAL_METRIC_SQNR;
}

static char *list_outputs(const cal_tensors *outputs)
{
    char *list = cal_strdup("");
    CAL_EACH (output, outputs->items, outputs->count) {
        CAL_AUTO char *before = list;
        list = cal_format("%s%s'%s' (%s %s)", before, *before ? ", " : "", output->name,
                          cal_dtype_name(output->dtype), cal_shape_text(&output->shape).text);
    }
    return list;
}

static cal_status choose_output(const char *name, const cal_batch *batch,
                                const cal_tensors *outputs, const bool *has_rows,
                                cal_metric_spec *spec, cal_error *err)
{
    bool needs_rows = spec->metric == CAL_METRIC_ROW_AGREEMENT;
    const cal_tensor *chosen = name ? cal_tensors_find(outputs, name) : NULL;
    /* A detector's scores may come after its boxes. */
    CAL_EACH (output, outputs->items, outputs->count)
        if (!name && !chosen && spec->metric == CAL_METRIC_THRESHOLD_AGREEMENT &&
            metrics[spec->metric].fits(batch, output) && cal_has_scores(output) &&
            !strcasestr(output->name, "box"))
            chosen = output;
    CAL_EACH (output, outputs->items, outputs->count)
        if (!name && !chosen && metrics[spec->metric].fits(batch, output) &&
            (!needs_rows || has_rows[output - outputs->items]))
            chosen = output;
    if (chosen && metrics[spec->metric].fits(batch, chosen) &&
        (!needs_rows || has_rows[chosen - outputs->items])) {
        spec->output = (size_t)(chosen - outputs->items);
        return CAL_OK;
    }
    CAL_AUTO char *list = list_outputs(outputs);
    if (name && !chosen)
        return cal_fail(err, CAL_INVALID, "unknown_output",
                        "the model has no output '%s'; it has %s", name, list);
    return cal_fail(err, CAL_INVALID, "unsuitable_metric",
                    "the metric %s needs an output of %s, and the model has %s; choose another "
                    "metric or output",
                    cal_metric_names[spec->metric], metrics[spec->metric].needs, list);
}

static cal_status choose_metric(const cal_metric *metric, const cal_batch *batch,
                                const cal_tensors *outputs, const bool *has_rows,
                                cal_metric_spec *spec, cal_error *err)
{
    const cal_tensor *named = metric->output ? cal_tensors_find(outputs, metric->output) : NULL;
    if (metric->name)
        spec->metric = cal_name_index(metric->name, cal_metric_names);
    else if (!isnan(metric->threshold))
        spec->metric = CAL_METRIC_THRESHOLD_AGREEMENT;
    else if (!spec->labelled && (named ? has_rows[named - outputs->items] : spec->row_axis >= 0))
        spec->metric = CAL_METRIC_ROW_AGREEMENT;
    else if (!spec->labelled)
        spec->metric = natural_metric(batch, outputs, named ? named : &outputs->items[0]);
    if (spec->metric < 0)
        return cal_fail(err, CAL_INVALID, "invalid_field", "there is no metric '%s'", metric->name);
    if (spec->labelled && spec->metric != CAL_METRIC_TOP1)
        return cal_fail(err, CAL_INVALID, "unsuitable_metric",
                        "the metric %s takes no labels; use top1, or leave `labels` out",
                        cal_metric_names[spec->metric]);
    if (!isnan(metric->threshold) && spec->metric != CAL_METRIC_THRESHOLD_AGREEMENT)
        return cal_fail(err, CAL_INVALID, "unsuitable_metric",
                        "the metric %s takes no threshold; use threshold_agreement, or leave "
                        "`threshold` out",
                        cal_metric_names[spec->metric]);
    return CAL_OK;
}

/* A decoder's other outputs are its cache, which matters only through the logits that follow. */
static cal_tensors judged_outputs(const cal_metric *metric, const cal_batch *batch,
                                  const cal_tensors *outputs)
{
    CAL_EACH (output, outputs->items, outputs->count)
        if (cal_decoder_is_logits(&batch->inputs, output) &&
            (!metric->output || cal_equal(metric->output, output->name)))
            return (cal_tensors){output, 1};
    return *outputs;
}

static cal_judged_output describe(const cal_metric_spec *spec, const cal_batch *batch,
                                  const cal_tensor *output, bool chosen, bool has_rows)
{
    int metric = chosen ? spec->metric : CAL_METRIC_SQNR;
    cal_output_kind kind = natural_kind(batch, output);
    if (metric == CAL_METRIC_KL || metric == CAL_METRIC_PERPLEXITY)
        kind = CAL_OUTPUT_LOGITS;
    else if (metric == CAL_METRIC_SPECTRAL)
        kind = CAL_OUTPUT_SOUND;
    else if (metric != CAL_METRIC_SQNR &&
             (kind == CAL_OUTPUT_SOUND ||
              (kind == CAL_OUTPUT_LOGITS && metric == CAL_METRIC_POOLED_COSINE)))
        kind = CAL_OUTPUT_FEATURES;
    return (cal_judged_output){
        .name = cal_strdup(output->name),
        .kind = kind,
        .has_classes = metric == CAL_METRIC_TOP1 ||
                       (is_classifier(output) && kind != CAL_OUTPUT_SOUND && !has_rows),
        .has_rows = has_rows,
        .has_tokens = cal_token_mask(batch, output) && kind == CAL_OUTPUT_FEATURES};
}

cal_status cal_metric_spec_choose(const cal_metric *metric, const cal_model *reference,
                                  const cal_batch *batch, const cal_tensors *outputs,
                                  cal_metric_spec *out, cal_error *err)
{
    const cal_metric unspecified = {.threshold = NAN};
    metric = metric ? metric : &unspecified;
    *out = (cal_metric_spec){.labelled = batch->labels.count > 0, .threshold = metric->threshold};
    if (!outputs->count)
        return cal_fail(err, CAL_INVALID, "unsuitable_metric",
                        "the model has no output that holds numbers, so it cannot be scored; "
                        "export it with its scores as an output");
    cal_tensors judged = judged_outputs(metric, batch, outputs);
    CAL_AUTO bool *has_rows = cal_alloc(judged.count, sizeof *has_rows);
    out->row_axis = cal_rows_find(reference, &judged, has_rows);
    CAL_TRY(choose_metric(metric, batch, &judged, has_rows, out, err));
    CAL_TRY(choose_output(metric->output, batch, &judged, has_rows, out, err));
    const cal_tensor *chosen = &judged.items[out->output];
    out->any_output = out->metric == CAL_METRIC_SQNR && !metric->output;
    if (out->metric == CAL_METRIC_THRESHOLD_AGREEMENT && isnan(out->threshold))
        out->threshold = cal_has_scores(chosen) ? 0.5 : 0;
    double blank_share = 0;
    if (out->metric == CAL_METRIC_TRANSCRIPT_AGREEMENT)
        out->blank = cal_transcript_blank(chosen, &blank_share);
    /* Any other metric would not see the rows that were lost. */
    bool pairs_rows = out->metric == CAL_METRIC_ROW_AGREEMENT || out->metric == CAL_METRIC_SQNR;
    for (size_t i = 0; i < judged.count; i++)
        CAL_PUSH(
            out->outputs, out->output_count,
            describe(out, batch, &judged.items[i], i == out->output, pairs_rows && has_rows[i]));
    return CAL_OK;
}

void cal_metric_spec_clear(cal_metric_spec *spec)
{
    CAL_EACH (output, spec->outputs, spec->output_count)
        free(output->name);
    free(spec->outputs);
    *spec = (cal_metric_spec){0};
}

/* Outputs nearly always come in the spec's order, which saves a search among hundreds. */
static const cal_tensor *find_output(const cal_tensors *outputs, const char *name, size_t place)
{
    return place < outputs->count && cal_equal(outputs->items[place].name, name)
               ? &outputs->items[place]
               : cal_tensors_find(outputs, name);
}

cal_status cal_metric_spec_compare(const cal_metric_spec *spec, const cal_batch *batch,
                                   const cal_tensors *expected, const cal_tensors *actual,
                                   cal_error_sums *sums, cal_error *err)
{
    CAL_AUTO cal_comparison *pairs = cal_alloc(spec->output_count, sizeof *pairs);
    CAL_AUTO cal_row_source *lists = NULL;
    size_t list_count = 0;
    for (size_t i = 0; i < spec->output_count; i++) {
        const cal_judged_output *output = &spec->outputs[i];
        bool chosen = i == spec->output;
        cal_comparison *pair = &pairs[i];
        *pair = (cal_comparison){.expected = find_output(expected, output->name, i),
                                 .actual = find_output(actual, output->name, i),
                                 .batch = batch,
                                 .kind = output->kind,
                                 .classes = output->has_classes,
                                 .labelled = chosen && spec->labelled,
                                 .ranks = chosen && spec->metric == CAL_METRIC_RANK_AGREEMENT,
                                 .transcripts =
                                     chosen && spec->metric == CAL_METRIC_TRANSCRIPT_AGREEMENT,
                                 .blank = spec->blank,
                                 .threshold = chosen ? spec->threshold : NAN};
        if (!pair->expected)
            continue;
        if (!pair->actual ||
            cal_dtype_is_float(pair->actual->dtype) != cal_dtype_is_float(pair->expected->dtype))
            return cal_fail(err, CAL_INVALID, "models_differ",
                            "the reference's output '%s' is %s, and the model has no such output; "
                            "compare models with the same outputs",
                            output->name, cal_dtype_name(pair->expected->dtype));
        if (output->has_rows)
            CAL_PUSH(lists, list_count, (cal_row_source){pair->expected, pair->actual});
    }
    CAL_SCOPED(cal_tensors) ordered = {0};
    if (list_count)
        CAL_TRY(cal_rows_match(lists, list_count, spec->row_axis,
                               batch->repeats ? batch->samples : SIZE_MAX, &ordered,
                               &sums[spec->output].figures[CAL_SAME_ROWS], err));
    for (size_t i = 0; i < spec->output_count; i++) {
        if (!pairs[i].expected)
            continue;
        if (spec->outputs[i].has_rows)
            pairs[i].actual = cal_tensors_find(&ordered, spec->outputs[i].name);
        CAL_TRY(cal_error_sums_add(&sums[i], &pairs[i], err));
    }
    return CAL_OK;
}
