/* Rewrites of the float model that let more of it run in integers. They keep its results, and they
 * happen when it is quantized, not when it is prepared, so stored statistics keep their meaning.
 * Each rule has a file in this folder and a row in simplify.c. */
#pragma once

#include "engine/graph/edit.h"
#include "engine/graph/index.h"

/* Returns a rewritten clone, or NULL if no rule applies. Layers always come out of their fused and
 * Einsum spellings, and keep their names. With `thorough`, other operators are respelled too, and
 * some of them vanish. The nodes named in `kept` are left alone. */
cal_model *cal_simplify(const cal_model *model, const cal_map *kept, bool thorough);

/* For the rules. Each returns whether it rewrote the operator. The index is from before the rule's
 * first edit. */
typedef struct {
    cal_model *model;
    const cal_map *kept;
} cal_simplifier;

bool cal_simplify_unfuse(const cal_simplifier *self, const cal_op *op);
bool cal_simplify_einsum(const cal_simplifier *self, const cal_op *op);
bool cal_simplify_hard_swish(const cal_simplifier *self, const cal_op *op);
bool cal_simplify_scalars(const cal_simplifier *self, const cal_op *op);

/* A fresh name for a float32 tensor, declared with this shape or, for NULL, with none. */
const char *cal_simplifier_tensor(const cal_simplifier *self, const cal_op *op, const char *suffix,
                                  const cal_shape *shape);

/* Adds a float32 constant, whose values it copies. */
const char *cal_simplifier_constant(const cal_simplifier *self, const cal_op *op,
                                    const char *suffix, cal_shape shape, const float *values);

/* If the value is made by this operator from a tensor and one constant number, is read by one
 * operator alone, and is not kept, gives that tensor and the number. Otherwise NULL. */
const cal_value *cal_simplifier_operand(const cal_simplifier *self, const cal_value *value,
                                        const char *op_type, float *number);

/* Whether the value is one finite float32 constant that does not raise the rank of `other`. */
bool cal_is_number(const cal_value *value, const cal_value *other, float *number);
