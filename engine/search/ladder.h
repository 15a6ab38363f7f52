/* The assignments that are cheapest at some rate of noise, and how a goal chooses among them. */
#pragma once

#include "engine/search/assign.h"

/* A result's badness is the sum of these, each times the logarithm of its term, and so 0.01 is as
 * much as one percent of the time. */
typedef struct {
    double time, bytes, noise;
    double collapse;    /* of 1 + noise / 0.02, which grows fast below 20 dB */
    double float_share; /* times the share itself */
    double least_noise; /* less counts for nothing */
} cal_objective;

/* The default's; that of one who dictates the forms, and so only wants a collapse ended; and that
 * under a size budget, where the bytes up to the budget are free. */
extern const cal_objective cal_objective_open, cal_objective_dictated, cal_objective_sized;

double cal_badness(const cal_objective *objective, const cal_menu *menu, cal_price total);
/* The noise at which an assignment with this total would be as bad as given. */
double cal_noise_at_badness(const cal_objective *objective, const cal_menu *menu, cal_price total,
                            double badness);
/* The share of the time that one unit of noise is worth by default, in a model with this much. */
double cal_noise_worth(double noise);

/* Ever less noisy assignments, each of which quantizes something if any can. Zero is empty. */
typedef struct {
    cal_assignment *rungs;
    size_t count;
} cal_ladder;

/* `max_bytes` may be infinite. If nothing fits, the only rung is the smallest assignment. */
cal_ladder cal_ladder_create(const cal_objective *objective, const cal_menu *menu,
                             double max_bytes);
void cal_ladder_clear(cal_ladder *ladder);

/* The rung of least badness. */
cal_assignment cal_choose(const cal_objective *objective, const cal_menu *menu, double max_bytes);
