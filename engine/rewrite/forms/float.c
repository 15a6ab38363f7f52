/* The layer as it came. */
#include "engine/rewrite/forms/forms.h"
#include "engine/rewrite/operands.h"

static const char *refusal(const cal_form_offer *offer)
{
    (void)offer;
    return NULL;
}

static void emit(cal_rewriter *self, const cal_layer *layer)
{
    cal_rewrite_fence_input(self, layer, false);
}

static const cal_move moves[] = {{"int8", 0, false}, {0}};

const cal_form_spec cal_form_float = {
    .reason = "the recipe keeps it in float",
    .refusal = refusal,
    .time_ns = cal_float_time_ns,
    .emit = emit,
    .moves = moves,
    .default_type = CAL_I8,
    .loads_floats = true,
};
