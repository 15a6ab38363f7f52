#include "engine/runtime/plugin/outlets.h"

#include "engine/graph/edit.h"
#include "engine/graph/index.h"

static size_t output_for(cal_model *model, const char *name)
{
    cal_graph *graph = model->proto->graph;
    for (size_t i = 0; i < graph->n_output; i++)
        if (cal_equal(graph->output[i]->name, name))
            return i;
    CAL_APPEND(model, graph, output, cal_value_info_create(model, name, CAL_F32, NULL));
    return graph->n_output - 1;
}

cal_outlet *cal_outlets_replace_taps(cal_model *model, size_t *count)
{
    cal_graph *graph = model->proto->graph;
    CAL_OWNED(cal_index) index = cal_index_create(model);
    cal_outlet *outlets = NULL;
    *count = 0;
    CAL_EACH (op, index->ops, index->op_count) {
        const cal_node *node = op->node;
        if (op->graph != graph || !cal_equal(node->domain, CAL_DOMAIN) ||
            !cal_equal(node->op_type, "Tap"))
            continue;
        CAL_EACH (use, op->outputs[0]->uses, op->outputs[0]->use_count)
            cal_node_set_input(model, use->op->node, use->slot, node->input[0]);
        cal_outlet outlet = {(size_t)cal_attr_int(node, "tap", 0),
                             output_for(model, node->input[0])};
        CAL_PUSH(outlets, *count, outlet);
        cal_graph_remove_node(graph, node);
    }
    cal_model_tidy(model);
    return outlets;
}
