#include "engine/report/deployment.h"

#include "engine/base/json.h"
#include "engine/graph/edit.h"
#include "engine/half/half.h"
#include "engine/plan/target_rules.h"
#include "engine/plan/whole_graph.h"
#include "engine/rewrite/forms/forms.h"

static void warn_of_float_operators(json_t *warnings, const cal_plan *plan)
{
    const cal_index *index = plan->network->index;
    CAL_AUTO bool *fused = cal_alloc(index->op_count, sizeof *fused);
    const char *types[7] = {0};
    size_t count = 0, type_count = 0;
    CAL_EACH (op, index->ops, index->op_count) {
        const cal_op_place *place = &plan->placement->ops[op->id];
        bool integer = place->quantized || fused[op->id], computes = false;
        if (integer && place->end != op->outputs[0])
            fused[cal_value_sole_reader(op->outputs[0])->id] = true;
        CAL_EACH (output, op->outputs, op->node->n_output)
            computes |= cal_is_activation(*output);
        if ((integer && !cal_npu_miscomputes(op)) || !computes ||
            place->reason == cal_reason_shapes_only || cal_node_is(op->node, "Cast"))
            continue;
        count++;
        if (type_count + 1 < CAL_COUNT(types) && !cal_is_one_of(op->node->op_type, types))
            types[type_count++] = op->node->op_type;
    }
    CAL_AUTO char *listed = cal_join_names(types);
    if (count)
        cal_warn(
            warnings, "float_on_npu",
            "%zu operators stay in float, among them %s. The NPU leaves them to the CPU or runs "
            "them in float16, and one without float16 may not load the model; give the runtime "
            "your chip's soc_model",
            count, listed);
}

static void warn_of_free_dimensions(json_t *warnings, const cal_plan *plan)
{
    size_t count = 0;
    CAL_AUTO cal_port *ports = cal_model_inputs(plan->network->model, &count);
    CAL_EACH (port, ports, count) {
        bool fixed = port->shape.rank >= 0;
        for (int axis = 0; axis < port->shape.rank; axis++)
            fixed &= port->shape.dims[axis] >= 0;
        if (fixed || json_object_get(plan->recipe.input_shapes, port->name))
            continue;
        cal_warn(
            warnings, "free_dimensions",
            "the input '%.300s' has the shape %s, and the NPU takes only fixed sizes; give them in "
            "input_shapes, or to the runtime",
            port->name, cal_shape_text(&port->shape).text);
        return;
    }
}

static void warn_of_norms(json_t *warnings, const cal_plan *plan)
{
    CAL_EACH (op, plan->network->index->ops, plan->network->index->op_count) {
        const cal_op_place *place = &plan->placement->ops[op->id];
        if (!place->quantized || !cal_node_is(op->node, "LayerNormalization"))
            continue;
        cal_warn(warnings, "depends_on_chip",
                 "older NPUs, such as the one that QNN assumes by default, compute less exactly "
                 "than the check did, and a layer normalisation can magnify that; give the runtime "
                 "your chip's soc_model, and measure there");
        return;
    }
}

static void warn_of_openvino(json_t *warnings, const cal_plan *plan)
{
    if (cal_plan_can_saturate(plan))
        cal_warn(
            warnings, "saturates_without_vnni",
            "on an x86 processor without VNNI, OpenVINO's integer kernels can overflow on these "
            "weights; to run the model there, leave out reduce_range, or train seven-bit weights");
    CAL_EACH (layer, plan->network->layers, plan->network->layer_count) {
        const cal_weights *weights = plan->layers[layer->id].weights;
        if (!weights || !layer->input || layer->is_conv ||
            (cal_plan_input(plan, layer) && cal_plan_promises_kernel(plan, layer) &&
             weights->spec.grid.type->dtype == CAL_I8))
            continue;
        cal_warn(
            warnings, "rounds_activations",
            "OpenVINO may round the input of '%.300s' and of layers like it to 8 bits as it runs, "
            "which the check did not; compile the model with DYNAMIC_QUANTIZATION_GROUP_SIZE "
            "set to 0 to get the reported accuracy",
            layer->op->node->name);
        return;
    }
}

void cal_warn_of_deployment(json_t *warnings, const cal_plan *plan)
{
    if (plan->recipe.activations.float16 && !cal_half_computes(plan))
        cal_warn(warnings, "float32_arithmetic",
                 "there are no stored samples to show what would overflow, so only weights became "
                 "float16; fit a data set to get float16 arithmetic");
    if (cal_equal(plan->recipe.target->name, "openvino"))
        warn_of_openvino(warnings, plan);
    if (!plan->recipe.target->npu)
        return;
    warn_of_free_dimensions(warnings, plan);
    warn_of_float_operators(warnings, plan);
    warn_of_norms(warnings, plan);
}
