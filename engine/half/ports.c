#include "engine/half/ports.h"

#include "engine/graph/edit.h"
#include "engine/graph/index.h"

static void widen(cal_model *model, const cal_index *index, const cal_index *like,
                  Onnx__ValueInfoProto *port)
{
    const cal_value *value = cal_index_find(index, port->name);
    const cal_value *other = cal_index_find(like, port->name);
    if (!value || !other || cal_port_of(port).dtype != CAL_F16 || other->dtype != CAL_F32)
        return;
    const char *half = cal_model_fresh_name(model, "%s_f16", value->name);
    CAL_EACH (use, value->uses, value->use_count)
        cal_node_set_input(model, use->op->node, use->slot, half);
    const cal_op *maker = value->producer;
    for (size_t slot = 0; maker && slot < maker->node->n_output; slot++)
        if (maker->outputs[slot] == value)
            cal_node_set_output(model, maker->node, slot, half);
    cal_node *cast =
        cal_graph_add_node(model, value->graph, "Cast", CAL_NAMES(maker ? half : value->name),
                           maker ? value->name : half);
    cal_attr_set_int(model, cast, "to", maker ? CAL_F32 : CAL_F16);
    port->type->tensor_type->elem_type = CAL_F32;
}

void cal_half_widen_ports(cal_model *model, const cal_model *like)
{
    CAL_OWNED(cal_index) index = cal_index_create(model);
    CAL_OWNED(cal_index) other = cal_index_create(like);
    cal_graph *graph = model->proto->graph;
    size_t nodes = graph->n_node;
    CAL_EACH (port, graph->input, graph->n_input)
        widen(model, index, other, *port);
    CAL_EACH (port, graph->output, graph->n_output)
        widen(model, index, other, *port);
    if (graph->n_node > nodes)
        cal_model_tidy(model);
}
