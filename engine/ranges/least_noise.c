/* `mse` and `sqnr`. Only the range's width is searched, since the best place for a given width
 * follows by bisection. A sweep with a smooth estimate of the error finds the valley; finer sweeps
 * with the full one then find its floor, which is rough where many values are equal. */
#include "engine/ranges/searches.h"

enum {
    COARSE_PER_OCTAVE = 6,
    COARSE_OCTAVES = 24,
    SMOOTH_LEVELS = 8,
    FINE_STEPS = 20, /* to each side of the best so far */
    FINEST_STEPS = 4,
};

typedef struct {
    const cal_noise *noise;
    const cal_grid *grid;
    bool mirrored; /* the width is then a threshold on magnitudes */
    double full_width;
    struct {
        double width, error;
        cal_range range;
    } best;
} search;

static cal_range range_of(const search *s, double width)
{
    if (s->mirrored)
        return cal_range_mirrored(width);
    double low = cal_noise_best_window(s->noise, width);
    return (cal_range){(float)low, (float)(low + width)};
}

/* Returns false once clipping alone is worse than the best, as it will be for all narrower. */
static bool try_width(search *s, double width, cal_noise_model model)
{
    cal_range range = range_of(s, width);
    cal_qparams params = cal_grid_fit(s->grid, range);
    double error = cal_noise_total(s->noise, s->grid, params, model);
    if (error < s->best.error) {
        s->best.width = width;
        s->best.error = error;
        s->best.range = range;
    }
    double low = (cal_grid_least(s->grid) - params.zero_point) * params.scale;
    double high = (cal_grid_most(s->grid) - params.zero_point) * params.scale;
    return cal_noise_clipping(s->noise, low, high) <= 2 * s->best.error;
}

static void sweep(search *s, double widest, double octaves, int steps, cal_noise_model model)
{
    for (int step = 0; step <= steps; step++) {
        double width = widest * exp2(-octaves * step / steps);
        if (width <= s->full_width && !try_width(s, width, model))
            break;
    }
}

static void sweep_around(search *s, double centre, double octaves, int steps, cal_noise_model model)
{
    sweep(s, centre * exp2(octaves), 2 * octaves, 2 * steps, model);
}

cal_range cal_search_least_noise(const cal_tensor_stats *tensor, const cal_range_request *request,
                                 cal_noise_model model)
{
    CAL_OWNED(cal_noise) noise = cal_noise_create(tensor);
    const cal_grid *grid = &request->grid;
    bool mirrored =
        cal_grid_is_symmetric(grid) || (request->symmetric && !cal_is_one_sided(tensor, grid));
    search s = {.noise = noise,
                .grid = grid,
                .mirrored = mirrored,
                .full_width =
                    mirrored ? cal_range_magnitude(tensor->range)
                             : (double)fmaxf(tensor->range.high, 0) - fminf(tensor->range.low, 0),
                .best = {.error = INFINITY}};
    cal_noise_model smooth = {CAL_MIN(model.measured_levels, SMOOTH_LEVELS), model.clip_weight};
    sweep(&s, s.full_width, COARSE_OCTAVES, COARSE_OCTAVES * COARSE_PER_OCTAVE, smooth);

    double valley = s.best.width, reach = 1.5 / COARSE_PER_OCTAVE;
    s.best.error = INFINITY;
    try_width(&s, s.full_width, model);
    sweep_around(&s, valley, reach, FINE_STEPS, model);
    sweep_around(&s, s.best.width, reach / FINE_STEPS, FINEST_STEPS, model);
    /* With many levels, the best range lies a hair inside the full one. */
    if (grid->type->bits > 8)
        sweep(&s, s.full_width, reach / FINE_STEPS / FINEST_STEPS, FINEST_STEPS, model);
    return s.best.range;
}
