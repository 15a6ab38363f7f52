/* What forms do to a layer's operands other than its weight. Private to this folder. */
#pragma once

#include "engine/rewrite/qdq.h"

typedef enum {
    CAL_PLACE_INSIDE,
    CAL_PLACE_APART,  /* in a node that the runtime will not merge, for a kernel that takes none */
    CAL_PLACE_BEHIND, /* in an Add, before which the caller puts another node */
} cal_bias_place;

/* Writes the bias with its correction, in int32 where the plan has it so. Returns whether a float
 * bias is left among the layer's own inputs. */
bool cal_rewrite_bias(cal_rewriter *self, const cal_layer *layer, cal_bias_place place);

/* An operator that adds to the layer's output, and that the runtime will not merge into it. */
const char *cal_rewrite_adder(const cal_rewriter *self, const cal_layer *layer);

/* Each adds a fence where plan/habits.h asks for one. */
void cal_rewrite_fence_input(cal_rewriter *self, const cal_layer *layer, bool float_bias);
void cal_rewrite_fence_output(cal_rewriter *self, const cal_layer *layer);

/* Puts a node between the operator and its readers. `operand` may be NULL. */
void cal_rewrite_add_after(cal_rewriter *self, const cal_op *op, const char *op_type,
                           const char *operand);
