#include "engine/check/transcripts.h"

size_t cal_transcript_blank(const cal_tensor *output, double *share)
{
    size_t classes = (size_t)output->shape.dims[output->shape.rank - 1];
    size_t frames = cal_shape_count(&output->shape) / classes, first = 0, last = 0;
    for (size_t frame = 0; frame < frames; frame++) {
        size_t top = 0, at = frame * classes;
        for (size_t i = 1; i < classes; i++)
            top = cal_tensor_at(output, at + i) > cal_tensor_at(output, at + top) ? i : top;
        first += top == 0;
        last += top == classes - 1;
    }
    *share = (double)CAL_MAX(first, last) / (double)CAL_MAX(frames, 1);
    return first >= last ? 0 : classes - 1;
}

/* Returns how many letters it wrote. */
static size_t transcribe(const float *values, size_t frames, size_t classes, size_t blank,
                         size_t *letters)
{
    size_t count = 0, before = blank;
    for (size_t frame = 0; frame < frames; frame++, values += classes) {
        size_t top = 0;
        for (size_t i = 1; i < classes; i++)
            top = values[i] > values[top] ? i : top;
        if (top != blank && top != before)
            letters[count++] = top;
        before = top;
    }
    return count;
}

/* Levenshtein's distance, keeping one row of its table. */
void cal_transcript_add(cal_ratio *same, cal_value_pair values, size_t classes, size_t blank)
{
    size_t frames = values.count / classes;
    CAL_AUTO size_t *expected = cal_alloc(3 * frames + 1, sizeof *expected);
    size_t *actual = expected + frames, *costs = actual + frames;
    size_t length = transcribe(values.expected, frames, classes, blank, expected);
    size_t other_length = transcribe(values.actual, frames, classes, blank, actual);
    for (size_t j = 0; j <= other_length; j++)
        costs[j] = j;
    for (size_t i = 0; i < length; i++) {
        size_t diagonal = costs[0]++;
        for (size_t j = 0; j < other_length; j++) {
            size_t replaced = diagonal + (expected[i] != actual[j]);
            diagonal = costs[j + 1];
            costs[j + 1] = CAL_MIN(replaced, CAL_MIN(diagonal, costs[j]) + 1);
        }
    }
    double distance = (double)costs[other_length], longer = (double)CAL_MAX(length, other_length);
    cal_ratio_add(same, longer - distance, longer);
}
