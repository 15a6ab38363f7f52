/* Who makes and who reads each tensor, across nested graphs. A snapshot: it does not follow edits.
 * It needs tensor names that are unique in the whole model, as they are once it is prepared. */
#pragma once

#include "engine/base/map.h"
#include "engine/graph/model.h"

typedef struct cal_value cal_value;

typedef struct {
    cal_node *node;
    cal_graph *graph;    /* the one that holds the node */
    size_t id;           /* its place in cal_index.ops */
    cal_value **inputs;  /* node->n_input of them; NULL for a blank one */
    cal_value **outputs; /* node->n_output of them; NULL for a blank one */
} cal_op;

typedef struct {
    cal_op *op;
    size_t slot;
} cal_use;

struct cal_value {
    const char *name;
    size_t id;                 /* its place in cal_index.values */
    cal_graph *graph;          /* the one that defines it */
    cal_op *producer;          /* NULL for inputs and initializers */
    cal_initializer *constant; /* NULL unless it is an initializer, and no input */
    cal_initializer *fallback; /* an optional input has this value in a run that leaves it out */
    bool replaceable;          /* it follows from optional inputs, and perhaps constants, alone */
    cal_use *uses;
    size_t use_count;
    bool is_input, is_output; /* of the main graph or of a nested one */
    cal_dtype dtype;          /* as declared; CAL_UNDEFINED when unknown */
    cal_shape shape;
};

typedef struct cal_index {
    cal_op *ops; /* in the graph's order; a nested graph's come just before their owner */
    size_t op_count;
    cal_value *values;
    size_t value_count;
    cal_map by_name;
    cal_arena *arena;
} cal_index;

cal_index *cal_index_create(const cal_model *model);
void cal_index_free(cal_index *index);
CAL_OWNED_TYPE(cal_index)

cal_value *cal_index_find(const cal_index *index, const char *name); /* NULL when absent */
cal_value *cal_op_input(const cal_op *op, size_t slot);              /* NULL when absent */

/* The only reader of a value that is not a graph output, else NULL. */
cal_op *cal_value_sole_reader(const cal_value *value);
