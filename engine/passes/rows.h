/* For the passes that leave rows out. A row is a run of values along a tensor's last axis, such as
 * one token's channels. A region is a set of operators that each make a row of their results from
 * the same row of their operands alone, so it can work on any selection of rows.
 *
 * The tensors of a region keep their names although they lose rows, because the statistics of all
 * rows serve for some of them, and sensitivity can run a layer on whichever rows it is given. */
#pragma once

#include "engine/passes/pass.h"

/* Whether the operator may be part of a region, if its activations all have the same rows. */
bool cal_rows_are_independent(const cal_editor *self, const cal_op *op);

/* Whether it multiplies each row by a weight, which is the work that is worth saving. */
bool cal_rows_are_multiplied(const cal_op *op);

/* Whether the region, which is by operator, reads the tensor. */
bool cal_rows_are_read(const bool *region, const cal_value *value);

/* Gives the region the selection that `node` makes of a tensor from outside it. The node's first
 * input must be that tensor. `shape` is the selection's. */
void cal_rows_enter(cal_editor *self, const bool *region, const cal_value *value, cal_node *node,
                    const cal_shape *shape);
