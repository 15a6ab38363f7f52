/* `histogram`: the search of PyTorch's HistogramObserver. On 2,048 equal bins, it trims 1e-5 of the
 * values at a time from whichever tail gives up more bins for them, until the error rises. */
#include "engine/ranges/searches.h"
#include "engine/stats/query.h"

enum { BINS = 2048 };

static const double trim_step = 1e-5;

/* Three times the integral, from 0 to x, of the squared distance to the middle of the nearest of
 * `cells` unit cells. */
static inline double cubed_distance(double x, double cells)
{
    double cell = x <= 0 ? 0 : x >= cells ? cells - 1 : (double)(int64_t)x;
    double offset = x - cell - 0.5;
    return cell / 4 + offset * offset * offset;
}

/* The error of quantizing to bins first..last, up to a constant factor. */
static double error_of(const double *counts, int first, int last, double cells)
{
    double cell_width = (last - first + 1) / cells, per_bin = 1 / cell_width;
    double error = 0, before = cubed_distance(-first * per_bin, cells);
    for (int bin = 0; bin < BINS; bin++) {
        double after = cubed_distance((bin + 1 - first) * per_bin, cells);
        error += counts[bin] * (after - before);
        before = after;
    }
    return error * cell_width * cell_width * cell_width;
}

cal_range cal_search_torch_histogram(const cal_tensor_stats *tensor, const cal_grid *grid)
{
    double counts[BINS] = {0}, running[BINS], total = 0;
    cal_rebin_all(tensor, counts, BINS);
    for (int bin = 0; bin < BINS; bin++)
        running[bin] = total += counts[bin];

    double cells = ldexp(1, grid->type->bits), least_error = INFINITY;
    double lower_share = 0, upper_share = 1;
    int first = 0, last = BINS - 1, left = first, right = last;
    while (lower_share < upper_share) {
        while (left < last && running[left] < (lower_share + trim_step) * total)
            left++;
        while (right > first && running[right] > (upper_share - trim_step) * total)
            right--;
        left = CAL_MIN(left, last);
        right = CAL_MAX(right, first);
        bool from_left = left - first > last - right;
        lower_share += from_left ? trim_step : 0;
        upper_share -= from_left ? 0 : trim_step;
        int next_first = from_left ? left : first, next_last = from_left ? last : right;
        if (next_first == first && next_last == last)
            continue;
        double error = error_of(counts, next_first, next_last, cells);
        if (error > least_error)
            break;
        least_error = error;
        first = next_first;
        last = next_last;
    }
    double low = tensor->range.low, width = (tensor->range.high - low) / BINS;
    return (cal_range){(float)(low + width * first), (float)(low + width * (last + 1))};
}
