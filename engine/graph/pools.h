/* An AveragePool with count_include_pad, which ONNX Runtime 1.24 computes wrongly in two cases. Up
 * to opset 18 it also counts what a window of ceil_mode has beyond the padding. From opset 19 on it
 * miscounts padding that is not the same on all sides. */
#pragma once

#include "engine/graph/model.h"

/* Whether the node is such a pool, of the first or the second kind. */
bool cal_pool_overhangs(const cal_node *node);
bool cal_pool_pads_unevenly(const cal_node *node);

/* Moves the pool's padding to a Pad of that opset before it, so that it has none to count. The
 * graph is out of order until cal_model_tidy(). */
void cal_pool_count_no_padding(cal_model *model, cal_graph *graph, cal_node *pool, int opset);
