#include "engine/runtime/mends.h"

#include "engine/graph/edit.h"
#include "engine/graph/pools.h"
#include "engine/runtime/library.h"

#include <string.h>

/* Version 1.24 has these faults, and this is the oldest that is known not to. */
static const char SOUND_VERSION[] = "1.32";

static bool pads_from_unwritten_memory(const cal_node *node)
{
    return cal_equal(node->domain, "com.microsoft") &&
           cal_equal(node->op_type, "GroupQueryAttention") && cal_node_input(node, 5) &&
           node->n_output;
}

static cal_node *add_node(cal_model *model, cal_graph *graph, const char *op_type,
                          const char *const *inputs)
{
    return cal_graph_add_node(model, graph, op_type, inputs,
                              cal_model_fresh_name(model, "mended/%s", op_type));
}

static const char *add_scalar(cal_model *model, cal_graph *graph, const int64_t *lasting)
{
    cal_tensor tensor = {
        cal_model_fresh_name(model, "mended/scalar"), CAL_I64, {0}, (void *)lasting};
    return cal_graph_add_initializer(model, graph, &tensor)->name;
}

/* The output is [batch, tokens, features], and input 5 holds the place of each sample's last real
 * token. The rows after it become zero. */
static void overwrite_padding(cal_model *model, cal_graph *graph, cal_node *attention)
{
    const char *result = attention->output[0];
    const char *raw = cal_model_fresh_name(model, "%s/raw", result);
    cal_node_set_output(model, attention, 0, raw);
    static const int64_t numbers[] = {0, 1};
    const char *zero = add_scalar(model, graph, &numbers[0]);
    const char *one = add_scalar(model, graph, &numbers[1]);
    const char *by_token = cal_graph_add_ints(model, graph, (int64_t[]){1, -1, 1}, 3);
    const char *by_sample = cal_graph_add_ints(model, graph, (int64_t[]){-1, 1, 1}, 3);

#define APPLY(op_type, ...) add_node(model, graph, op_type, CAL_NAMES(__VA_ARGS__))->output[0]
    const char *tokens = APPLY("Gather", APPLY("Shape", raw), one);
    const char *places = APPLY("Reshape", APPLY("Range", zero, tokens, one), by_token);
    cal_node *last = add_node(model, graph, "Cast", CAL_NAMES(attention->input[5]));
    cal_attr_set_int(model, last, "to", CAL_I64);
    const char *padded = APPLY("Greater", places, APPLY("Reshape", last->output[0], by_sample));
    /* The query's first value less itself is a zero of the output's type, at any opset. */
    const char *value = attention->input[0];
    for (int axis = 0; axis < 3; axis++)
        value = APPLY("Gather", value, zero);
    const char *nothing = APPLY("Sub", value, value);
#undef APPLY
    cal_graph_add_node(model, graph, "Where", CAL_NAMES(padded, nothing, raw), result);
}

void cal_mend_for_runtime(cal_model *model)
{
    if (strverscmp(cal_runtime_version(), SOUND_VERSION) >= 0)
        return;
    int opset = cal_model_opset(model);
    size_t count = 0;
    CAL_AUTO cal_graph **graphs = cal_model_graphs(model, &count);
    CAL_EACH (graph, graphs, count) {
        for (size_t i = 0, own = (*graph)->n_node; i < own; i++) {
            cal_node *node = (*graph)->node[i];
            if (pads_from_unwritten_memory(node))
                overwrite_padding(model, *graph, node);
            else if (opset < 19 && cal_pool_overhangs(node))
                cal_pool_count_no_padding(model, *graph, node, opset);
        }
    }
}
