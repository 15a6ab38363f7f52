/* The large constants of operators that no other kind knows: experts, fused embeddings, kernels
 * that are modulated before use, a custom operator's weights. Masks, grids of coordinates and
 * tables of angles are large constants too, and rounding spoils them. The values tell which is
 * which, so there are two kinds here: `weight` looks trained, and `constant` is in doubt. */
#include "engine/graph/edit.h"
#include "engine/plan/kinds/kinds.h"

enum { LEAST_WEIGHT_VALUES = 4096, LEAST_CONSTANT_VALUES = 16384, SAMPLED_VALUES = 1024 };
/* With fewer columns, the rows' scales take up much of what rounding saves. */
enum { LEAST_COLUMNS = 16, WANTED_COLUMNS = 32 };

/* The last axes, as few as make a row that is long enough. */
static size_t columns_of(const cal_shape *shape)
{
    size_t columns = 1;
    for (int axis = shape->rank - 1; axis > 0 && columns < WANTED_COLUMNS; axis--)
        columns *= (size_t)shape->dims[axis];
    return columns;
}

static bool is_large(const cal_value *value, size_t least_values)
{
    return cal_is_parameter(value) && cal_shape_count(&value->shape) >= least_values &&
           columns_of(&value->shape) >= LEAST_COLUMNS;
}

static double squared(double value)
{
    return value * value;
}

/* Trained values look like noise: they lie on both sides of zero, and differ from their neighbours
 * in the row and in the column. Those of a mask, a grid or a table of scales do not. */
static bool looks_trained(const cal_value *constant)
{
    const float *values = cal_parameter_values(constant);
    size_t columns = columns_of(&constant->shape), count = cal_shape_count(&constant->shape);
    double above = 0, below = 0, along_rows = 0, along_columns = 0;
    for (size_t i = 0; count > columns && i < SAMPLED_VALUES; i++) {
        const float *at = values + cal_scattered_index(i, count - columns);
        *(*at > 0 ? &above : &below) += squared(*at);
        along_rows += squared((double)at[1] - *at);
        along_columns += squared((double)at[columns] - *at);
    }
    double power = above + below;
    return CAL_MIN(above, below) > power / 10 && CAL_MIN(along_rows, along_columns) > power / 2;
}

static size_t describe_weights(const cal_op *op, cal_layer *layers)
{
    if (cal_node_is(op->node, "QuantizeLinear")) /* its weight has a grid already */
        return 0;
    size_t count = 0;
    for (size_t slot = 0; slot < op->node->n_input && count < CAL_MOST_LAYERS; slot++) {
        const cal_value *value = op->inputs[slot];
        if (!is_large(value, LEAST_WEIGHT_VALUES) || !looks_trained(value))
            continue;
        cal_layer layer = layers[count];
        layer.input = NULL;
        cal_layer_set_rows(&layer, slot, columns_of(&value->shape));
        if (!layer.obstacle)
            layers[count++] = layer;
    }
    return count;
}

/* The search can measure what rounding costs only where the error passes on as it is. */
static size_t describe_constant(const cal_op *op, cal_layer *layer)
{
    bool adds = cal_node_is(op->node, "Add");
    if (!adds && !cal_node_is_any(op->node, CAL_NAMES("Slice", "Gather", "Reshape", "Resize")))
        return 0;
    size_t slot = adds && !cal_is_parameter(cal_op_input(op, 0));
    const cal_value *value = cal_op_input(op, slot);
    if (!is_large(value, LEAST_CONSTANT_VALUES))
        return 0;
    layer->input = NULL;
    cal_layer_set_rows(layer, slot, columns_of(&value->shape));
    return 1;
}

const cal_kind cal_kind_weight = {"weight", describe_weights, cal_no_multiply_adds,
                                  cal_copying_work, false};
const cal_kind cal_kind_constant = {"constant", describe_constant, cal_no_multiply_adds,
                                    cal_copying_work, true};
