/* The rules for tensorrt are its published ones. `make test-runtimes` measures the others. */
#include "engine/plan/target_rules.h"

#include "engine/graph/edit.h"

#include <math.h>

typedef struct {
    const cal_layer *layer;
    const cal_weight_spec *weight;
    const cal_quantizer *input, *output; /* NULL where it has no stored scale */
} subject;

static bool has_type(const cal_quantizer *quantizer, cal_dtype dtype)
{
    return quantizer && quantizer->request.grid.type->dtype == dtype;
}

static bool is_grouped(const cal_layer *layer)
{
    return layer->is_conv && cal_attr_int(layer->op->node, "group", 1) > 1;
}

static bool int4_beyond_blocked_products(const subject *it)
{
    const cal_layer *layer = it->layer;
    size_t size = it->weight->group_size;
    return it->weight->grid.type->bits == 4 &&
           (it->input || layer->is_conv || (size != 64 && size != 128) || layer->columns % size);
}

static bool groups_beyond_int4(const subject *it)
{
    return it->weight->group_size && it->weight->grid.type->bits != 4;
}

static bool unknown_to_openvino(const subject *it)
{
    cal_dtype dtype = it->weight->grid.type->dtype;
    return dtype == CAL_I2 || dtype == CAL_F8E4M3FNUZ || has_type(it->input, CAL_F8E4M3FNUZ);
}

static bool has_channels_last(const cal_quantizer *quantizer, const cal_value *value)
{
    return quantizer && quantizer->axis < 0 && value->shape.rank != 2;
}

static bool channels_on_a_later_axis(const subject *it)
{
    return has_channels_last(it->input, it->layer->input) ||
           has_channels_last(it->output, it->layer->result);
}

static bool zero_point_for_each_channel(const subject *it)
{
    const cal_grid *grid = &it->weight->grid;
    return it->input && it->weight->per_channel && (!grid->symmetric || grid->type->least >= 0);
}

static bool zero_point_beside_16_bits(const subject *it)
{
    return it->layer->is_conv && !it->weight->grid.symmetric && it->input &&
           it->input->request.grid.type->bits == 16;
}

static bool groups_beside_integers(const subject *it)
{
    return it->input && it->weight->group_size;
}

static bool int16_into_groups(const subject *it)
{
    return has_type(it->input, CAL_I16) && is_grouped(it->layer);
}

static bool int4_in_transposed_groups(const subject *it)
{
    return it->weight->grid.type->bits < 8 && is_grouped(it->layer) &&
           cal_node_is(it->layer->op->node, "ConvTranspose");
}

static const struct {
    const char *target;
    bool (*is_broken)(const subject *it);
    const char *reason;
} rules[] = {
    {"tensorrt", int4_beyond_blocked_products,
     "it takes int4 only for a Gemm or MatMul with float activations and a group_size of 64 or 128 "
     "that divides its input channels into two or more whole groups"},
    {"tensorrt", groups_beyond_int4, "it takes a group_size only with int4"},
    {"openvino", unknown_to_openvino, "it reads neither int2 nor float8_e4m3fnuz"},
    {"openvino", channels_on_a_later_axis,
     "it takes an activation's scales for each channel only along the second axis"},
    {"qnn", zero_point_for_each_channel,
     "it takes a weight's scales for each channel only if its type is signed and symmetric"},
    {"qnn", zero_point_beside_16_bits,
     "a convolution with 16-bit activations loses accuracy there unless its weights are symmetric"},
    {"qnn", groups_beside_integers, "it takes a group_size only with float activations"},
    {"qnn", int16_into_groups, "a grouped convolution takes uint16 activations, but not int16"},
    {"qnn", int4_in_transposed_groups, "a grouped ConvTranspose needs weights of 8 bits or more"},
};

cal_status cal_target_rules_check(const cal_plan *plan, cal_error *err)
{
    const cal_quantizer *const *quantizers = plan->scales->quantizers;
    CAL_EACH (layer, plan->network->layers, plan->network->layer_count) {
        const cal_weights *weights = plan->layers[layer->id].weights;
        if (!weights || !cal_network_qdq_layer(plan->network, layer->op))
            continue;
        subject it = {layer, &weights->spec, quantizers[layer->input->id],
                      quantizers[plan->placement->ops[layer->op->id].end->id]};
        CAL_EACH (rule, rules, CAL_COUNT(rules))
            if (cal_equal(rule->target, plan->recipe.target->name) && rule->is_broken(&it))
                return cal_fail(err, CAL_INVALID, "unsupported_export",
                                "the target %s cannot run the layer '%.300s' so: %s. Change the "
                                "setting, or put the layer in ignored_scope",
                                rule->target, layer->op->node->name, rule->reason);
    }
    return CAL_OK;
}

static bool has_whole_scales(const cal_op *resize)
{
    const cal_value *scales = cal_op_input(resize, 2);
    if (!cal_is_parameter(scales))
        return false;
    CAL_EACH (scale, cal_parameter_values(scales), cal_shape_count(&scales->shape))
        if (*scale != floorf(*scale))
            return false;
    return true;
}

static bool is_default_or(const cal_node *node, const char *attribute, const char *text)
{
    return !cal_attr(node, attribute) || cal_attr_is_text(node, attribute, text);
}

/* Measured in onnxruntime-qnn 2.7. A nearest Resize picks ONNX's pixels there in two cases only. */
bool cal_npu_miscomputes(const cal_op *op)
{
    const cal_node *node = op->node;
    if (!cal_is_activation(cal_op_input(op, 0))) /* the runtime folds it on the CPU */
        return false;
    if (cal_node_is_any(node, CAL_NAMES("GroupNormalization", "LRN")))
        return true;
    if (!cal_node_is(node, "Resize") || !is_default_or(node, "mode", "nearest"))
        return false;
    const char *coordinates = "coordinate_transformation_mode";
    bool as_torch = cal_attr_is_text(node, coordinates, "asymmetric") &&
                    cal_attr_is_text(node, "nearest_mode", "floor");
    bool as_default = is_default_or(node, coordinates, "half_pixel") &&
                      is_default_or(node, "nearest_mode", "round_prefer_floor");
    return !as_torch && !(as_default && has_whole_scales(op));
}
