#include "engine/check/figures.h"

#include <math.h>

/* A score that a detector might report, and how many deviations above its mean a peak stands. */
static const double LEAST_RARE_SCORE = 0.25, PEAK_DEVIATIONS = 3.5;

enum {
    LONG_CHANNEL = 32, /* a shorter channel says nothing about what is usual in it */
    AREA_SIDE = 8,
};

typedef struct {
    double mean, deviation;
    bool is_score;
} channel_summary;

static channel_summary summarise(const float *values, cal_axis_layout around, size_t channel)
{
    double sum = 0, squares = 0, count = (double)(around.outer * around.inner);
    bool is_score = true;
    CAL_EACH_IN_CHANNEL (i, around, channel) {
        sum += values[i];
        squares += (double)values[i] * values[i];
        is_score &= cal_is_score(values[i]);
    }
    double mean = sum / count;
    return (channel_summary){mean, sqrt(fmax(squares / count - mean * mean, 0)), is_score};
}

static double cosine_of(double dot, double energy_a, double energy_b)
{
    return energy_a > 0 && energy_b > 0 ? dot / sqrt(energy_a) / sqrt(energy_b)
                                        : energy_a == energy_b;
}

void cal_add_distance(cal_error_sums *sums, cal_value_pair values, double lost_share)
{
    double signal = 0, energy = 0, dot = 0, noise = 0, largest = sums->largest_error;
    for (size_t i = 0; i < values.count; i++) {
        double expected = values.expected[i], actual = values.actual[i];
        signal += expected * expected;
        energy += actual * actual;
        dot += expected * actual;
        noise += (expected - actual) * (expected - actual);
        largest = CAL_MAX(largest, fabs(expected - actual));
    }
    sums->largest_error = largest;
    cal_ratio_add(&sums->figures[CAL_NOISE], noise + lost_share * signal, signal);
    cal_ratio_add(&sums->figures[CAL_COSINE], cosine_of(dot, signal, energy), 1);
}

/* With random signs, the sum varies between samples by as much as the whole output does. */
void cal_add_answer(cal_error_sums *sums, cal_value_pair values)
{
    double sum = 0;
    uint32_t state = 1;
    for (size_t i = 0; i < values.count; i++) {
        state = state * 1664525 + 1013904223;
        sum += state >> 31 ? values.expected[i] : -values.expected[i];
    }
    cal_ratio_add(&sums->figures[CAL_ANSWER], sum, 1);
}

/* Scores are kept apart from the rest, since one output may join them with boxes in pixels. A peak
 * is measured from its channel's mean. What only the candidate raises that high counts too. */
void cal_add_rare(cal_error_sums *sums, cal_value_pair values, cal_axis_layout channels)
{
    double signal[2] = {0}, noise[2] = {0};
    for (size_t channel = 0; channel < channels.size; channel++) {
        channel_summary usual = summarise(values.expected, channels, channel);
        if (!usual.is_score &&
            (channels.outer * channels.inner < LONG_CHANNEL || usual.deviation == 0))
            continue;
        double base = usual.is_score ? 0 : usual.mean;
        double bar = usual.is_score ? fmax(LEAST_RARE_SCORE, 2 * usual.mean)
                                    : usual.mean + PEAK_DEVIATIONS * usual.deviation;
        CAL_EACH_IN_CHANNEL (i, channels, channel) {
            double expected = values.expected[i], actual = values.actual[i];
            if (expected >= bar || (usual.is_score && actual >= bar)) {
                signal[usual.is_score] += (expected - base) * (expected - base);
                noise[usual.is_score] += (expected - actual) * (expected - actual);
            }
        }
    }
    cal_ratio_add(&sums->figures[CAL_RARE_PEAKS], noise[0], signal[0]);
    cal_ratio_add(&sums->figures[CAL_RARE_SCORES], noise[1], signal[1]);
}

/* A background channel is above the threshold nearly everywhere, and agreeing there means nothing.
 * So in such a channel the entries below it are the hits. */
void cal_add_threshold(cal_error_sums *sums, cal_value_pair values, cal_axis_layout channels,
                       double threshold)
{
    size_t reference = 0, candidate = 0, both = 0, length = channels.outer * channels.inner;
    for (size_t channel = 0; channel < channels.size; channel++) {
        size_t above = 0;
        CAL_EACH_IN_CHANNEL (i, channels, channel)
            above += values.expected[i] > threshold;
        bool background = channels.size > 1 && length >= LONG_CHANNEL && 2 * above > length;
        CAL_EACH_IN_CHANNEL (i, channels, channel) {
            bool expected = (values.expected[i] > threshold) != background;
            bool actual = (values.actual[i] > threshold) != background;
            reference += expected;
            candidate += actual;
            both += expected && actual;
        }
    }
    cal_ratio_add(&sums->figures[CAL_SAME_SIDE], (double)both,
                  (double)(reference + candidate - both));
    cal_ratio_add(&sums->figures[CAL_REFERENCE_HITS], (double)reference, 1);
    cal_ratio_add(&sums->figures[CAL_CANDIDATE_HITS], (double)candidate, 1);
}

void cal_add_pooled(cal_error_sums *sums, cal_value_pair values, size_t width)
{
    CAL_AUTO double *totals = cal_alloc(2 * width, sizeof *totals);
    for (size_t token = 0; token < values.count / width; token++)
        for (size_t i = 0; i < width; i++) {
            totals[i] += values.expected[token * width + i];
            totals[width + i] += values.actual[token * width + i];
        }
    double signal = 0, energy = 0, dot = 0;
    for (size_t i = 0; i < width; i++) {
        signal += totals[i] * totals[i];
        energy += totals[width + i] * totals[width + i];
        dot += totals[i] * totals[width + i];
    }
    cal_ratio_add(&sums->figures[CAL_POOLED_COSINE], cosine_of(dot, signal, energy), 1);
}

/* A background channel is measured by what it lacks of 1. */
void cal_add_areas(cal_error_sums *sums, cal_value_pair values, size_t height, size_t width)
{
    cal_axis_layout channels = {1, values.count / (height * width), height * width};
    size_t across = (width + AREA_SIDE - 1) / AREA_SIDE;
    size_t blocks = (height + AREA_SIDE - 1) / AREA_SIDE * across;
    double signal = 0, noise = 0, area = AREA_SIDE * AREA_SIDE;
    for (size_t channel = 0; channel < channels.size; channel++) {
        double base = summarise(values.expected, channels, channel).mean > 0.5;
        CAL_AUTO double *means = cal_alloc(2 * blocks, sizeof *means);
        for (size_t y = 0, i = channel * channels.inner; y < height; y++)
            for (size_t x = 0; x < width; x++, i++) {
                double *block = means + 2 * (y / AREA_SIDE * across + x / AREA_SIDE);
                block[0] += (values.expected[i] - base) / area;
                block[1] += ((double)values.expected[i] - values.actual[i]) / area;
            }
        for (size_t block = 0; block < blocks; block++) {
            signal += means[2 * block] * means[2 * block];
            noise += means[2 * block + 1] * means[2 * block + 1];
        }
    }
    cal_ratio_add(&sums->figures[CAL_AREA_NOISE], noise, signal);
}
