#include "engine/stats/query.h"

/* The bins that give a view its positive or its negative values. */
typedef struct {
    bool positives, negatives; /* which of the histogram's signs it draws on */
    double least, most;        /* bounds on its magnitudes */
} half;

static half half_of(const cal_tensor_stats *tensor, bool negatives)
{
    cal_range range = tensor->range;
    return negatives ? (half){false, true, fmaxf(-range.high, 0), -range.low}
                     : (half){true, false, fmaxf(range.low, 0), range.high};
}

static half both_halves(const cal_tensor_stats *tensor)
{
    cal_range range = tensor->range;
    return (half){true, true, fmaxf(fmaxf(range.low, -range.high), 0),
                  fmaxf(-range.low, range.high)};
}

static uint64_t exponent_total(const cal_histogram *histogram, half h, size_t exponent)
{
    return (h.positives ? cal_histogram_page_total(histogram, exponent) : 0) +
           (h.negatives ? cal_histogram_page_total(histogram, CAL_NEGATIVE_PAGES + exponent) : 0);
}

static uint64_t key_total(const cal_histogram *histogram, half h, uint32_t key)
{
    const uint64_t *positive = histogram->pages[key / CAL_PAGE_BINS];
    const uint64_t *negative = histogram->pages[CAL_NEGATIVE_PAGES + key / CAL_PAGE_BINS];
    return (h.positives && positive ? positive[key % CAL_PAGE_BINS] : 0) +
           (h.negatives && negative ? negative[key % CAL_PAGE_BINS] : 0);
}

static uint64_t half_total(const cal_histogram *histogram, half h)
{
    uint64_t total = 0;
    for (size_t exponent = 0; exponent < CAL_SPECIAL_EXPONENT; exponent++)
        total += exponent_total(histogram, h, exponent);
    return total;
}

/* The magnitude that has `rank` larger ones above it. */
static double from_top(const cal_histogram *histogram, half h, uint64_t rank)
{
    if (rank == 0)
        return h.most;
    for (uint32_t exponent = CAL_SPECIAL_EXPONENT; exponent-- > 0;) {
        uint64_t total = exponent_total(histogram, h, exponent);
        if (rank >= total) {
            rank -= total;
            continue;
        }
        for (uint32_t key = (exponent + 1) * CAL_PAGE_BINS - 1;; key--) {
            uint64_t count = key_total(histogram, h, key);
            if (rank < count) {
                double low = fmax(cal_key_edge(key), h.least);
                double high = fmin(cal_key_edge(key + 1), h.most);
                return high - (high - low) * ((double)rank + 0.5) / (double)count;
            }
            rank -= count;
        }
    }
    return 0;
}

/* `rank` counts from the least value of the view. */
static double ranked(const cal_tensor_stats *tensor, cal_view view, uint64_t rank)
{
    const cal_histogram *histogram = &tensor->histogram;
    uint64_t larger = tensor->finite - 1 - rank;
    if (view == CAL_VIEW_MAGNITUDES)
        return from_top(histogram, both_halves(tensor), larger);
    bool negated = view == CAL_VIEW_NEGATED;
    if (!rank || !larger) {
        double end = (rank == 0) == negated ? tensor->range.high : tensor->range.low;
        return negated ? -end : end;
    }
    half below = half_of(tensor, !negated);
    if (rank < half_total(histogram, below))
        return -from_top(histogram, below, rank);
    return from_top(histogram, half_of(tensor, negated), larger);
}

double cal_quantile(const cal_tensor_stats *tensor, cal_view view, double fraction)
{
    uint64_t last = tensor->finite - 1;
    double position = fmin(fmax(fraction, 0), 1) * (double)last;
    uint64_t rank = CAL_MIN((uint64_t)position, last);
    double lower = ranked(tensor, view, rank);
    double upper = ranked(tensor, view, CAL_MIN(rank + 1, last));
    return lower + (upper - lower) * (position - floor(position));
}

typedef struct {
    double *bins;
    size_t count;
    double low, per_unit;
} ruler;

static inline double place(const ruler *r, double value)
{
    return (value - r->low) * r->per_unit;
}

static inline size_t bin_at(const ruler *r, double position)
{
    return position <= 0 ? 0 : position >= (double)r->count ? r->count - 1 : (size_t)position;
}

/* Shares a weight among the bins between two places, given in either order. */
static inline void spread(const ruler *r, double a, double b, double weight)
{
    const double slack = 1e-6; /* the ruler's own ends may be off by rounding */
    double from = CAL_MIN(a, b), to = CAL_MAX(a, b);
    if (to < -slack || from > (double)r->count + slack)
        return;
    size_t first = bin_at(r, from), last = bin_at(r, to);
    if (to - from < slack || (first == last && from >= 0 && to <= (double)r->count)) {
        r->bins[first] += weight;
        return;
    }
    double density = weight / (to - from);
    for (size_t bin = first; bin <= last; bin++) {
        double overlap = CAL_MIN(to, (double)bin + 1) - CAL_MAX(from, (double)bin);
        r->bins[bin] += density * CAL_MAX(overlap, 0);
    }
}

static void rebin_half(const cal_histogram *histogram, half h, double sign, const ruler *r)
{
    for (uint32_t exponent = 0; exponent < CAL_SPECIAL_EXPONENT; exponent++) {
        const uint64_t *counts = histogram->pages[exponent + h.negatives * CAL_NEGATIVE_PAGES];
        if (!counts)
            continue;
        uint32_t first = exponent * CAL_PAGE_BINS;
        double edge = cal_key_edge(first), width = cal_key_edge(first + 1) - edge;
        double near = place(r, sign * edge), far = place(r, sign * (edge + CAL_PAGE_BINS * width));
        if (fabs(near) < 0x1p52 && floor(near) == floor(far)) {
            spread(r, near, far, (double)exponent_total(histogram, h, exponent));
            continue;
        }
        for (int i = 0; i < CAL_PAGE_BINS; i++)
            if (counts[i])
                spread(r, place(r, sign * CAL_MAX(edge + i * width, h.least)),
                       place(r, sign * CAL_MIN(edge + (i + 1) * width, h.most)), (double)counts[i]);
    }
}

static ruler ruler_of(double low, double high, double *bins, size_t count)
{
    return (ruler){bins, count, low, high > low ? (double)count / (high - low) : 0};
}

void cal_rebin(const cal_tensor_stats *tensor, cal_view view, double low, double high, double *bins,
               size_t count)
{
    ruler r = ruler_of(low, high, bins, count);
    double positives = view == CAL_VIEW_NEGATED ? -1 : 1;
    double negatives = view == CAL_VIEW_VALUES ? -1 : 1;
    if (positives > 0 ? high > 0 : low < 0)
        rebin_half(&tensor->histogram, half_of(tensor, false), positives, &r);
    if (negatives > 0 ? high > 0 : low < 0)
        rebin_half(&tensor->histogram, half_of(tensor, true), negatives, &r);
}

void cal_rebin_all(const cal_tensor_stats *tensor, double *bins, size_t count)
{
    cal_rebin(tensor, CAL_VIEW_VALUES, tensor->range.low, tensor->range.high, bins, count);
    ruler r = ruler_of(tensor->range.low, tensor->range.high, bins, count);
    bins[bin_at(&r, place(&r, 0))] += (double)tensor->zeros;
}
