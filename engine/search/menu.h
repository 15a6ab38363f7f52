/* What a search chooses from: each operator's options with their prices, and the prices that
 * depend on several operators at once. Prices add up. */
#pragma once

#include "engine/builder/build.h"
#include "engine/price/workload.h"
#include "engine/rewrite/forms/forms.h"

/* Amounts, or what one of each is worth to a search. */
typedef struct {
    double time_ns, bytes;
    double noise;       /* at the outputs, as a verdict has it */
    double float_share; /* of the model, in layers that keep more than eight bits */
} cal_price;

void cal_price_add(cal_price *sum, const cal_price *price, double times);
double cal_price_worth(const cal_price *price, const cal_price *rates);

typedef struct {
    cal_form form; /* static or float for an operator that is no layer */
    cal_settings weights;
    bool wide;      /* its input gets sixteen bits */
    bool placed;    /* it works on the quantized tensors around it, and so couplings count it */
    bool withdrawn; /* the runtime did not give it the kernel that it was priced with */
    cal_price price;
} cal_option;

typedef struct cal_unit {
    const cal_op *op;
    const cal_layer *layer;        /* the operator's first; NULL for one that is no layer */
    const cal_layer_choice *asked; /* by the user's recipe */
    cal_option *options;           /* the first is what the menu's plan has */
    size_t option_count;
    struct cal_unit *next_tied;
    bool follows; /* an earlier unit is tied to it */
    /* Of a smoothing Mul before the layer: its time, and the noise that it saves. */
    cal_price smoothing;
} cal_unit;

/* Paid when one of the `placed` units is placed and, if there are `unplaced` ones, one of those is
 * not. Both hold the numbers of units. */
typedef struct {
    size_t *placed, *unplaced;
    size_t placed_count, unplaced_count;
    cal_price price;
    bool forbidden;
    const cal_value *rounded; /* the tensor whose noise it stands for, or NULL */
    double noise_share;       /* and how much of that noise */
} cal_coupling;

typedef struct cal_menu {
    cal_recipe recipe; /* the plan's, with the user's `layers` and `keep_float` */
    cal_float_model *float_model;
    bool any_form; /* the user left the forms open, so every layer's is spelled out */
    cal_unit *units;
    size_t unit_count;
    cal_unit **unit_of; /* by operator, or NULL */
    cal_coupling *couplings;
    size_t coupling_count;
    cal_price fixed;      /* of all that is no unit */
    double float_time_ns; /* of the float model */
} cal_menu;

typedef struct {
    const cal_plan *asked;        /* the placement of the user's recipe; the menu borrows it */
    const cal_plan *plan;         /* only what is static in it can be static */
    cal_float_model *float_model; /* the plan's */
    const cal_workload *workload;
    bool narrow_weights; /* offer fewer than eight bits unasked */
    bool measured;       /* noise is going to be */
    double integer_time; /* multiplies the price of integer kernels */
} cal_menu_request;

/* All noise is zero, and the bytes leave out the graph, until they are filled in. */
cal_menu *cal_menu_create(const cal_menu_request *request);
void cal_menu_free(cal_menu *menu);
CAL_OWNED_TYPE(cal_menu)

bool cal_menu_has_choice(const cal_menu *menu);
void cal_menu_scale_noise(cal_menu *menu, double factor);

/* The grid that an option gives one of the unit's layers. False if the recipe's ranges refuse it.
 */
bool cal_option_spec(const cal_recipe *recipe, const cal_layer *layer, const cal_option *option,
                     cal_weight_spec *out);

/* The parts of cal_menu_create(). */
void cal_menu_add_options(cal_menu *menu, const cal_menu_request *request, cal_unit *unit,
                          double all_multiply_adds);
void cal_menu_add_couplings(cal_menu *menu, const cal_menu_request *request);
