#include "engine/check/tokens.h"

#include <math.h>
#include <string.h>

/* Keeps the figures of a broken model finite. */
static const double MOST_NATS = 80;

static float highest(const float *values, size_t count)
{
    float most = -INFINITY;
    for (size_t i = 0; i < count; i++)
        most = CAL_MAX(most, values[i]);
    return most;
}

/* Gives the logarithm of each model's softmax denominator too. */
static double divergence_of(const float *expected, const float *actual, size_t width,
                            double *expected_norm, double *actual_norm)
{
    float expected_top = highest(expected, width), actual_top = highest(actual, width);
    double expected_sum = 0, actual_sum = 0, difference = 0;
    for (size_t i = 0; i < width; i++) {
        double weight = expf(expected[i] - expected_top);
        expected_sum += weight;
        actual_sum += expf(actual[i] - actual_top);
        difference += weight * ((double)expected[i] - actual[i]);
    }
    *expected_norm = expected_top + log(expected_sum);
    *actual_norm = actual_top + log(actual_sum);
    double divergence = difference / expected_sum + *actual_norm - *expected_norm;
    /* Rounding would lose the divergence from logits that are all equally broken. */
    return fabsf(actual_top) > 1e20F ? MOST_NATS : fmin(fmax(divergence, 0), MOST_NATS);
}

void cal_next_token_sums_add(cal_next_token_sums *sums, cal_value_pair logits, size_t width,
                             const float *tokens)
{
    size_t length = logits.count / width;
    double divergence = 0, real = 0, loss = 0, reference_loss = 0, followed = 0;
    for (size_t at = 0; at < length; at++) {
        if (logits.mask && logits.mask[at] == 0)
            continue;
        const float *expected = logits.expected + at * width, *actual = logits.actual + at * width;
        double expected_norm = 0, actual_norm = 0;
        double own = divergence_of(expected, actual, width, &expected_norm, &actual_norm);
        divergence += own;
        real++;
        bool has_next = tokens && at + 1 < length && !(logits.mask && logits.mask[at + 1] == 0);
        if (!has_next || tokens[at + 1] < 0 || tokens[at + 1] >= (float)width)
            continue;
        size_t next = (size_t)tokens[at + 1];
        reference_loss += fmin(expected_norm - expected[next], MOST_NATS);
        loss += own < MOST_NATS ? fmin(actual_norm - actual[next], MOST_NATS) : MOST_NATS;
        followed++;
    }
    cal_ratio_add(&sums->divergence, divergence, real);
    cal_ratio_add(&sums->loss, loss, followed);
    cal_ratio_add(&sums->reference_loss, reference_loss, followed);
    cal_ratio_add(&sums->added_loss, loss - reference_loss, followed);
}

void cal_next_token_sums_merge(cal_next_token_sums *into, const cal_next_token_sums *other)
{
    cal_ratio_merge(&into->divergence, &other->divergence);
    cal_ratio_merge(&into->loss, &other->loss);
    cal_ratio_merge(&into->reference_loss, &other->reference_loss);
    cal_ratio_merge(&into->added_loss, &other->added_loss);
}
