/* An input that has an initializer is optional: a run may replace it, as with a LoRA adapter. But
 * old exporters list every weight that way, and mean nothing by it. */
#include "engine/prepare/passes.h"

/* Adapters and settings are a small part of a model. */
enum { LEAST_OTHER_WEIGHTS_FACTOR = 8 };

static bool has_free_size(const Onnx__ValueInfoProto *input)
{
    cal_shape declared = cal_port_of(input).shape;
    for (int axis = 0; axis < declared.rank; axis++)
        if (declared.dims[axis] < 0)
            return true;
    return false;
}

/* An optimiser that renames a layer's weight leaves its bias and statistics among the inputs. */
static bool lists_biases(const cal_graph *graph, const cal_map *listed)
{
    CAL_EACH (node, graph->node, graph->n_node)
        if (cal_node_is_any(*node, CAL_NAMES("Conv", "ConvTranspose", "Gemm", "BatchNormalization",
                                             "LayerNormalization")) &&
            cal_node_input(*node, 2) && cal_map_has(listed, (*node)->input[2]))
            return true;
    return false;
}

static size_t stored_bytes(const cal_model *model)
{
    size_t count = 0, total = 0;
    CAL_AUTO cal_initializer **tensors =
        cal_message_collect(model->proto, &onnx__tensor_proto__descriptor, &count);
    CAL_EACH (tensor, tensors, count)
        total += (*tensor)->raw_data.len;
    return total;
}

cal_map cal_find_optional_inputs(const cal_model *model)
{
    const cal_graph *graph = model->proto->graph;
    cal_map optional = {0};
    /* Before IR version 4 an initializer had to be an input. */
    if (model->proto->ir_version < 4)
        return optional;
    CAL_SCOPED(cal_map) stored = {0};
    CAL_SCOPED(cal_map) fixed = {0};
    CAL_EACH (initializer, graph->initializer, graph->n_initializer)
        cal_map_put(&stored, (*initializer)->name, *initializer);
    size_t fixed_bytes = 0;
    CAL_EACH (input, graph->input, graph->n_input) {
        const cal_initializer *value = cal_map_get(&stored, (*input)->name);
        if (value && !has_free_size(*input)) {
            cal_map_put(&fixed, value->name, NULL);
            fixed_bytes += value->raw_data.len;
        }
    }
    bool lists_weights = fixed_bytes > stored_bytes(model) / LEAST_OTHER_WEIGHTS_FACTOR ||
                         lists_biases(graph, &fixed);
    CAL_EACH (input, graph->input, graph->n_input)
        if (cal_map_has(&stored, (*input)->name) && (!lists_weights || has_free_size(*input)))
            cal_map_put(&optional, (*input)->name, NULL);
    return optional;
}
