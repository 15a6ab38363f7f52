/* Replaces a menu's guess at how much of each rounding's error reaches the outputs with a
 * measurement. */
#pragma once

#include "engine/check/judge.h"
#include "engine/search/menu.h"

typedef struct {
    cal_builder *builder;
    const cal_judge *judge;
    const cal_plan *plan; /* the menu's, with its scales */
    bool thorough;        /* for a budget or a frontier, which care for small noises too */
    double noise;         /* of the plan */
} cal_reach_request;

cal_status cal_reach_measure(const cal_reach_request *request, cal_menu *menu, cal_error *err);
