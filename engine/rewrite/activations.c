/* Puts a QuantizeLinear after each quantized activation, and a DequantizeLinear before each of its
 * readers. OpenCV cannot run a residual block whose Conv and Add share one. */
#include "engine/plan/habits.h"
#include "engine/rewrite/qdq.h"

/* One quantized activation while it is being rewritten. */
typedef struct {
    const cal_value *value;
    const cal_quantizer *quantizer;
    cal_qdq qdq; /* in the graph that defines it */
    const char *integers;
    bool fenced;
} activation;

static cal_scaling scaling_of(const cal_quantizer *quantizer)
{
    cal_shape shape = {quantizer->axis != 0, {(int64_t)quantizer->count}};
    return (cal_scaling){quantizer->request.grid.type, quantizer->params, shape, quantizer->axis,
                         0};
}

/* Frees an output's name for the node that will now produce it, and returns the new one. */
static const char *rename_source(cal_rewriter *self, const cal_value *value)
{
    const char *name = cal_model_fresh_name(self->model, "%s_float", value->name);
    cal_node *node = value->producer->node;
    for (size_t slot = 0; slot < node->n_output; slot++)
        if (cal_equal(node->output[slot], value->name))
            cal_node_set_output(self->model, node, slot, name);
    return name;
}

static void quantize(cal_rewriter *self, activation *it, bool at_source)
{
    const cal_recipe *recipe = &self->plan->recipe;
    const cal_value *value = it->value;
    cal_scaling scaling = scaling_of(it->quantizer);
    it->qdq = cal_qdq_open(self, value->graph, value->name, &scaling);

    bool outer = value->graph == self->model->proto->graph && !self->float_interface;
    bool takes_name = at_source && value->is_output && value->producer;
    bool integer_input = outer && value->is_input && !recipe->with_quantize && at_source;
    bool integer_output = outer && takes_name && !recipe->input_compatible;
    it->integers = integer_input || integer_output
                       ? value->name
                       : cal_model_fresh_name(self->model, "%s_quantized", value->name);
    if (integer_input || integer_output)
        cal_rewriter_retype(self, value->name, scaling.type->dtype);
    if (integer_input)
        return;

    const char *source = takes_name ? rename_source(self, value) : value->name;
    if ((it->fenced && value->producer) || cal_habit_fences_source(self->plan, value))
        source = cal_rewriter_fence(self, value->graph, source);
    cal_qdq_add(self, &it->qdq, "QuantizeLinear", source, it->integers);
    if (takes_name && !integer_output)
        cal_qdq_add(self, &it->qdq, "DequantizeLinear", it->integers, value->name);
}

static const char *dequantize_in(cal_rewriter *self, const activation *it, cal_graph *graph)
{
    cal_qdq qdq = it->qdq;
    qdq.graph = graph;
    const char *name = cal_model_fresh_name(self->model, "%s_dequantized", it->value->name);
    cal_qdq_add(self, &qdq, "DequantizeLinear", it->integers, name);
    return it->fenced ? cal_rewriter_fence(self, graph, name) : name;
}

static void rewrite_activation(cal_rewriter *self, const cal_value *value)
{
    const cal_plan *plan = self->plan;
    activation it = {.value = value, .quantizer = plan->scales->quantizers[value->id]};
    it.fenced = cal_habit_fences_quantizer(&plan->recipe, it.quantizer);
    quantize(self, &it, plan->placement->values[value->id].at_source);
    self->integers[value->id] = it.integers;
    CAL_EACH (use, value->uses, value->use_count)
        if (cal_placement_dequantizes(plan->placement, value, use))
            cal_node_set_input(self->model, use->op->node, use->slot,
                               dequantize_in(self, &it, use->op->graph));
}

void cal_rewrite_activations(cal_rewriter *self)
{
    CAL_EACH (value, self->index->values, self->index->value_count)
        if (self->plan->placement->values[value->id].quantized)
            rewrite_activation(self, value);
}
