/* Reading and changing nodes and initializers. Names passed in are copied to the model's arena. */
#pragma once

#include "engine/base/text.h"
#include "engine/graph/message.h"
#include "engine/graph/model.h"

/* Whether the node is one of these operators of the default domain. */
bool cal_node_is(const cal_node *node, const char *op_type);
bool cal_node_is_any(const cal_node *node, const char *const *op_types);

const char *cal_node_input(const cal_node *node, size_t slot); /* NULL when absent or blank */
void cal_node_set_input(cal_model *model, cal_node *node, size_t slot, const char *name);
void cal_node_set_output(cal_model *model, cal_node *node, size_t slot, const char *name);

Onnx__AttributeProto *cal_attr(const cal_node *node, const char *name); /* NULL when absent */
int64_t cal_attr_int(const cal_node *node, const char *name, int64_t fallback);
float cal_attr_float(const cal_node *node, const char *name, float fallback);
bool cal_attr_is_text(const cal_node *node, const char *name, const char *text);
void cal_attr_set_int(cal_model *model, cal_node *node, const char *name, int64_t value);
void cal_attr_set_float(cal_model *model, cal_node *node, const char *name, float value);
void cal_attr_set_ints(cal_model *model, cal_node *node, const char *name, const int64_t *values,
                       size_t count);
void cal_attr_set_text(cal_model *model, cal_node *node, const char *name, const char *text);
/* Gives the node an empty nested graph, and returns it. */
cal_graph *cal_attr_set_graph(cal_model *model, cal_node *node, const char *name);
void cal_attr_remove(cal_node *node, const char *name);

/* Appends a node with one output and a fresh name; `inputs` ends with NULL. The graph is out of
 * order until cal_model_tidy(). */
cal_node *cal_graph_add_node(cal_model *model, cal_graph *graph, const char *op_type,
                             const char *const *inputs, const char *output);
cal_node *cal_graph_add_reshape(cal_model *model, cal_graph *graph, const char *input,
                                const cal_shape *shape, const char *output);
void cal_graph_remove_node(cal_graph *graph, const cal_node *node);

/* Adds an initializer that borrows tensor->data, which must live as long as the model, usually in
 * its arena. Types under a byte come packed. The name must be fresh. */
cal_initializer *cal_graph_add_initializer(cal_model *model, cal_graph *graph,
                                           const cal_tensor *tensor);

/* Adds a list of int64 values under a fresh name, which it returns. It copies the values. */
const char *cal_graph_add_ints(cal_model *model, cal_graph *graph, const int64_t *values,
                               size_t count);

/* A read-only view; its data is aligned for its type. */
cal_tensor cal_initializer_view(const cal_initializer *initializer);

/* A tensor's declaration, for a graph's input, output or value_info. `shape` may be NULL, and a
 * dtype of CAL_UNDEFINED leaves the type to be inferred. */
Onnx__ValueInfoProto *cal_value_info_create(cal_model *model, const char *name, cal_dtype dtype,
                                            const cal_shape *shape);

/* Sorts each graph topologically, keeping the present order where it can, and drops the nodes,
 * initializers and value_info that no output depends on. Nodes of CAL_DOMAIN stay. */
void cal_model_tidy(cal_model *model);
