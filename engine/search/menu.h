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
    size_t rotation; /* its side, or 0 */
    bool smoothed;   /* it keeps the smoothing Mul that the menu's plan has before it */
    bool narrow;     /* it has under eight bits, which the recipe did not ask for */
    bool wide;       /* its input gets sixteen bits */
    bool placed;     /* it works on the quantized tensors around it, and so couplings count it */
    bool withdrawn;  /* no assignment may have it, but the menu's first */
    cal_price price;
    double input_ns; /* of that time, what goes into smoothing and rotating its input */
    /* The power that rounding each adds to some of the layer's outputs, as noise.h estimates it. */
    double weight_error, input_error;
} cal_option;

typedef struct cal_unit {
    const cal_op *op;
    const cal_layer *layer;        /* the operator's first; NULL for one that is no layer */
    const cal_layer_choice *asked; /* by the user's recipe */
    cal_option *options;           /* the first is what the menu's plan has */
    size_t option_count;
    const cal_layer_study *study;  /* of its layer's input, or NULL */
    const cal_rescaled_site *site; /* that rescales its input, or NULL */
    /* The units that share its weight. The first of each such chain is on another, of those that
     * share an input. */
    struct cal_unit *next_tied, *next_sibling;
    bool follows, is_sibling; /* it is not the first on the one chain, and on the other */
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
    cal_recipe recipe; /* the plan's, with the user's `layers` */
    cal_float_model *float_model;
    bool any_form;       /* the user left the forms open, so every layer's is spelled out */
    bool narrow_weights; /* the narrow options may be chosen */
    bool
        walks_few_bits; /* an assignment with any weights under eight bits is rounded in sequence */
    cal_unit *units;
    size_t unit_count;
    cal_unit **unit_of; /* by operator, or NULL */
    cal_coupling *couplings;
    size_t coupling_count;
    cal_price fixed; /* of all that is no unit */
    cal_price first; /* the total of every unit's first option */
    double doubt;    /* how many times its noise the model may have on new data; at least 1 */
    double float_time_ns, multiply_adds, weights; /* of the float model */
} cal_menu;

typedef struct {
    const cal_plan *asked;        /* the placement of the user's recipe; the menu borrows it */
    const cal_plan *plan;         /* only what is static in it can be static */
    cal_float_model *float_model; /* the plan's */
    const cal_workload *workload;
    const cal_study *study; /* or NULL */
    bool generates;         /* the model generates text */
    bool rotates;           /* rotations are on offer */
    bool measured;          /* there are samples to measure noise on */
    double integer_time;    /* multiplies the price of integer kernels */
} cal_menu_request;

/* All noise is zero, and the bytes leave out the graph, until they are filled in. */
cal_menu *cal_menu_create(const cal_menu_request *request);
void cal_menu_free(cal_menu *menu);
CAL_OWNED_TYPE(cal_menu)

/* Sets `first` again, after a change of prices. */
void cal_menu_sum(cal_menu *menu);
void cal_menu_scale_noise(cal_menu *menu, double factor);

/* The grid that an option gives one of the unit's layers. False if the recipe's ranges refuse it.
 */
bool cal_option_spec(const cal_recipe *recipe, const cal_layer *layer, const cal_option *option,
                     cal_weight_spec *out);

/* The parts of cal_menu_create(). */
void cal_menu_add_options(cal_menu *menu, const cal_menu_request *request, cal_unit *unit);
double cal_menu_decoding_ns(const cal_menu_request *request, const cal_layer *layer, int bits);
void cal_menu_add_couplings(cal_menu *menu, const cal_menu_request *request);
