/* Gathers integer rows and their scales, and then turns just those into floats. The runtime fuses
 * no DequantizeLinear into a Gather, so behind one it would expand the whole table on every run. */
#include "engine/rewrite/forms/forms.h"
#include "engine/rewrite/operands.h"
#include "engine/rewrite/packed.h"
#include "engine/rewrite/rotation.h"

/* engine/rewrite/whole_graph.c writes the one kind of table that an NPU takes. */
static bool suits_npu(const cal_form_offer *offer)
{
    const cal_settings *it = offer->weights;
    return offer->recipe->elementwise == CAL_ELEMENTWISE_WHOLE_GRAPH && it->type->dtype == CAL_I8 &&
           !it->group_size && it->per_channel != CAL_NO && it->symmetric != CAL_NO &&
           it->reduce_range != CAL_YES;
}

static const char *refusal(const cal_form_offer *offer)
{
    const cal_qtype *type = offer->weights->type;
    if (offer->layer->kind != &cal_kind_table)
        return "it is no Gather of a constant's rows";
    if (offer->recipe->target->npu && !suits_npu(offer))
        return "an NPU takes a table only in int8 with a scale for each row, under elementwise "
               "whole_graph";
    return type->is_float || type->bits < 4 ? "Gather takes no such type" : NULL;
}

/* The runtime's own operator keeps four bits as they are in memory, and reads the same bytes as a
 * tied MatMulNBits. */
static cal_node *gather_packed(cal_rewriter *self, const cal_layer *layer, const cal_op *op)
{
    cal_grid_tensors grid = cal_weight_packed(self, layer);
    cal_node *node = op->node;
    cal_shape rows = {2, {(int64_t)layer->rows, -1}};
    cal_node_set_input(self->model, node, 0,
                       cal_rewriter_reshape(self, op->graph, grid.levels, &rows));
    cal_node_set_input(self->model, node, 2, grid.scales);
    if (grid.zero_points)
        cal_node_set_input(self->model, node, 3, grid.zero_points);
    cal_node_set_output(self->model, node, 0,
                        cal_model_fresh_name(self->model, "%s_rows", node->output[0]));
    node->n_attribute = 0;
    cal_rewrite_packed_reader(self, layer, "GatherBlockQuantized");
    return node;
}

static cal_node *gather_levels(cal_rewriter *self, const cal_layer *layer, const cal_op *op)
{
    const cal_weights *weights = self->plan->layers[layer->id].weights;
    const char *indices = op->node->input[1], *result = op->node->output[0];
    cal_grid_tensors rows = cal_weight_grid(self, layer, false);
    const cal_qtype *type = weights->spec.grid.type;
    if (type->bits < 8) /* Gather takes whole bytes; the runtime widens them as it loads */
        rows.levels =
            cal_rewriter_cast(self, op->graph, rows.levels, type->least ? CAL_I8 : CAL_U8);
    const char **parameters[] = {&rows.scales, &rows.zero_points};
    for (size_t i = 0; i < CAL_COUNT(parameters) && weights->row_params; i++)
        if (*parameters[i])
            *parameters[i] = cal_rewriter_apply(self, op->graph, "Gather", "rows",
                                                CAL_NAMES(*parameters[i], indices))
                                 ->output[0];
    cal_node_set_input(self->model, op->node, 0, rows.levels);
    rows.levels = cal_model_fresh_name(self->model, "%s_levels", result);
    cal_node_set_output(self->model, op->node, 0, rows.levels);
    return cal_weight_scale_levels(self, op->graph, layer, rows, -1);
}

/* WebGPU would leave a Gather of int8 to the CPU, so it gets a table that is expanded as it loads.
 */
static cal_node *gather_floats(cal_rewriter *self, const cal_layer *layer, const cal_op *op)
{
    cal_node_set_input(self->model, op->node, 0, cal_weight_as_floats(self, layer));
    cal_node_set_output(self->model, op->node, 0,
                        cal_model_fresh_name(self->model, "%s_rows", op->node->output[0]));
    return op->node;
}

static void emit(cal_rewriter *self, const cal_layer *layer)
{
    if (self->plan->placement->ops[layer->op->id].quantized)
        return;
    const cal_op *op = cal_rewriter_op(self, layer);
    const cal_weights *weights = self->plan->layers[layer->id].weights;
    const char *result = op->node->output[0];
    cal_node *last = (cal_weight_suits_packing(self, layer) ? gather_packed
                      : self->plan->recipe.target->provider ? gather_floats
                                                            : gather_levels)(self, layer, op);
    if (weights->rotation.side)
        last = cal_rewrite_rows_back(self, layer, last->output[0]);
    cal_node_set_output(self->model, last, 0, result);
}

static const cal_move moves[] = {{"int8", 0, false},
                                 {"int16", 0, false},
                                 {"int6", 0, false},
                                 {"int5", 0, false},
                                 {"int4", 32, false},
                                 {"int4", 128, false},
                                 {0}};

const cal_form_spec cal_form_table = {
    .reason = "its rows are stored in integers, and scaled once they are gathered",
    .refusal = refusal,
    .time_ns = cal_float_time_ns,
    .emit = emit,
    .moves = moves,
    .default_type = CAL_I8,
    .stand_in = CAL_FORM_STORED,
    .nodes = 3,
};
