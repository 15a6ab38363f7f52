/* `entropy`: the threshold whose quantized distribution Q diverges least from the clipped one P
 * (Migacz, "8-bit Inference with TensorRT", 2017).
 *
 * The plain search fails on activations. A spike of equal values, above all ReLU's zeros, looks
 * ruined when Q smears it over a level, though quantizing merely shifts it, so the search shrinks
 * the range until the spike has a level to itself. Hence zeros are left out, other spikes are cut
 * down to their surroundings, and the share that may be clipped is bounded. */
#include "engine/ranges/searches.h"
#include "engine/stats/query.h"

enum { BINS = 2048, COARSE_STRIDE = 16, FINE_STRIDE = 2 };

/* Running totals over the bins, so that a candidate costs a logarithm a level, not one a bin. */
typedef struct {
    double counts[BINS];
    double mass[BINS + 1], used[BINS + 1], information[BINS + 1]; /* n, n > 0, n log n */
    double total;                                                 /* with what lies beyond */
} profile;

static inline double n_log_n(double count)
{
    return count > 0 ? count * log(count) : 0;
}

static void cut_spikes(double *counts)
{
    /* A spike can span one of the histogram's own bins, which is up to eight of these. */
    enum { REACH = 10, FACTOR = 3, NOISE = 8 };
    double original[BINS];
    memcpy(original, counts, sizeof original);
    for (size_t i = 0; i < BINS; i++) {
        double before = original[i >= REACH ? i - REACH : i + REACH];
        double after = original[i + REACH < BINS ? i + REACH : i - REACH];
        double usual = CAL_MAX(before, after);
        if (counts[i] > FACTOR * usual + NOISE)
            counts[i] = CAL_MAX(usual, NOISE);
    }
}

static void accumulate(profile *p)
{
    for (size_t i = 0; i < BINS; i++) {
        p->mass[i + 1] = p->mass[i] + p->counts[i];
        p->used[i + 1] = p->used[i] + (p->counts[i] > 0);
        p->information[i + 1] = p->information[i] + n_log_n(p->counts[i]);
    }
}

/* KL(P || Q) for the first `kept` bins. P folds the clipped values into its last bin. Q spreads
 * each level's unclipped values over those of its bins that P uses. */
static double divergence(const profile *p, size_t kept, size_t levels)
{
    double inside = p->mass[kept], clipped = p->total - inside, last = p->counts[kept - 1];
    double sum = p->information[kept - 1] + n_log_n(last + clipped);
    for (size_t level = 0, from = 0; level < levels; level++) {
        size_t to = (level + 1) * kept / levels;
        double mass = p->mass[to] - p->mass[from], used = p->used[to] - p->used[from];
        double weight = mass;
        if (to == kept && clipped > 0) {
            weight += clipped;
            used += !(last > 0);
        }
        if (weight > 0)
            sum -= weight * log(CAL_MAX(mass, 1e-4) / CAL_MAX(used, 1));
        from = to;
    }
    return sum / p->total + log(CAL_MAX(inside, 1e-4) / p->total);
}

/* Goes from the widest down, so that a tie clips less. */
static size_t least_divergent(const profile *p, size_t least, size_t most, size_t stride,
                              size_t levels)
{
    size_t best = most;
    double best_divergence = INFINITY;
    for (size_t kept = most; kept >= CAL_MAX(least, stride); kept -= stride) {
        double candidate = divergence(p, kept, levels);
        if (candidate < best_divergence - 1e-12) {
            best = kept;
            best_divergence = candidate;
        }
    }
    return best;
}

/* The threshold for the positive values of a view, the largest of which is `top`. */
static double threshold(const cal_tensor_stats *tensor, cal_view view, double top, double levels,
                        const cal_grid *grid)
{
    if (!(top > 0) || levels >= BINS)
        return fmax(top, 0);
    double floor = cal_quantile(tensor, view, grid->type->bits < 8 ? 0.99 : 0.999);
    if (!(floor > 0))
        return top;
    /* A far outlier would leave the bulk too few bins to be told apart. */
    double span = fmin(top, 16 * fmax(floor, cal_quantile(tensor, view, 0.9999)));
    CAL_AUTO profile *p = cal_alloc(1, sizeof *p);
    cal_rebin(tensor, view, 0, span, p->counts, BINS);
    double beyond = 0;
    if (span < top)
        cal_rebin(tensor, view, span, top, &beyond, 1);
    cut_spikes(p->counts);
    accumulate(p);
    p->total = p->mass[BINS] + beyond;

    size_t count = (size_t)fmax(round(levels), 1);
    size_t least = CAL_MAX(count, (size_t)fmin(ceil(floor / span * BINS), BINS));
    size_t kept = least_divergent(p, least, BINS, COARSE_STRIDE, count);
    kept = least_divergent(p, CAL_MAX(least, kept - COARSE_STRIDE),
                           CAL_MIN(BINS, kept + COARSE_STRIDE), FINE_STRIDE, count);
    return span * (double)kept / BINS;
}

cal_range cal_search_entropy(const cal_tensor_stats *tensor, const cal_range_request *request)
{
    const cal_grid *grid = &request->grid;
    double levels = grid->type->is_float ? 256 : cal_grid_most(grid) - cal_grid_least(grid) + 1;
    if (request->symmetric || cal_grid_is_symmetric(grid))
        return cal_range_mirrored(
            threshold(tensor, CAL_VIEW_MAGNITUDES, cal_range_magnitude(tensor->range),
                      cal_is_one_sided(tensor, grid) ? levels : levels / 2, grid));
    /* Each side is searched with the share of the levels that it would have before clipping. */
    double below = fmaxf(-tensor->range.low, 0), above = fmaxf(tensor->range.high, 0);
    double share = above / (above + below);
    return (cal_range){
        (float)-threshold(tensor, CAL_VIEW_NEGATED, below, levels * (1 - share), grid),
        (float)threshold(tensor, CAL_VIEW_VALUES, above, levels * share, grid)};
}
