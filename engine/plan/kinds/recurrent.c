/* LSTM, GRU and RNN. Each is two layers: the weight of its input, and that of its state. */
#include "engine/graph/edit.h"
#include "engine/plan/kinds/kinds.h"

static size_t describe(const cal_op *op, cal_layer *layers)
{
    if (!cal_node_is_any(op->node, CAL_NAMES("LSTM", "GRU", "RNN")))
        return 0;
    for (size_t nth = 0; nth < 2; nth++) {
        const cal_value *weight = cal_op_input(op, nth + 1);
        layers[nth].weight_slot = nth + 1;
        if (cal_is_parameter(weight) && weight->shape.rank == 3)
            cal_layer_set_rows(&layers[nth], nth + 1, (size_t)weight->shape.dims[2]);
        else
            layers[nth].obstacle = "its weight is not a float32 constant";
    }
    layers[0].obstacle = layers[1].obstacle =
        layers[0].obstacle ? layers[0].obstacle : layers[1].obstacle;
    return 2;
}

static double steps(const cal_layer *layer, const cal_workload *workload)
{
    return cal_workload_values(workload, layer->input) /
           cal_workload_dimension(workload, cal_op_input(layer->op, 1), -1);
}

static double multiply_adds(const cal_layer *layer, const cal_workload *workload)
{
    return steps(layer, workload) *
           cal_workload_values(workload, cal_op_input(layer->op, layer->weight_slot));
}

static cal_work work(const cal_layer *layer, const cal_workload *workload, bool integer)
{
    return (cal_work){integer ? CAL_KERNEL_RECURRENT_INTEGER : CAL_KERNEL_RECURRENT,
                      {0.5, multiply_adds(layer, workload), (double)(layer->rows * layer->columns),
                       0, steps(layer, workload) * (double)layer->rows}};
}

const cal_kind cal_kind_recurrent = {"recurrent", describe, multiply_adds, work, false};
