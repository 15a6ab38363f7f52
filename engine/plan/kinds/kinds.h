/* The kinds of layer. A kind says where an operator keeps its weights and how much work it does.
 * Any layer with a weight can then be stored in integers; other forms name the kinds they serve. */
#pragma once

#include "engine/plan/layer.h"
#include "engine/price/tables.h"
#include "engine/price/workload.h"

/* The first kind that describes an operator has it. Each is defined in this folder. */
#define CAL_KINDS(ROW)                                                                             \
    ROW(convolution)                                                                               \
    ROW(transposed_convolution)                                                                    \
    ROW(dense)                                                                                     \
    ROW(table)                                                                                     \
    ROW(recurrent)                                                                                 \
    ROW(attention)                                                                                 \
    ROW(einsum)                                                                                    \
    ROW(weight)                                                                                    \
    ROW(constant)

enum { CAL_MOST_LAYERS = 8 }; /* of one operator */

typedef struct cal_kind {
    const char *name;
    /* Fills in the operator's layers, which come with their defaults, and returns how many it has:
     * none if it is of another kind. */
    size_t (*describe)(const cal_op *op, cal_layer *layers);
    double (*multiply_adds)(const cal_layer *layer, const cal_workload *workload); /* in one run */
    /* What its float kernel does in one run, or its integer one. */
    cal_work (*work)(const cal_layer *layer, const cal_workload *workload, bool integer);
    bool
        only_when_measured; /* its constants may not be weights, so rounding them has to be tried */
} cal_kind;

#define CAL_KIND_DECLARATION(name) extern const cal_kind cal_kind_##name;
CAL_KINDS(CAL_KIND_DECLARATION)

/* What the kinds share. */

bool cal_node_is_microsoft(const cal_node *node, const char *op_type);

/* Gives the layer the constant at `slot` as its weight, with a row for each index of `row_axis`. */
void cal_layer_set_weight(cal_layer *layer, size_t slot, cal_shape shape, int row_axis);

/* The same for a constant whose last axes hold this many columns, and all others the rows. A value
 * that is not finite is an obstacle. */
void cal_layer_set_rows(cal_layer *layer, size_t slot, size_t columns);

/* The nth of a fixed series of indices that spread over `count` values and follow no axis. */
size_t cal_scattered_index(size_t nth, size_t count);

/* Whether a tensor is large, and four fifths of a sample of its values are zero. */
bool cal_is_mostly_zeros(const cal_tensor *tensor);

/* Finds the bias of a layer whose output channels are known: its third input. */
void cal_layer_find_bias(cal_layer *layer);
bool cal_layer_is_bias(const cal_layer *layer, const cal_value *value);

/* For a layer that multiplies nothing. */
double cal_no_multiply_adds(const cal_layer *layer, const cal_workload *workload);
cal_work cal_copying_work(const cal_layer *layer, const cal_workload *workload, bool integer);

/* The work of a layer's multiply-adds as a product of matrices. */
cal_work cal_dense_work(const cal_layer *layer, const cal_workload *workload, bool integer);
