/* What a form is: which layers it takes, what it costs, and how it is written. The forms are listed
 * in engine/recipe/forms.h. */
#pragma once

#include "engine/plan/plan.h"

struct cal_rewriter;

/* How a form rounds the layer's input. */
typedef enum {
    CAL_INPUT_FLOAT,     /* not at all */
    CAL_INPUT_STORED,    /* with a scale from the samples */
    CAL_INPUT_ONE_SCALE, /* eight bits, between its extremes in this run */
    CAL_INPUT_ROWS,      /* eight bits, with a scale for each row */
    CAL_INPUT_BLOCKS,    /* eight bits, with a scale for each block of channels */
    CAL_INPUT_ROUNDINGS,
} cal_input_rounding;

/* Weights with which the search may offer a form, where the recipe gives them no type. */
typedef struct {
    const char *type;
    int group_size;
    bool wide; /* with sixteen bits for the input */
} cal_move;

/* A layer, and what it would be given. */
typedef struct {
    const cal_recipe *recipe;
    const cal_network *network;
    const cal_layer *layer;
    const cal_settings *weights; /* with their type filled in */
    size_t rotation;             /* one of cal_rotation_sides */
} cal_form_offer;

typedef struct {
    const char *reason; /* for the report: what it does for a layer */
    /* Why it cannot take the layer, to follow "because", or NULL if it can. */
    const char *(*refusal)(const cal_form_offer *offer);
    /* The nanoseconds of one run, but for the quantizers that placement puts between layers. */
    double (*time_ns)(const cal_form_offer *offer, const cal_workload *workload);
    /* Whether the runtime is expected to run it in integers. NULL for never. */
    bool (*promises_kernel)(const cal_plan *plan, const cal_layer *layer);
    /* Called for each of an operator's layers in turn. */
    void (*emit)(struct cal_rewriter *rewriter, const cal_layer *layer);

    const cal_move *moves;  /* ends with one that has no type */
    cal_dtype default_type; /* of its weights, when a recipe names the form and no type */
    bool needs_groups;      /* then also at eight bits */
    /* Its kernel wants the scales along the layer's own rows, so it goes first among tied layers.
     */
    bool leads_ties;
    cal_input_rounding input_rounding;
    /* Its kernel takes the input as bytes, which a recipe with float activations rules out. */
    bool scales_input;
    bool loads_floats; /* its weight takes four bytes for each value once the model is loaded */
    cal_form stand_in; /* what a layer that cannot take it tries next */
    /* The search may give it to a layer for which the recipe dictates the first of these forms, and
     * never to one that has the second. Auto stands for none. */
    cal_form relieves, never_replaces;
    int nodes; /* that it adds, and the bytes that it adds for each row: for estimates */
    int row_bytes;
} cal_form_spec;

#define CAL_FORM_DECLARATION(constant, name) extern const cal_form_spec cal_form_##name;
CAL_FORMS(CAL_FORM_DECLARATION)

const cal_form_spec *cal_form_spec_of(cal_form form); /* not of auto */

bool cal_plan_promises_kernel(const cal_plan *plan, const cal_layer *layer);

/* Whether some kernel can overflow on an x86 processor without VNNI. */
bool cal_plan_can_saturate(const cal_plan *plan);

/* The time of the layer's float kernel, which is that of several forms. */
double cal_float_time_ns(const cal_form_offer *offer, const cal_workload *workload);

/* How many layers read this one's input, and so share the cost of what is done to it. */
double cal_input_readers(const cal_layer *layer);

/* Whether the weights are eight-bit integers with one scale for each row, or one for all. */
bool cal_offers_bytes(const cal_form_offer *offer);

/* For the dense layers that round their own input. The first gives the layer an input that comes
 * from a DequantizeLinear, and writes the rest of it. `factor` multiplies the product unless it is
 * NULL. The second rounds the input with one scale, once for all its readers, and does the same. */
void cal_form_emit_product(struct cal_rewriter *self, const cal_layer *layer, const char *input,
                           const char *factor);
void cal_form_emit_scaled(struct cal_rewriter *self, const cal_layer *layer, cal_qparams params,
                          const char *factor);
