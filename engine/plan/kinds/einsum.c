/* An Einsum of two operands that did not become a MatMul (engine/passes/einsum.c). */
#include "engine/graph/edit.h"
#include "engine/plan/kinds/kinds.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

static size_t describe(const cal_op *op, cal_layer *layer)
{
    if (!cal_node_is(op->node, "Einsum") || op->node->n_input != 2 ||
        !cal_attr(op->node, "equation"))
        return 0;
    size_t slot = cal_is_parameter(op->inputs[1]);
    layer->input = op->inputs[!slot];
    const cal_value *weight = op->inputs[slot];
    if (cal_is_parameter(weight) && weight->shape.rank >= 2)
        cal_layer_set_rows(layer, slot, (size_t)weight->shape.dims[weight->shape.rank - 1]);
    else
        layer->obstacle = "it is an Einsum with no weight";
    return 1;
}

/* Each value of the first operand meets all the indices that only the second has. */
static double multiply_adds(const cal_layer *layer, const cal_workload *workload)
{
    const ProtobufCBinaryData *text = &cal_attr(layer->op->node, "equation")->s;
    CAL_AUTO char *first = cal_format("%.*s", (int)text->len, (const char *)text->data);
    char *second = first + strcspn(first, ",");
    if (*second)
        *second++ = '\0';
    double count = cal_workload_values(workload, layer->op->inputs[0]);
    int axis = 0;
    for (size_t at = strcspn(second, "-"); at-- > 0 && second[at] != '.';) {
        if (!isalpha((unsigned char)second[at]))
            continue;
        double size = cal_workload_dimension(workload, layer->op->inputs[1], --axis);
        count *= strchr(first, second[at]) ? 1 : size;
    }
    return count;
}

const cal_kind cal_kind_einsum = {"einsum", describe, multiply_adds, cal_dense_work, false};
