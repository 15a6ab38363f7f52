/* An integer product with a scale for each row of its input, found at run time. Each row is divided
 * by its largest magnitude before it is rounded, and the product is multiplied by that again. So it
 * needs no data, clips nothing, and no row depends on the others. */
#include "engine/rewrite/forms/forms.h"
#include "engine/rewrite/qdq.h"

enum { OPSET_AXES_AS_INPUT = 18 };

static const char *refusal(const cal_form_offer *offer)
{
    const cal_layer *layer = offer->layer;
    if (!cal_target_has_form(offer->recipe->target, CAL_FORM_DYNAMIC))
        return "the target has no form for it";
    /* A Gemm that adds more than a bias keeps it, and that must not be multiplied. */
    return layer->kind == &cal_kind_dense && layer->takes_bias && layer->input_axis == -1 &&
                   cal_network_qdq_layer(offer->network, layer->op)
               ? NULL
               : "it is no plain product of an activation and a matrix";
}

static double time_ns(const cal_form_offer *offer, const cal_workload *workload)
{
    const cal_layer *layer = offer->layer;
    const cal_prices *prices = offer->recipe->target->prices;
    double inputs = cal_workload_values(workload, layer->input);
    /* Beside a dynamic layer it has Abs, ReduceMax and Div before it. After it comes a Mul, which
     * keeps the bias out of the kernel. */
    return cal_form_dynamic.time_ns(offer, workload) +
           3 * cal_price_pass_ns(prices, CAL_KERNEL_PASS, inputs) / cal_input_readers(layer) +
           (layer->bias ? 2 : 1) * cal_price_pass_ns(prices, CAL_KERNEL_PASS,
                                                     cal_workload_values(workload, layer->result));
}

static bool promises_kernel(const cal_plan *plan, const cal_layer *layer)
{
    return cal_form_dynamic.promises_kernel(plan, layer);
}

void cal_form_emit_scaled(cal_rewriter *self, const cal_layer *layer, cal_qparams params,
                          const char *factor)
{
    const cal_op *op = cal_rewriter_op(self, layer);
    const char *name = op->node->input[0];
    const char *key = cal_arena_format(self->model->arena, "scaled %p %s", (void *)op->graph, name);
    if (!cal_map_has(&self->shared, key)) {
        cal_qdq qdq = cal_qdq_open(self, op->graph, name,
                                   &(cal_scaling){cal_qtype_of(CAL_U8), .params = &params});
        cal_map_put(&self->shared, key,
                    cal_qdq_add(self, &qdq, "QuantizeLinear", name,
                                cal_model_fresh_name(self->model, "%s_quantized", name)));
    }
    const cal_node *bytes = cal_map_get(&self->shared, key);
    const cal_node *dequantize =
        cal_rewriter_apply(self, op->graph, "DequantizeLinear", "dequantized",
                           CAL_NAMES(bytes->output[0], bytes->input[1], bytes->input[2]));
    cal_form_emit_product(self, layer, dequantize->output[0], factor);
}

static const char *add_constant(cal_rewriter *self, cal_graph *graph, const char *stem,
                                const char *suffix, cal_tensor tensor)
{
    tensor.data = cal_arena_copy(self->model->arena, tensor.data, cal_tensor_bytes(&tensor), 1);
    return cal_rewriter_constant(self, graph, stem, suffix, tensor);
}

static cal_node *divide_by_peaks(cal_rewriter *self, cal_graph *graph, const char *name)
{
    int64_t last = -1;
    const char *axes =
        cal_model_opset(self->model) >= OPSET_AXES_AS_INPUT
            ? add_constant(self, graph, name, "axes", (cal_tensor){NULL, CAL_I64, {1, {1}}, &last})
            : NULL;
    const char *sizes = cal_rewriter_apply(self, graph, "Abs", "abs", CAL_NAMES(name))->output[0];
    cal_node *peaks = cal_rewriter_apply(self, graph, "ReduceMax", "max", CAL_NAMES(sizes, axes));
    if (!axes)
        cal_attr_set_ints(self->model, peaks, "axes", &last, 1);
    /* A row may be all zeros. */
    const char *least = add_constant(self, graph, name, "least",
                                     (cal_tensor){NULL, CAL_F32, {0}, &(float){1e-30F}});
    peaks = cal_rewriter_apply(self, graph, "Add", "peak", CAL_NAMES(peaks->output[0], least));
    return cal_rewriter_apply(self, graph, "Div", "unit", CAL_NAMES(name, peaks->output[0]));
}

static void emit(cal_rewriter *self, const cal_layer *layer)
{
    const cal_op *op = cal_rewriter_op(self, layer);
    const char *name = op->node->input[0];
    const char *key = cal_arena_format(self->model->arena, "rows %p %s", (void *)op->graph, name);
    if (!cal_map_has(&self->shared, key))
        cal_map_put(&self->shared, key, divide_by_peaks(self, op->graph, name));
    const cal_node *division = cal_map_get(&self->shared, key);
    cal_node_set_input(self->model, op->node, 0, division->output[0]);
    cal_form_emit_scaled(self, layer, (cal_qparams){1.0F / 127, 128}, division->input[1]);
}

static const cal_move moves[] = {
    {"int8", 0, false}, {"int6", 0, false}, {"int5", 0, false}, {"int4", 0, false}, {0}};

const cal_form_spec cal_form_rowwise = {
    .reason = "it runs in integers, with a scale for each row of its input found at run time",
    .refusal = refusal,
    .time_ns = time_ns,
    .promises_kernel = promises_kernel,
    .emit = emit,
    .moves = moves,
    .default_type = CAL_I8,
    .leads_ties = true,
    .input_rounding = CAL_INPUT_ROWS,
    .scales_input = true,
    .stand_in = CAL_FORM_TABLE,
    .nodes = 7,
    .row_bytes = 1,
};
