/* A form for each layer, with its scales and weights: all that the rewrite needs. */
#pragma once

#include "engine/plan/weights.h"

typedef struct {
    const cal_weights *weights; /* borrowed; NULL for a layer that has none, or stays float */
    const cal_layer *owner;     /* whose weights they are: this layer's, or a tied one's */
    cal_weights *owned;         /* `weights`, if they were made for this plan alone */
    float *bias_shift;          /* to add to each output channel; NULL for none */
} cal_layer_plan;

typedef struct cal_plan {
    cal_recipe recipe; /* the plan holds a reference to its `layers` */
    const cal_network *network;
    const cal_stats_lookup *lookup;
    cal_layer_choice *choices; /* by operator */
    cal_placement *placement;
    cal_scales *scales;
    cal_layer_plan *layers;       /* by layer */
    struct cal_half_job *float16; /* see engine/half/half.h; NULL for a plan without float16 */
    cal_arena *arena;             /* holds that */
} cal_plan;

/* A plan with nothing chosen yet. It borrows the network and the statistics. */
cal_plan *cal_plan_create(const cal_recipe *recipe, const cal_network *network,
                          const cal_stats_lookup *lookup);
void cal_plan_free(cal_plan *plan);
CAL_OWNED_TYPE(cal_plan)

const cal_layer_choice *cal_plan_choice(const cal_plan *plan, const cal_layer *layer);
bool cal_plan_quantizes(const cal_plan *plan, const cal_layer *layer);

/* The stored scale of the layer's input, or NULL when the layer uses none. */
const cal_quantizer *cal_plan_input(const cal_plan *plan, const cal_layer *layer);
