/* An embedding table: a Gather of a constant's rows. */
#include "engine/graph/edit.h"
#include "engine/plan/kinds/kinds.h"

/* Below these, the scales and the added nodes take up what rounding saves. */
enum { LEAST_VALUES = 1024, LEAST_COLUMNS = 8 };

static size_t describe(const cal_op *op, cal_layer *layer)
{
    const cal_value *table = cal_op_input(op, 0);
    if (!cal_node_is(op->node, "Gather") || !cal_is_parameter(table) || table->shape.rank != 2 ||
        cal_attr_int(op->node, "axis", 0) % 2 != 0 || table->shape.dims[1] < LEAST_COLUMNS ||
        cal_shape_count(&table->shape) < LEAST_VALUES)
        return 0;
    layer->input = NULL;
    cal_layer_set_rows(layer, 0, (size_t)table->shape.dims[1]);
    return 1;
}

const cal_kind cal_kind_table = {"table", describe, cal_no_multiply_adds, cal_copying_work, false};
