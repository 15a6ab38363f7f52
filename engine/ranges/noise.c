#include "engine/ranges/noise.h"

#include <float.h>

/* Values under 2^-20 of their side's largest are lumped: even 16 bits round them to zero. */
enum { KEPT_PAGES = 20, KEPT_BINS = KEPT_PAGES * CAL_PAGE_BINS };

typedef struct {
    double count, sum, squares;
} totals;

/* The magnitudes of one sign. */
typedef struct {
    double start, top; /* where the kept bins begin, and the largest magnitude */
    uint32_t first_key;
    totals all;
    totals below[KEPT_BINS + 1]; /* of everything under each kept bin */
} side;

struct cal_noise {
    side positive, negative;
};

/* Adds `count` values that lie evenly in [low, low + width]. */
static inline totals add_even(totals t, double count, double low, double width)
{
    double middle = low + width / 2;
    return (totals){t.count + count, t.sum + count * middle,
                    t.squares + count * (middle * middle + width * width * (1.0 / 12))};
}

static void build_side(side *s, const cal_histogram *histogram, size_t first_page, float top)
{
    s->all = (totals){0};
    s->start = s->top = fmaxf(top, 0);
    if (!(top > 0))
        return;
    uint32_t last_key = cal_key_of(top), pages = last_key / CAL_PAGE_BINS + 1;
    uint32_t lumped = pages > KEPT_PAGES ? pages - KEPT_PAGES : 0;
    s->first_key = lumped * CAL_PAGE_BINS;
    s->start = cal_key_edge(s->first_key);
    totals t = {0};
    for (uint32_t page = 0; page < pages; page++) {
        uint32_t key = page * CAL_PAGE_BINS;
        double edge = cal_key_edge(key), width = cal_key_edge(key + 1) - edge;
        const uint64_t *counts = histogram->pages[first_page + page];
        if (page < lumped) {
            double count = (double)cal_histogram_page_total(histogram, first_page + page);
            t = add_even(t, count, edge, width * CAL_PAGE_BINS);
            continue;
        }
        for (int i = 0; i < CAL_PAGE_BINS && key <= last_key; i++, key++) {
            double low = edge + i * width;
            s->below[key - s->first_key] = t;
            if (counts)
                t = add_even(t, (double)(int64_t)counts[i], low, CAL_MIN(width, top - low));
        }
    }
    s->all = s->below[last_key + 1 - s->first_key] = t;
}

cal_noise *cal_noise_create(const cal_tensor_stats *tensor)
{
    cal_noise *noise = cal_resize(NULL, 1, sizeof *noise);
    build_side(&noise->positive, &tensor->histogram, 0, tensor->range.high);
    build_side(&noise->negative, &tensor->histogram, CAL_NEGATIVE_PAGES, -tensor->range.low);
    return noise;
}

void cal_noise_free(cal_noise *noise)
{
    free(noise);
}

static inline totals up_to(const side *s, double magnitude)
{
    float x = (float)CAL_MIN(magnitude, FLT_MAX);
    if (x >= s->top)
        return s->all;
    if (x < s->start || !(x > 0))
        return (totals){0};
    uint32_t key = cal_key_of(x);
    const totals *t = &s->below[key - s->first_key];
    double low = cal_key_edge(key), high = CAL_MIN(cal_key_edge(key + 1), s->top);
    return add_even(t[0], (t[1].count - t[0].count) * (x - low) / (high - low), low, x - low);
}

/* The error of turning every value between two totals into `level`. */
static inline double error_between(totals from, totals to, double level)
{
    double error = (to.squares - from.squares) - 2 * level * (to.sum - from.sum) +
                   level * level * (to.count - from.count);
    return CAL_MAX(error, 0);
}

static double clipping(const side *s, double limit)
{
    return error_between(up_to(s, limit), s->all, limit);
}

static double integer_rounding(const side *s, double step, double levels, int measured)
{
    totals done = {0};
    double error = 0;
    for (int level = 0; level < measured && level <= levels; level++) {
        totals next = up_to(s, CAL_MIN(level + 0.5, levels) * step);
        error += error_between(done, next, level * step);
        done = next;
        if (done.count == s->all.count)
            break;
    }
    return error + (up_to(s, levels * step).count - done.count) * step * step / 12;
}

static double float_rounding(const side *s, const cal_qtype *type, double scale)
{
    int per_binade = 1 << type->mantissa_bits;
    double level = 0, spacing = cal_qtype_decode(type, 1), error = 0;
    totals done = {0};
    for (int code = 0; level <= type->most; code++) {
        if (code > per_binade && (code & (per_binade - 1)) == 0)
            spacing *= 2;
        totals next = up_to(s, CAL_MIN(level + spacing / 2, type->most) * scale);
        error += error_between(done, next, level * scale);
        done = next;
        level += spacing;
    }
    return error;
}

static double side_total(const side *s, const cal_qtype *type, double scale, double levels,
                         cal_noise_model model)
{
    double rounding = type->is_float ? float_rounding(s, type, scale)
                                     : integer_rounding(s, scale, levels, model.measured_levels);
    return rounding + model.clip_weight * clipping(s, levels * scale);
}

double cal_noise_total(const cal_noise *noise, const cal_grid *grid, cal_qparams params,
                       cal_noise_model model)
{
    double above = cal_grid_most(grid) - params.zero_point;
    double below = params.zero_point - cal_grid_least(grid);
    return side_total(&noise->positive, grid->type, params.scale, above, model) +
           side_total(&noise->negative, grid->type, params.scale, below, model);
}

double cal_noise_clipping(const cal_noise *noise, double low, double high)
{
    return clipping(&noise->positive, high) + clipping(&noise->negative, -low);
}

/* How fast the clipping error falls as the limit rises, halved. */
static double excess(const side *s, double limit)
{
    totals inside = up_to(s, limit);
    return (s->all.sum - inside.sum) - limit * (s->all.count - inside.count);
}

/* The error is convex in the window's place, so bisect for where both ends pull equally. */
double cal_noise_best_window(const cal_noise *noise, double width)
{
    double most = fmin(width, noise->negative.top);
    double least = fmin(fmax(width - noise->positive.top, 0), most);
    while (most - least > width * 0x1p-12) {
        double below = (least + most) / 2;
        if (excess(&noise->negative, below) > excess(&noise->positive, width - below))
            least = below;
        else
            most = below;
    }
    return -(least + most) / 2;
}
