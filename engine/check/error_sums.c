#include "engine/check/error_sums.h"

#include "engine/check/align.h"
#include "engine/check/classes.h"
#include "engine/check/figures.h"
#include "engine/check/sound.h"
#include "engine/check/transcripts.h"
#include "engine/replay/decoder.h"

#include <math.h>
#include <string.h>

/* Stands for a candidate's NaN or infinity: it swamps any signal, and its powers stay finite. */
static const float BROKEN_VALUE = 1e30F;

/* Both outputs as equally many finite floats, which are copies only where they have to be. */
typedef struct {
    cal_value_pair all;
    float *copies[2], *mask, *tokens;
} readable;

static void readable_clear(readable *self)
{
    free(self->copies[0]);
    free(self->copies[1]);
    free(self->mask);
    free(self->tokens);
}

void cal_error_sums_merge(cal_error_sums *into, const cal_error_sums *other)
{
    for (int i = 0; i < CAL_FIGURE_COUNT; i++)
        cal_ratio_merge(&into->figures[i], &other->figures[i]);
    cal_next_token_sums_merge(&into->next_tokens, &other->next_tokens);
    cal_channel_sums_merge(&into->channels, &other->channels);
    into->largest_error = fmax(into->largest_error, other->largest_error);
    into->values += other->values;
    cal_ranks_add(&into->ranks, other->ranks.items, other->ranks.count);
}

void cal_error_sums_free(cal_error_sums *sums, size_t count)
{
    CAL_EACH (each, sums, count)
        free(each->ranks.items);
    free(sums);
}

/* Where the reference itself is not finite there is nothing to compare. */
static void replace_non_finite(float *expected, float *actual, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!isfinite(expected[i]))
            expected[i] = actual[i] = 0;
        else if (!isfinite(actual[i]))
            actual[i] = -BROKEN_VALUE;
}

/* The last columns of a matrix, one for each of the output's tokens. */
static float *token_columns(const cal_tensor *matrix, const cal_shape *output)
{
    if (!matrix || matrix->shape.dims[0] != output->dims[0] ||
        matrix->shape.dims[1] < output->dims[1])
        return NULL;
    size_t length = (size_t)output->dims[1], count = (size_t)output->dims[0] * length;
    size_t skipped = (size_t)matrix->shape.dims[1] - length;
    float *columns = cal_alloc(count, sizeof *columns);
    for (size_t i = 0; i < count; i++)
        columns[i] = (float)cal_tensor_at(matrix, i + (i / length + 1) * skipped);
    return columns;
}

static bool is_readable(const cal_tensor *tensor)
{
    return tensor->dtype == CAL_F32 &&
           cal_tensors_are_finite(&(cal_tensors){(cal_tensor *)tensor, 1});
}

/* Nobody reads what a model gives for padding, yet it may be most of the output and of its error.
 * So it becomes zeros. */
static cal_status make_readable(const cal_comparison *pair, size_t count, readable *out,
                                cal_error *err)
{
    const cal_shape *shape = &pair->expected->shape;
    bool alike = cal_shape_equal(shape, &pair->actual->shape), padded = false;
    if (alike)
        out->mask = token_columns(cal_output_mask(pair->batch, pair->expected), shape);
    if (alike && pair->kind == CAL_OUTPUT_LOGITS && shape->rank == 3)
        out->tokens = token_columns(cal_decoder_tokens(&pair->batch->inputs), shape);
    size_t tokens = out->mask ? (size_t)(shape->dims[0] * shape->dims[1]) : 0;
    for (size_t token = 0; token < tokens; token++)
        padded |= out->mask[token] == 0;
    out->all = (cal_value_pair){pair->expected->data, pair->actual->data, count, out->mask};
    if (alike && !padded && is_readable(pair->expected) && is_readable(pair->actual))
        return CAL_OK;

    out->all.expected = out->copies[0] = cal_values_as_floats(pair->expected, count, err);
    out->all.actual = out->copies[1] = cal_values_as_floats(pair->actual, count, err);
    if (!out->copies[0] || !out->copies[1])
        return CAL_NO_MEMORY;
    replace_non_finite(out->copies[0], out->copies[1], count);
    for (size_t token = 0; token < tokens; token++)
        for (int side = 0; side < 2 && out->mask[token] == 0; side++)
            memset(out->copies[side] + token * (count / tokens), 0, count / tokens * sizeof(float));
    return CAL_OK;
}

