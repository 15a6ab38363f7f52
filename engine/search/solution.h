/* The whole of a quantize job short of writing it down: choose, restore, rewrite and check. */
#pragma once

#include "engine/search/trial.h"

typedef struct {
    cal_trial trial;
    cal_model *model;
    json_t *costs;    /* as cost.h has them */
    json_t *check;    /* NULL when there was none */
    json_t *accuracy; /* NULL without a budget */
} cal_solution;

/* The solution borrows from the workshop, and adds to its warnings and decisions. */
cal_status cal_solve(cal_workshop *shop, cal_solution *out, cal_error *err);
void cal_solution_clear(cal_solution *solution);
