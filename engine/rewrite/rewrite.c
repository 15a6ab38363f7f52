#include "engine/rewrite/rewrite.h"

#include "engine/graph/dimensions.h"
#include "engine/graph/opset.h"
#include "engine/rewrite/forms/forms.h"
#include "engine/rewrite/rotation.h"
#include "engine/rewrite/trained.h"

#include <inttypes.h>

static void rename_everywhere(cal_model *model, const char *from, const char *to)
{
    CAL_OWNED(cal_index) index = cal_index_create(model);
    const cal_value *value = cal_index_find(index, from);
    CAL_EACH (use, value->uses, value->use_count)
        cal_node_set_input(model, use->op->node, use->slot, to);
    cal_node *node = value->producer->node;
    for (size_t slot = 0; slot < node->n_output; slot++)
        if (cal_equal(node->output[slot], from))
            cal_node_set_output(model, node, slot, to);
}

/* Outputs in 0..1 come out as uint8 0..255. */
static cal_status rewrite_pixel_output(cal_rewriter *self, json_int_t position, cal_error *err)
{
    cal_graph *graph = self->model->proto->graph;
    if ((size_t)position >= graph->n_output)
        return cal_fail(err, CAL_INVALID, "invalid_field",
                        "normalized_pixel_outputs has the index %" PRId64 ", but the model's "
                        "outputs are numbered 0 to %zu",
                        (int64_t)position, graph->n_output - 1);
    cal_port port = cal_port_of(graph->output[position]);
    const cal_value *value = cal_index_find(self->index, port.name);
    if (port.dtype != CAL_F32 || !value || !value->producer)
        return cal_fail(err, CAL_INVALID, "invalid_field",
                        "normalized_pixel_outputs lists the output '%s', which is %s; it must be "
                        "computed in float32, and listed once",
                        port.name, cal_dtype_name(port.dtype));
    if (self->float_interface)
        return CAL_OK;
    const char *unit = cal_model_fresh_name(self->model, "%s_unit", port.name);
    rename_everywhere(self->model, port.name, unit);
    cal_scaling scaling = {.type = cal_qtype_of(CAL_U8), .params = &(cal_qparams){1.0F / 255, 0}};
    cal_qdq qdq = cal_qdq_open(self, graph, unit, &scaling);
    cal_qdq_add(self, &qdq, "QuantizeLinear", unit, port.name);
    cal_rewriter_retype(self, port.name, CAL_U8);
    return CAL_OK;
}

static void cal_rewriter_clear(cal_rewriter *self)
{
    cal_map_clear(&self->dynamic_inputs);
    cal_map_clear(&self->repeats);
    cal_map_clear(&self->shared);
}

cal_status cal_rewrite(const cal_plan *plan, bool float_interface, cal_model **out,
                       const char ***witnesses, cal_error *err)
{
    CAL_OWNED(cal_model) model = cal_model_clone(plan->network->model);
    CAL_OWNED(cal_index) index = cal_index_create(model);
    size_t layers = plan->network->layer_count;
    CAL_SCOPED(cal_rewriter)
    self = {plan,
            model,
            index,
            cal_model_opset(model),
            float_interface,
            .integers = cal_arena_alloc(model->arena, index->value_count, sizeof(char *)),
            .stored = cal_arena_alloc(model->arena, layers, sizeof(cal_stored_weight)),
            .witnesses = cal_arena_alloc(model->arena, layers, sizeof(char *))};
    cal_rewrite_trained(&self);
    cal_rewrite_activations(&self);
    bool whole_graph = plan->recipe.elementwise == CAL_ELEMENTWISE_WHOLE_GRAPH;
    if (!whole_graph)
        cal_rewrite_elementwise(&self);
    CAL_EACH (layer, plan->network->layers, layers)
        cal_rewrite_rotated_input(&self, layer);
    CAL_EACH (layer, plan->network->layers, layers)
        if (!layer->obstacle)
            cal_form_spec_of(cal_plan_choice(plan, layer)->form)->emit(&self, layer);
    if (whole_graph)
        CAL_TRY(cal_rewrite_whole_graph(&self, err));
    if (plan->recipe.target->npu)
        CAL_TRY(cal_rewrite_npu_weights(&self, err));
    if (!float_interface)
        CAL_TRY(cal_model_fix_dimensions(model, plan->recipe.input_shapes, err));
    const json_t *pixel_outputs = plan->recipe.pixel_outputs;
    for (size_t i = 0; i < json_array_size(pixel_outputs); i++)
        CAL_TRY(
            rewrite_pixel_output(&self, json_integer_value(json_array_get(pixel_outputs, i)), err));
    cal_model_tidy(model);
    CAL_TRY(cal_opset_raise(model, self.opset, err));
    if (witnesses)
        *witnesses = self.witnesses;
    *out = CAL_TAKE(model);
    return CAL_OK;
}