/* How many samples the output's first axis counts; 1 if it is not a batch axis. */
static size_t count_rows(const cal_comparison *pair, size_t *real)
{
    const cal_shape *shape = &pair->expected->shape;
    const cal_batch *batch = pair->batch;
    const cal_shape *fed = batch->inputs.count ? &batch->inputs.items[0].shape : NULL;
    size_t rows = 1;
    if (fed && fed->rank && shape->rank && shape->dims[0] == fed->dims[0] && shape->dims[0] > 0 &&
        cal_shape_equal(shape, &pair->actual->shape))
        rows = (size_t)shape->dims[0];
    *real = batch->repeats && batch->samples < rows ? batch->samples : rows;
    return rows;
}

static void add_floats(cal_error_sums *sums, const cal_comparison *pair, cal_value_pair values,
                       size_t rows, double lost_share)
{
    const cal_shape *shape = &pair->expected->shape;
    int axis = cal_channel_axis(shape, rows);
    cal_add_distance(sums, values, lost_share);
    if (pair->kind != CAL_OUTPUT_LOGITS)
        cal_add_rare(sums, values, cal_layout_around(shape, axis, values.count));
    if (pair->kind == CAL_OUTPUT_VALUES && lost_share == 0)
        cal_channel_sums_add(&sums->channels, values,
                             cal_layout_around(shape, shape->rank == 2 ? 1 : axis, values.count));
    if (pair->kind == CAL_OUTPUT_MASK && shape->rank == 4)
        cal_add_areas(sums, values, (size_t)shape->dims[2], (size_t)shape->dims[3]);
    if (pair->kind != CAL_OUTPUT_LOGITS && shape->rank == 3)
        cal_add_pooled(sums, values, (size_t)shape->dims[2]);
}

/* Alignment would let a candidate lose or invent rows for nothing, so that is noise too. */
static double length_noise(size_t expected, size_t actual)
{
    double change = ((double)actual - (double)expected) / (double)expected;
    return change * change;
}

static cal_status add_sound(cal_error_sums *sums, const float *expected, size_t expected_length,
                            const float *actual, size_t actual_length, cal_error *err)
{
    cal_axis_layout of_expected = {1, 0, CAL_SOUND_BANDS}, of_actual = of_expected;
    CAL_AUTO float *heard = cal_sound_bands(expected, expected_length, &of_expected.size, err);
    CAL_AUTO float *other = cal_sound_bands(actual, actual_length, &of_actual.size, err);
    size_t count = of_expected.size * CAL_SOUND_BANDS;
    CAL_AUTO float *aligned = cal_try_alloc(count, sizeof *aligned, err);
    if (!heard || !other || !aligned)
        return CAL_NO_MEMORY;
    cal_align_rows(heard, of_expected, other, of_actual, aligned);
    cal_add_distance(sums, (cal_value_pair){heard, aligned, count, NULL},
                     length_noise(of_expected.size, of_actual.size));
    sums->values += count;
    return CAL_OK;
}

static cal_status add_sounds(cal_error_sums *sums, const cal_comparison *pair, cal_value_pair all,
                             cal_error *err)
{
    const cal_shape *shape = &pair->expected->shape, *other = &pair->actual->shape;
    bool batched = shape->rank > 1 && other->rank > 1 && shape->dims[0] == other->dims[0];
    size_t rows = batched ? (size_t)shape->dims[0] : 1;
    size_t length = cal_shape_count(shape) / rows, other_length = cal_shape_count(other) / rows;
    for (size_t row = 0; row < (pair->batch->repeats ? CAL_MIN(rows, pair->batch->samples) : rows);
         row++)
        CAL_TRY(add_sound(sums, all.expected + row * length, length,
                          all.actual + row * other_length, other_length, err));
    return CAL_OK;
}

