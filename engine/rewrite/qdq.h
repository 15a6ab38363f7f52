/* The pieces that the rewrite builds with. Private to this folder. */
#pragma once

#include "engine/graph/edit.h"
#include "engine/plan/plan.h"

typedef struct {
    const cal_plan *plan;
    cal_model *model;       /* a clone of the plan's */
    const cal_index *index; /* of the clone before any edit, so its ids are the plan's */
    int opset;              /* the least that the nodes added so far need */
    bool float_interface;
} cal_rewriter;

/* The scales and zero points of a QuantizeLinear and its DequantizeLinear. */
typedef struct {
    const cal_qtype *type;
    const cal_qparams *params;
    cal_shape shape; /* of the params */
    int axis;        /* unused when there is one */
    size_t block_size;
} cal_scaling;

/* Those, once they are in a graph. */
typedef struct {
    cal_scaling scaling;
    cal_graph *graph;
    const char *scale, *zero_point;
} cal_qdq;

/* Adds the initializers, named after `stem`. */
cal_qdq cal_qdq_open(cal_rewriter *self, cal_graph *graph, const char *stem,
                     const cal_scaling *scaling);

/* Adds a QuantizeLinear or a DequantizeLinear and returns `output`. */
const char *cal_qdq_add(cal_rewriter *self, const cal_qdq *qdq, const char *op_type,
                        const char *input, const char *output);

/* Adds an initializer named `stem`_`suffix` that borrows `data`, and returns its name. */
const char *cal_rewriter_constant(cal_rewriter *self, cal_graph *graph, const char *stem,
                                  const char *suffix, cal_tensor tensor);

/* Adds a copy of the tensor that ONNX Runtime's rewrites do not look through, and returns it. */
const char *cal_rewriter_fence(cal_rewriter *self, cal_graph *graph, const char *name);

void cal_rewrite_activations(cal_rewriter *self);
void cal_rewrite_layers(cal_rewriter *self);

/* Changes the declared type of an input or output of the main graph. */
void cal_rewriter_retype(cal_rewriter *self, const char *name, cal_dtype dtype);
