/* Reorders hidden channels, so that a float16 sum meets its small terms first.
 *
 * A device adds the terms of a product in their order, and each addition's error is as large as the
 * sum so far. Between two dense layers with only elementwise operators in between, the channels may
 * come in any order, at no cost in time or size. */
#pragma once

#include "engine/half/choose.h"

typedef struct {
    /* The last axis, and the first of a matrix whose rows move too. */
    struct cal_axis_order {
        const uint32_t *channels; /* the old place of each; NULL if they stay as they are */
        size_t count, stride;
    } axes[2];
} cal_order;

/* By value: the new order of each constant and tensor that changes. It lies in the arena. */
const cal_order *cal_orders_choose(const cal_half_choices *choices, cal_arena *arena);

static inline bool cal_order_moves(const cal_order *order)
{
    return order->axes[0].channels || order->axes[1].channels;
}

/* Where the value at this place of a reordered constant comes from. */
static inline size_t cal_order_source(const cal_order *order, size_t place)
{
    CAL_EACH (axis, order->axes, CAL_COUNT(order->axes)) {
        size_t channel = axis->channels ? place / axis->stride % axis->count : 0;
        if (axis->channels)
            place = place - channel * axis->stride + axis->channels[channel] * axis->stride;
    }
    return place;
}
