#include "engine/search/ladder.h"

#include <math.h>
#include <stdlib.h>

/* By default a decibel is worth 1% of the time at 40 dB, 2% at 30 dB, 7% at 20 dB and 17% at 10 dB,
 * and one percent of size is worth two of time. Under a size budget it is worth 2% more, which
 * still does not pay for giving up the integer kernels. */
const cal_objective cal_objective_open = {1, 2, 0.03, 0.85, 1, 1e-5},
                    cal_objective_dictated = {0, 1e-3, 0.15, 0.3, 1, 0.006},
                    cal_objective_sized = {1, 1e-3, 0.1, 0.85, 0.05, 1e-7};
static const double collapse_noise = 0.02;
/* Sizes are compared as if every file had this many more, since nobody minds a few kilobytes. */
static const double few_bytes = 256e3;

/* The rates of noise, and how they rise without a cap on the bytes and with one. */
static const double least_rate = 0.01, most_rate = 1e8, fine_step = 1.2, coarse_step = 2;
static const double least_byte_rate = 1e-3, most_byte_rate = 1e9;
enum { HALVINGS = 16 };

/* Bytes count only beyond the first plan's: a few fewer are no reason to leave an integer kernel.
 */
double cal_badness(const cal_objective *objective, const cal_menu *menu, cal_price total)
{
    double noise = fmax(total.noise * menu->doubt, objective->least_noise);
    return objective->time * log(fmax(total.time_ns, 1)) +
           objective->bytes *
               log(fmax((total.bytes + few_bytes) / (menu->first.bytes + few_bytes), 1)) +
           objective->noise * log(noise) + objective->collapse * log1p(noise / collapse_noise) +
           objective->float_share * total.float_share;
}

double cal_noise_at_badness(const cal_objective *objective, const cal_menu *menu, cal_price total,
                            double badness)
{
    double low = 1e-20, high = 1e10;
    for (int step = 0; step < 2 * HALVINGS; step++) {
        total.noise = sqrt(low * high);
        *(cal_badness(objective, menu, total) < badness ? &low : &high) = total.noise;
    }
    return low;
}

double cal_noise_worth(double noise)
{
    const cal_objective *it = &cal_objective_open;
    return it->noise / fmax(noise, it->least_noise) + it->collapse / (collapse_noise + noise);
}

void cal_ladder_clear(cal_ladder *ladder)
{
    CAL_EACH (rung, ladder->rungs, ladder->count)
        cal_assignment_clear(rung);
    free(ladder->rungs);
}

/* Raises the rate of bytes until the assignment fits, and spends what is left. */
static cal_assignment assign_within(const cal_menu *menu, cal_price rates, double max_bytes)
{
    cal_assignment best = cal_assign(menu, rates);
    if (best.total.bytes <= max_bytes)
        return best;
    double low = least_byte_rate, high = most_byte_rate;
    for (int step = 0; step <= HALVINGS; step++) {
        double rate = step ? sqrt(low * high) : high;
        rates.bytes = rate / fmax(menu->first.bytes, 1);
        CAL_SCOPED(cal_assignment) next = cal_assign(menu, rates);
        bool fits = next.total.bytes <= max_bytes;
        *(fits ? &high : &low) = rate;
        if (fits || !step)
            cal_assignment_copy(menu, &best, &next);
    }
    cal_assignment_fill(menu, &best, rates, max_bytes);
    return best;
}

cal_ladder cal_ladder_create(const cal_objective *objective, const cal_menu *menu, double max_bytes)
{
    cal_price rates = {.time_ns = objective->time / fmax(menu->first.time_ns, 1),
                       .bytes = objective->bytes / (menu->first.bytes + few_bytes),
                       .float_share = objective->float_share};
    double step = isfinite(max_bytes) ? coarse_step : fine_step;
    cal_ladder ladder = {0};
    for (int nth = 0; (rates.noise = least_rate * pow(step, nth)) < most_rate; nth++) {
        cal_assignment next = assign_within(menu, rates, max_bytes);
        const cal_price *last = ladder.count ? &ladder.rungs[ladder.count - 1].total : NULL;
        if (last && (last->noise <= objective->least_noise || last->bytes > max_bytes))
            step = INFINITY;
        if (!last || (next.total.noise < last->noise && next.total.bytes <= max_bytes &&
                      cal_assignment_quantizes(menu, &next)))
            CAL_PUSH(ladder.rungs, ladder.count, next);
        else
            cal_assignment_clear(&next);
    }
    return ladder;
}

/* Since badness does not count fewer bytes, rungs are also sought with bytes at a lower rate. */
cal_assignment cal_choose(const cal_objective *objective, const cal_menu *menu, double max_bytes)
{
    cal_assignment best = {0};
    cal_objective rates = *objective;
    for (int round = 0; round < (isfinite(max_bytes) ? 1 : 2); round++, rates.bytes /= 8) {
        CAL_SCOPED(cal_ladder) ladder = cal_ladder_create(&rates, menu, max_bytes);
        CAL_EACH (rung, ladder.rungs, ladder.count)
            if (!best.picks || cal_badness(objective, menu, rung->total) <
                                   cal_badness(objective, menu, best.total))
                cal_assignment_copy(menu, &best, rung);
    }
    return best;
}
