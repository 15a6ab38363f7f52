#include "engine/plan/whole_graph.h"

#include "engine/graph/edit.h"
#include "engine/stats/record.h"

#include <math.h>

const char cal_reason_shapes_only[] = "it depends on shapes alone, so the runtime folds it";

typedef struct {
    const char *const *op_types;
    size_t data_inputs; /* how many of the first inputs are operands; the rest are settings */
    bool moves;         /* the NPU needs the same scale before and after it */
    cal_range bounds;   /* of its results, where they have any */
} npu_rule;

// clang-format off
static const npu_rule rules[] = {
    {CAL_NAMES("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "PRelu", "Where", "Equal",
               "Greater", "GreaterOrEqual", "Less", "LessOrEqual",
               "LayerNormalization", "InstanceNormalization"), .data_inputs = SIZE_MAX},
    {CAL_NAMES("Abs", "Neg", "Sign", "Ceil", "Floor", "Round", "Sqrt", "Reciprocal", "Exp", "Log",
               "Sin", "Cos", "Relu", "LeakyRelu", "Elu", "Gelu", "HardSwish", "Clip", "LogSoftmax",
               "LpNormalization", "AveragePool", "GlobalAveragePool", "ReduceMean",
               "ReduceSum", "ReduceMax", "ReduceMin", "ArgMax", "ArgMin", "Pad", "Resize"),
     .data_inputs = 1},
    {CAL_NAMES("Softmax", "Sigmoid", "HardSigmoid"), .data_inputs = 1, .bounds = {0, 1}},
    {CAL_NAMES("Tanh"), .data_inputs = 1, .bounds = {-1, 1}},
    {CAL_NAMES("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Slice",
               "Split", "Expand", "Tile", "Gather", "GatherElements", "DepthToSpace",
               "SpaceToDepth", "MaxPool", "GlobalMaxPool"), .data_inputs = 1, .moves = true},
    {CAL_NAMES("Concat"), .data_inputs = SIZE_MAX, .moves = true},
};
// clang-format on

bool cal_whole_graph_resolve(cal_recipe *recipe, bool may_choose)
{
    const cal_qtype *type = recipe->activations.type;
    bool open = recipe->elementwise == CAL_ELEMENTWISE_AUTO && recipe->mode == CAL_MODE_AUTO &&
                (!type || type->bits == 16) && recipe->calibrated &&
                recipe->activations.method != CAL_METHOD_IDENTITY && recipe->with_quantize &&
                !recipe->streamline;
    bool chosen = open && may_choose && recipe->target->npu;
    if (chosen)
        recipe->elementwise = CAL_ELEMENTWISE_WHOLE_GRAPH;
    if (recipe->elementwise != CAL_ELEMENTWISE_WHOLE_GRAPH || !recipe->calibrated)
        return false;
    recipe->activations.type = type ? type : cal_qtype_of(CAL_U16);
    recipe->activations.precision = CAL_PRECISION_STATIC;
    recipe->activation_matmuls = cal_choice_or(recipe->activation_matmuls, true);
    if (recipe->mode == CAL_MODE_AUTO)
        recipe->mode = CAL_MODE_MIXED;
    return chosen;
}

typedef struct {
    const cal_network *network;
    const cal_layer_choice *choices;
    const char *const *excluded;
    cal_placement *placement;
    /* By value: it depends on the inputs' values. What depends on their shapes alone must stay
     * exact, and the runtime folds it once they are fixed. */
    bool *from_data;
} sweep;

static const npu_rule *rule_for(const cal_op *op)
{
    CAL_EACH (rule, rules, CAL_COUNT(rules))
        if (cal_node_is_any(op->node, rule->op_types))
            return rule;
    return NULL;
}

bool cal_whole_graph_takes(const cal_op *op)
{
    return rule_for(op) != NULL;
}

static cal_range range_of_constant(const cal_initializer *constant)
{
    cal_tensor view = cal_initializer_view(constant);
    cal_range range = {0, 0};
    CAL_EACH (value, (const float *)view.data,
              view.dtype == CAL_F32 ? cal_shape_count(&view.shape) : 0)
        range = (cal_range){fminf(range.low, *value), fmaxf(range.high, *value)};
    return range;
}

static bool passes_mask_on(const cal_op *op)
{
    const npu_rule *rule = rule_for(op);
    return op->outputs[0] &&
           ((rule && rule->moves) ||
            cal_node_is_any(op->node, CAL_NAMES("Add", "Sub", "Mul", "Div", "Where", "Max", "Min",
                                                "Trilu", "ConstantOfShape")));
}

static bool reads_mask(const sweep *self, const cal_op *op)
{
    const Onnx__AttributeProto *fill = cal_attr(op->node, "value");
    bool any = fill && fill->t && range_of_constant(fill->t).low <= CAL_MASK_VALUE;
    CAL_EACH (input, op->inputs, op->node->n_input)
        any |= *input &&
               ((*input)->constant ? range_of_constant((*input)->constant).low <= CAL_MASK_VALUE
                                   : self->placement->values[(*input)->id].masked);
    return any;
}

