#include "engine/plan/kinds/kinds.h"

#include "engine/base/random.h"
#include "engine/graph/edit.h"

#include <math.h>

bool cal_node_is_microsoft(const cal_node *node, const char *op_type)
{
    return cal_equal(node->domain, "com.microsoft") && cal_equal(node->op_type, op_type);
}

void cal_layer_set_weight(cal_layer *layer, size_t slot, cal_shape shape, int row_axis)
{
    layer->weight = layer->op->inputs[slot];
    layer->weight_slot = slot;
    layer->shape = shape;
    layer->row_axis = row_axis;
    layer->input_channel_axis = row_axis < 0 ? -1 : !row_axis;
    layer->rows = row_axis < 0 ? 1 : (size_t)shape.dims[row_axis];
    layer->columns = cal_shape_count(&shape) / layer->rows;
}

size_t cal_scattered_index(size_t nth, size_t count)
{
    uint64_t seed = nth;
    return cal_random_next(&seed) % count;
}

void cal_layer_set_rows(cal_layer *layer, size_t slot, size_t columns)
{
    cal_tensor weight = cal_initializer_view(layer->op->inputs[slot]->constant);
    size_t rows = cal_shape_count(&weight.shape) / columns;
    cal_layer_set_weight(layer, slot, (cal_shape){2, {(int64_t)rows, (int64_t)columns}}, 0);
    if (!cal_tensors_are_finite(&(cal_tensors){&weight, 1}))
        layer->obstacle = "its weight holds NaN or infinity";
}

bool cal_layer_is_bias(const cal_layer *layer, const cal_value *value)
{
    return cal_is_parameter(value) && value->shape.rank > 0 &&
           cal_shape_count(&value->shape) == layer->output_channels &&
           (size_t)value->shape.dims[value->shape.rank - 1] == layer->output_channels;
}

void cal_layer_find_bias(cal_layer *layer)
{
    const cal_value *addend = cal_op_input(layer->op, 2);
    layer->takes_bias = layer->output_axis != 0 &&
                        cal_attr_float(layer->op->node, "beta", 1) == 1 &&
                        (!addend || cal_layer_is_bias(layer, addend));
    layer->bias = layer->takes_bias ? addend : NULL;
}

double cal_no_multiply_adds(const cal_layer *layer, const cal_workload *workload)
{
    (void)layer, (void)workload;
    return 0;
}

cal_work cal_copying_work(const cal_layer *layer, const cal_workload *workload, bool integer)
{
    (void)integer;
    return (cal_work){CAL_KERNEL_PASS,
                      {.calls = 1, .outputs = cal_workload_values(workload, layer->result)}};
}

cal_work cal_dense_work(const cal_layer *layer, const cal_workload *workload, bool integer)
{
    double multiply_adds = layer->kind->multiply_adds(layer, workload);
    cal_work work = {integer ? CAL_KERNEL_DENSE_INTEGER : CAL_KERNEL_DENSE,
                     {.calls = 1, .multiply_adds = multiply_adds}};
    if (!layer->weight || layer->row_axis < 0) {
        work.amounts.outputs = cal_workload_values(workload, layer->result);
        return work;
    }
    double uses = multiply_adds / (double)(layer->rows * layer->columns);
    double weights = cal_padded(layer->rows, 16) * (double)layer->columns;
    work.amounts = (cal_amounts){1, uses * weights, weights * fmin(uses, 1),
                                 uses * (double)layer->columns, uses * (double)layer->rows};
    return work;
}

bool cal_is_mostly_zeros(const cal_tensor *tensor)
{
    enum { LEAST_VALUES = 4096, SAMPLED = 256, MOST_NOT_ZERO = SAMPLED / 5 };
    size_t count = cal_shape_count(&tensor->shape), not_zero = 0;
    if (count < LEAST_VALUES)
        return false;
    for (size_t i = 0; i < SAMPLED && not_zero <= MOST_NOT_ZERO; i++)
        not_zero += cal_tensor_at(tensor, cal_scattered_index(i, count)) != 0;
    return not_zero <= MOST_NOT_ZERO;
}
