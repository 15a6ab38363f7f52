/* Decides which operators run on integers and which activations get a quantizer. It looks at the
 * graph and the recipe alone, never at values. */
#pragma once

#include "engine/plan/choice.h"
#include "engine/plan/network.h"
#include "engine/recipe/recipe.h"

typedef struct {
    bool quantized;       /* its inputs come through quantizers */
    const char *reason;   /* why or why not; a static string, or NULL where there is no question */
    const cal_value *end; /* the output of the last operator fused after it */
    size_t data_inputs;   /* how many of its first inputs come through quantizers */
    bool moves;           /* it has one scale before and after it */
} cal_op_place;

typedef struct {
    bool quantized;
    bool at_source;   /* its producer gives integers, so float readers get them dequantized too */
    bool deciding;    /* its values are computed on, so its range counts towards its group's */
    bool symmetric;   /* the mode wants it so */
    int axis;         /* of its channels, where a layer tells: 1 or -1; else 0 */
    size_t group;     /* the id of the first of the values that share its scale */
    bool masked;      /* it holds a mask's value where a Softmax must not look */
    bool bounded;     /* new data cannot pass its range, or it has no bits to spare for that */
    cal_range covers; /* what its range must hold, whatever the samples showed */
} cal_value_place;

typedef struct cal_placement {
    cal_op_place *ops;       /* by operator */
    cal_value_place *values; /* by value */
} cal_placement;

/* Settles `mode`, `elementwise` and `activation_matmuls` where they are "auto". */
void cal_placement_resolve(const cal_network *network, cal_recipe *recipe);

/* Takes a resolved recipe. `folded` is cal_prepared's, and `choices` is by operator. `unseen`, by
 * value, marks the tensors that no sample reached; it may be NULL. A static layer that cannot have
 * its quantizers comes out unquantized. */
cal_status cal_placement_create(const cal_network *network, const json_t *folded,
                                const cal_recipe *recipe, const cal_layer_choice *choices,
                                const bool *unseen, cal_placement **out, cal_error *err);
void cal_placement_free(cal_placement *placement);
CAL_OWNED_TYPE(cal_placement)

void cal_placement_share_scale(cal_value_place *values, const cal_value *a, const cal_value *b);

/* Whether this reader gets the value through a DequantizeLinear. */
bool cal_placement_dequantizes(const cal_placement *placement, const cal_value *value,
                               const cal_use *use);

extern const char cal_reason_unseen[];
