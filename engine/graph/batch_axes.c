#include "engine/graph/batch_axes.h"

#include "engine/base/text.h"
#include "engine/graph/edit.h"

#include <string.h>

static const char *axis_name(const Onnx__ValueInfoProto *input, int axis)
{
    const Onnx__TensorShapeProto__Dimension *dim = input->type->tensor_type->shape->dim[axis];
    return dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM ? dim->dim_param
                                                                                   : "";
}

/* A lone N or B may as well count points or boxes, so it is the batch only after an axis of time.
 */
static bool is_batch(const Onnx__ValueInfoProto *input, int axis)
{
    const char *name = axis_name(input, axis), *first = axis_name(input, 0);
    bool after_time = strcasestr(first, "time") || strcasestr(first, "seq") ||
                      cal_is_one_of(first, CAL_NAMES("T", "L", "S"));
    return strcasestr(name, "batch") ||
           ((axis == 0 || after_time) && cal_is_one_of(name, CAL_NAMES("N", "n", "B", "b")));
}

static bool is_read_time_first(const cal_graph *graph, const char *name)
{
    CAL_EACH (node, graph->node, graph->n_node)
        if ((*node)->n_input > 0 && cal_equal((*node)->input[0], name) &&
            cal_is_one_of((*node)->op_type, CAL_NAMES("LSTM", "GRU", "RNN")) &&
            cal_attr_int(*node, "layout", 0) == 0)
            return true;
    return false;
}

static int batch_axis_of(const cal_graph *graph, const cal_port *port)
{
    CAL_EACH (input, graph->input, port->shape.rank > 1 ? graph->n_input : 0)
        for (int axis = 0; cal_equal((*input)->name, port->name) && axis < port->shape.rank; axis++)
            if (is_batch(*input, axis))
                return axis;
    /* With one step for each run, the first axis serves as well. */
    return port->shape.rank == 3 && port->shape.dims[0] != 1 &&
           is_read_time_first(graph, port->name);
}

int *cal_model_batch_axes(const cal_model *model)
{
    size_t count = 0;
    CAL_AUTO cal_port *inputs = cal_model_inputs(model, &count);
    int *axes = cal_alloc(count + 1, sizeof *axes);
    for (size_t i = 0; i < count; i++)
        axes[i] = batch_axis_of(model->proto->graph, &inputs[i]);
    return axes;
}
