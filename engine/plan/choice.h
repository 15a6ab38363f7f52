/* What a recipe comes to for one operator. Placement and the weights read nothing else of `form`,
 * `layers`, `rotate` or the scopes. */
#pragma once

#include "engine/recipe/forms.h"
#include "engine/recipe/settings.h"

typedef struct {
    /* Never auto for a layer. Any other operator is auto, or float to keep it out of integers. */
    cal_form form;
    const char *reason;   /* for a float layer; a static string */
    const char *excluded; /* why a scope keeps the operator and its inputs in float, or NULL */
    bool named;           /* by `layers`, so no search may change it */
    bool calibrated;      /* it is static, and placement gives its inputs stored scales */
    bool rounds_input;    /* it rounds its input to bytes by itself, and gives floats */
    size_t rotation;      /* one of cal_rotation_sides */
    cal_choice rotate;    /* what `layers` says, and for true the side that it gives */
    size_t given_rotation;
    bool unseen;       /* no sample reached it */
    cal_choice smooth; /* whether a Mul may be put before it; open leaves that to its form */
    cal_settings given_weights; /* what the recipe says of them, for any form */
    cal_settings weights;       /* with the recipe's own, and the type, filled in */
    cal_settings activations;   /* of its inputs, as far as `layers` gives them */
} cal_layer_choice;