/* Outputs that differ in more than one length, or of which one is empty, are compared flat. */
static cal_status add_unlike_floats(cal_error_sums *sums, const cal_comparison *pair,
                                    cal_value_pair all, cal_error *err)
{
    const cal_shape *shape = &pair->expected->shape, *other = &pair->actual->shape;
    size_t count = cal_shape_count(shape), other_count = cal_shape_count(other);
    int axis = cal_length_axis(shape, other);
    if (axis < 0 || !count || !other_count) {
        cal_add_distance(sums, all, 0);
        cal_add_rare(sums, all, cal_layout_around(shape, -1, all.count));
        return CAL_OK;
    }
    CAL_AUTO float *aligned = cal_try_alloc(count, sizeof *aligned, err);
    if (!aligned)
        return CAL_NO_MEMORY;
    cal_align_rows(all.expected, cal_layout_around(shape, axis, count), all.actual,
                   cal_layout_around(other, axis, other_count), aligned);
    add_floats(sums, pair, (cal_value_pair){all.expected, aligned, count, NULL}, 1,
               length_noise(count, other_count));
    return CAL_OK;
}

static cal_status add_sample(cal_error_sums *sums, const cal_comparison *pair,
                             cal_value_pair values, size_t rows, cal_error *err)
{
    const cal_shape *shape = &pair->expected->shape;
    bool alike = cal_shape_equal(shape, &pair->actual->shape);
    size_t tokens = values.mask ? (size_t)shape->dims[1] : 0;
    sums->values += values.count;
    for (size_t token = 0; token < tokens; token++)
        sums->values -= values.mask[token] == 0 ? values.count / tokens : 0;
    if (pair->kind == CAL_OUTPUT_INTEGERS) {
        double unequal = 0;
        for (size_t i = 0; i < values.count; i++)
            unequal += values.expected[i] != values.actual[i];
        cal_ratio_add(&sums->figures[CAL_NOISE], unequal, (double)values.count);
        return CAL_OK;
    }
    int axis = alike ? cal_channel_axis(shape, rows) : -1;
    if (!isnan(pair->threshold))
        cal_add_threshold(sums, values, cal_layout_around(shape, axis, values.count),
                          pair->threshold);
    if (!alike)
        return add_unlike_floats(sums, pair, values, err);
    add_floats(sums, pair, values, rows, 0);
    return CAL_OK;
}

cal_status cal_error_sums_add(cal_error_sums *sums, const cal_comparison *pair, cal_error *err)
{
    const cal_shape *shape = &pair->expected->shape;
    bool alike = cal_shape_equal(shape, &pair->actual->shape);
    size_t count = CAL_MAX(cal_shape_count(shape), cal_shape_count(&pair->actual->shape));
    if (!count)
        return CAL_OK;
    if (pair->kind == CAL_OUTPUT_LOGITS && !alike)
        return cal_fail(err, CAL_INVALID, "models_differ",
                        "the reference's logits '%s' are %s, and the model's are %s; compare "
                        "models with the same outputs",
                        pair->expected->name, cal_shape_text(shape).text,
                        cal_shape_text(&pair->actual->shape).text);
    CAL_SCOPED(readable) data = {0};
    CAL_TRY(make_readable(pair, count, &data, err));
    if (pair->kind == CAL_OUTPUT_SOUND)
        return add_sounds(sums, pair, data.all, err);

    size_t real = 0, rows = count_rows(pair, &real), each = count / rows;
    size_t tokens = shape->rank > 1 ? (size_t)shape->dims[1] : 0;
    cal_axis_layout classes =
        cal_layout_around(shape, alike ? cal_class_axis(pair->expected) : -1, each);
    for (size_t row = 0; row < real; row++) {
        cal_value_pair values = {data.all.expected + row * each, data.all.actual + row * each, each,
                                 data.mask ? data.mask + row * tokens : NULL};
        CAL_TRY(add_sample(sums, pair, values, rows, err));
        if (pair->kind == CAL_OUTPUT_LOGITS)
            cal_next_token_sums_add(&sums->next_tokens, values, classes.size,
                                    data.tokens ? data.tokens + row * tokens : NULL);
        if (pair->ranks)
            cal_ranks_add(&sums->ranks, &(struct cal_rank){*values.expected, *values.actual}, 1);
        if (pair->transcripts)
            cal_transcript_add(&sums->figures[CAL_SAME_LETTERS], values, classes.size, pair->blank);
        if (pair->classes)
            CAL_TRY(cal_add_classes(sums, pair, values, classes, row, real, err));
        else
            cal_add_answer(sums, values);
    }
    return CAL_OK;
}