/* Marks what lies between a mask's constant and a Softmax. The samples cannot tell, since they may
 * have had nothing to hide. */
static void trace_masks(sweep *self)
{
    const cal_index *index = self->network->index;
    CAL_AUTO bool *scored = cal_alloc(index->value_count, sizeof *scored);
    for (size_t id = index->op_count; id-- > 0;) {
        const cal_op *op = &index->ops[id];
        if (cal_node_is(op->node, "Softmax") || (passes_mask_on(op) && scored[op->outputs[0]->id]))
            CAL_EACH (input, op->inputs, op->node->n_input)
                if (*input)
                    scored[(*input)->id] = true;
    }
    CAL_EACH (op, index->ops, index->op_count)
        if (passes_mask_on(op) && scored[op->outputs[0]->id] && reads_mask(self, op))
            self->placement->values[op->outputs[0]->id].masked = true;
}

static bool stays_float(const sweep *self, const cal_op *op)
{
    const cal_layer_choice *choice = &self->choices[op->id];
    const cal_layer *layer = self->network->layer_of[op->id];
    return self->excluded[op->id] || (choice->form == CAL_FORM_FLOAT &&
                                      (choice->named || (layer && layer->kind == &cal_kind_table)));
}

static void quantize_value(sweep *self, const cal_value *value)
{
    cal_value_place *place = &self->placement->values[value->id];
    place->quantized = true;
    place->at_source |= self->from_data[value->id];
}

static void place_op(sweep *self, const cal_op *op, const npu_rule *rule)
{
    cal_op_place *place = &self->placement->ops[op->id];
    bool moves = rule->moves || cal_role_moves_data(self->network->roles[op->id]);
    size_t operands = CAL_MIN(rule->data_inputs, op->node->n_input);
    bool any = false;
    CAL_EACH (input, op->inputs, operands)
        any |= *input && (*input)->dtype == CAL_F32;
    if (!any || !place->end)
        return;
    place->quantized = true;
    place->data_inputs = operands;
    place->moves = moves;
    place->reason = "the NPU runs it in integers";
    cal_value_place *result = &self->placement->values[place->end->id];
    result->covers = rule->bounds;
    result->bounded = rule->bounds.high > 0;
    CAL_EACH (input, op->inputs, operands) {
        if (cal_is_activation(*input))
            quantize_value(self, *input);
        if (moves && cal_is_activation(*input))
            cal_placement_share_scale(self->placement->values, *input, place->end);
        else if (moves && cal_is_parameter(*input) && !result->masked)
            result->covers = cal_range_union(result->covers, range_of_constant((*input)->constant));
    }
    CAL_EACH (output, op->outputs, op->node->n_output) {
        const cal_value *value = output == op->outputs ? place->end : *output;
        if (cal_is_activation(value))
            quantize_value(self, value);
        if (cal_is_activation(value) && moves)
            cal_placement_share_scale(self->placement->values, value, place->end);
    }
}

/* Whether it lies in the chain that a quantized operator before it ends. */
static bool is_fused(const sweep *self, const cal_op *op, const bool *fused)
{
    CAL_EACH (input, op->inputs, op->node->n_input) {
        const cal_op *source = *input ? (*input)->producer : NULL;
        const cal_op_place *before = source ? &self->placement->ops[source->id] : NULL;
        if (before && (before->quantized || fused[source->id]) && before->end != source->outputs[0])
            return true;
    }
    return false;
}

void cal_whole_graph_place(const cal_network *network, const cal_layer_choice *choices,
                           const char *const *excluded, cal_placement *placement)
{
    const cal_index *index = network->index;
    CAL_AUTO bool *from_data = cal_alloc(index->value_count, sizeof *from_data);
    CAL_AUTO bool *settled = cal_alloc(index->op_count, sizeof *settled);
    sweep self = {network, choices, excluded, placement, from_data};
    CAL_EACH (value, index->values, index->value_count)
        from_data[value->id] = value->is_input;
    cal_trace_data(index, from_data);
    trace_masks(&self);
    const cal_graph *main_graph = network->model->proto->graph;
    CAL_EACH (op, index->ops, index->op_count) {
        const cal_value *result = op->outputs[0];
        const npu_rule *rule = rule_for(op);
        if (result && !from_data[result->id] && !cal_network_qdq_layer(network, op))
            placement->ops[op->id].reason = cal_reason_shapes_only;
        if (op->graph != main_graph || !result || !from_data[result->id])
            continue;
        settled[op->id] |= is_fused(&self, op, settled);
        if (rule && !settled[op->id] && !stays_float(&self, op))
            place_op(&self, op, rule);
        placement->values[result->id].bounded |= cal_node_is(op->node, "Clip");
        /* The NPU takes the second of two activations in 8 bits, which have no room to spare. */
        const cal_value *second = cal_node_is(op->node, "MatMul") ? op->inputs[1] : NULL;
        if (second && cal_is_activation(second) && cal_is_activation(op->inputs[0]))
            placement->values[second->id].bounded = true;
    }
}
