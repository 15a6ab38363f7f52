/* Integer weights behind Cast and Mul. The runtime folds those as it loads, which it never does to
 * a DequantizeLinear, so the file is small and the layer runs exactly as a float one. */
#include "engine/plan/whole_graph.h"
#include "engine/rewrite/forms/forms.h"
#include "engine/rewrite/operands.h"
#include "engine/rewrite/weights.h"

/* From version 1.32 the runtime folds no result of over 1 GiB, and would make it in every run. */
static const size_t most_folded_values = ((size_t)1 << 30) / sizeof(float);

static bool is_too_large(const cal_layer *layer)
{
    return layer->rows * layer->columns > most_folded_values;
}

static const char *refusal(const cal_form_offer *offer)
{
    const cal_layer *layer = offer->layer;
    const cal_recipe *recipe = offer->recipe;
    const cal_settings *weights = offer->weights;
    if (!layer->weight)
        return "it has no weight";
    if (recipe->elementwise == CAL_ELEMENTWISE_WHOLE_GRAPH && cal_whole_graph_takes(layer->op))
        return "the NPU takes its constant in the type of the activations";
    if (recipe->target->only_qdq && !(weights->type->bits == 8 && !weights->group_size))
        return "the target takes such a weight only in eight bits, without groups";
    if (is_too_large(layer) && recipe->target->onnxruntime_cpu &&
        !(layer->kind == &cal_kind_dense && layer->takes_bias))
        return "the runtime would expand a weight of over 1 GiB in every run";
    return weights->type->bits < 4 ? "ONNX Runtime casts no type of two bits" : NULL;
}

/* Makes the product one for each run of its output channels, and joins their results. */
static void emit_in_parts(cal_rewriter *self, const cal_layer *layer)
{
    const cal_op *op = cal_rewriter_op(self, layer);
    cal_rewrite_bias(self, layer, CAL_PLACE_APART);
    cal_rewrite_fence_input(self, layer, false);
    cal_node *joined = op->node, product = *joined;
    joined->op_type = "Concat";
    joined->n_input = joined->n_attribute = 0;
    joined->input = NULL;
    joined->attribute = NULL;
    cal_attr_set_int(self->model, joined, "axis", -1);
    size_t most_rows = CAL_MAX(most_folded_values / 2 / layer->columns, 1);
    for (size_t first = 0; first < layer->rows; first += most_rows) {
        const char *rows = cal_weight_rows_as_floats(self, layer, first, first + most_rows);
        cal_node *part = cal_rewriter_apply(self, op->graph, product.op_type, "part",
                                            CAL_NAMES(product.input[0], rows));
        CAL_EACH (attribute, product.attribute, product.n_attribute)
            CAL_APPEND(self->model, part, attribute, *attribute);
        cal_node_set_input(self->model, joined, joined->n_input, part->output[0]);
    }
}

static void emit(cal_rewriter *self, const cal_layer *layer)
{
    if (is_too_large(layer) && self->plan->recipe.target->onnxruntime_cpu &&
        cal_layer_same_rows(layer, self->plan->layers[layer->id].owner)) {
        emit_in_parts(self, layer);
        return;
    }
    cal_node_set_input(self->model, cal_rewriter_op(self, layer)->node, layer->weight_slot,
                       cal_weight_as_floats(self, layer));
    cal_rewrite_bias(self, layer, CAL_PLACE_INSIDE);
    cal_rewrite_fence_input(self, layer, false);
}

static const cal_move moves[] = {{"int8", 0, false},
                                 {"int16", 0, false},
                                 {"int6", 0, false},
                                 {"int5", 0, false},
                                 {"int4", 32, false},
                                 {"int4", 128, false},
                                 {0}};

const cal_form_spec cal_form_stored = {
    .reason = "its weight is stored in integers, and it runs in float",
    .refusal = refusal,
    .time_ns = cal_float_time_ns,
    .emit = emit,
    .moves = moves,
    .default_type = CAL_I8,
    .loads_floats = true,
    .stand_in = CAL_FORM_STATIC,
    .relieves = CAL_FORM_BLOCKED,
    .never_replaces = CAL_FORM_TABLE, /* at the same price, that keeps its integers in memory too */
    .nodes = 2,
};
