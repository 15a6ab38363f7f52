#include "engine/graph/pools.h"

#include "engine/graph/edit.h"

typedef struct {
    cal_model *model;
    cal_graph *graph;
    const cal_node *pool;
    size_t axes; /* that the window moves along */
} site;

static size_t window_axes(const cal_node *node)
{
    const Onnx__AttributeProto *kernel = cal_attr(node, "kernel_shape");
    bool counts = cal_node_is(node, "AveragePool") && cal_attr_int(node, "count_include_pad", 0);
    return counts && kernel && node->n_input && kernel->n_ints <= CAL_MAX_RANK ? kernel->n_ints : 0;
}

static int64_t listed(const cal_node *node, const char *name, size_t index, int64_t fallback)
{
    const Onnx__AttributeProto *list = cal_attr(node, name);
    return list && index < list->n_ints ? CAL_MIN(CAL_MAX(list->ints[index], 0), INT32_MAX)
                                        : fallback;
}

static bool pads_to_same(const cal_node *node)
{
    return cal_attr_is_text(node, "auto_pad", "SAME_UPPER") ||
           cal_attr_is_text(node, "auto_pad", "SAME_LOWER");
}

/* ceil_mode drops a last window that would start in the padding, but it cannot tell a Pad's. */
static bool may_drop_window(const cal_node *node)
{
    size_t axes = window_axes(node);
    for (size_t axis = 0; cal_attr_int(node, "ceil_mode", 0) && axis < axes; axis++) {
        int64_t after = listed(node, "pads", axes + axis, 0);
        if (after &&
            after + listed(node, "strides", axis, 1) > listed(node, "kernel_shape", axis, 1))
            return true;
    }
    return false;
}

bool cal_pool_overhangs(const cal_node *node)
{
    return window_axes(node) && cal_attr_int(node, "ceil_mode", 0) && !pads_to_same(node) &&
           !may_drop_window(node);
}

bool cal_pool_pads_unevenly(const cal_node *node)
{
    bool uneven = pads_to_same(node);
    for (size_t side = 1; side < 2 * window_axes(node); side++)
        uneven |= listed(node, "pads", side, 0) != listed(node, "pads", 0, 0);
    return window_axes(node) && uneven && !may_drop_window(node);
}

static cal_node *add_node(const site *at, const char *op_type, const char *const *inputs)
{
    return cal_graph_add_node(
        at->model, at->graph, op_type, inputs,
        cal_model_fresh_name(at->model, "%s/%s", at->pool->output[0], op_type));
}

static const char *apply(const site *at, const char *op_type, const char *a, const char *b)
{
    return add_node(at, op_type, CAL_NAMES(a, b))->output[0];
}

static const char *integers(const site *at, const int64_t *values, size_t count)
{
    return cal_graph_add_ints(at->model, at->graph, values, count);
}

/* In all, an axis of size n is padded by kernel - 1 - (n - 1) % stride. The batch and the channels
 * count as axes with a kernel and a stride of 1. */
static const char *padding_to_same(const site *at)
{
    int64_t reach[CAL_MAX_RANK + 2] = {0}, strides[CAL_MAX_RANK + 2] = {1, 1};
    size_t rank = at->axes + 2;
    for (size_t axis = 0; axis < at->axes; axis++) {
        reach[axis + 2] = listed(at->pool, "kernel_shape", axis, 1) - 1;
        strides[axis + 2] = CAL_MAX(listed(at->pool, "strides", axis, 1), 1);
    }
    const char *sizes = add_node(at, "Shape", CAL_NAMES(at->pool->input[0]))->output[0];
    const char *last = apply(at, "Sub", sizes, integers(at, &(int64_t){1}, 1));
    const char *spare = apply(at, "Mod", last, integers(at, strides, rank));
    const char *total = apply(at, "Max", apply(at, "Sub", integers(at, reach, rank), spare),
                              integers(at, &(int64_t){0}, 1));
    const char *less = apply(at, "Div", total, integers(at, &(int64_t){2}, 1));
    const char *more = apply(at, "Sub", total, less);
    bool more_after = cal_attr_is_text(at->pool, "auto_pad", "SAME_UPPER");
    cal_node *pads =
        add_node(at, "Concat", CAL_NAMES(more_after ? less : more, more_after ? more : less));
    cal_attr_set_int(at->model, pads, "axis", 0);
    return pads->output[0];
}

void cal_pool_count_no_padding(cal_model *model, cal_graph *graph, cal_node *pool, int opset)
{
    const site at = {model, graph, pool, window_axes(pool)};
    size_t rank = at.axes + 2;
    int64_t pads[2 * (CAL_MAX_RANK + 2)] = {0};
    bool padded = pads_to_same(pool);
    for (size_t side = 0; side < 2 * at.axes; side++) {
        pads[side < at.axes ? side + 2 : side + 4] = listed(pool, "pads", side, 0);
        padded |= listed(pool, "pads", side, 0) > 0;
    }
    cal_attr_remove(pool, "count_include_pad");
    if (!padded)
        return;
    cal_node *pad = add_node(&at, "Pad", CAL_NAMES(pool->input[0]));
    if (pads_to_same(pool)) {
        cal_node_set_input(model, pad, 1, padding_to_same(&at));
        cal_attr_remove(pool, "ceil_mode");
    } else if (opset < 11) {
        cal_attr_set_ints(model, pad, "pads", pads, 2 * rank);
    } else {
        cal_node_set_input(model, pad, 1, integers(&at, pads, 2 * rank));
    }
    cal_node_set_input(model, pool, 0, pad->output[0]);
    cal_attr_remove(pool, "pads");
    /* Without this the runtime would fold the Pad back into the pool. */
    cal_attr_set_text(model, pool, "auto_pad", "VALID");
}
