/* The whole of a quantize job short of writing it down: choose, restore, rewrite and check. */
#pragma once

#include "engine/search/trial.h"

typedef struct {
    cal_trial trial;
    cal_model *model;
    json_t *costs;    /* as cost.h has them */
    json_t *check;    /* NULL when there was none */
    json_t *accuracy; /* NULL without a budget */
} cal_outcome;

/* The outcome borrows from the workshop, and adds to its warnings and decisions. */
cal_status cal_outcome_reach(cal_workshop *shop, cal_outcome *out, cal_error *err);
void cal_outcome_clear(cal_outcome *outcome);
