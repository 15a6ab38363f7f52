/* Weights in groups, for the runtime's MatMulNBits, which rounds the input to eight bits block by
 * block. The runtime makes that of a MatMul with a four-bit DequantizeLinear, though not of a Gemm.
 * Eight bits reach it only if it is written out. */
#include "engine/rewrite/forms/forms.h"
#include "engine/rewrite/operands.h"
#include "engine/rewrite/packed.h"

static const char *refusal(const cal_form_offer *offer)
{
    const cal_layer *layer = offer->layer;
    const cal_settings *weights = offer->weights;
    int64_t size = weights->group_size;
    if (layer->kind != &cal_kind_dense || !layer->plain || !layer->takes_bias)
        return "it is no plain product of an activation and a matrix";
    if (weights->type->is_float || !(weights->type->bits == 4 || weights->type->bits == 8))
        return "blocks hold integers of four or eight bits";
    if (weights->type->bits == 8 &&
        !(size && offer->recipe->operators == CAL_OPERATORS_ONNXRUNTIME))
        return "eight-bit blocks need a group_size, and operators to be onnxruntime";
    if (size ? !cal_is_block_size((size_t)size) : weights->per_channel == CAL_NO)
        return "a block's size must be a power of two from 16 to 256";
    return NULL;
}

static double time_ns(const cal_form_offer *offer, const cal_workload *workload)
{
    cal_work work = cal_dense_work(offer->layer, workload, true);
    work.kernel = offer->weights->type->bits == 4 ? CAL_KERNEL_DENSE_4_BIT_BLOCKS
                                                  : CAL_KERNEL_DENSE_8_BIT_BLOCKS;
    return cal_price_ns(offer->recipe->target->prices, work);
}

static bool promises_kernel(const cal_plan *plan, const cal_layer *layer)
{
    (void)layer;
    return !plan->recipe.target->provider; /* a device multiplies them as floats */
}

static void write_out(cal_rewriter *self, const cal_layer *layer, const cal_op *op)
{
    cal_grid_tensors grid = cal_weight_packed(self, layer);
    cal_node_set_input(self->model, op->node, 1, grid.levels);
    cal_node_set_input(self->model, op->node, 2, grid.scales);
    if (grid.zero_points)
        cal_node_set_input(self->model, op->node, 3, grid.zero_points);
    cal_attr_set_int(self->model, op->node, "K", (int64_t)layer->columns);
    cal_attr_set_int(self->model, op->node, "N", (int64_t)layer->rows);
    cal_rewrite_packed_reader(self, layer, "MatMulNBits");
    if (self->plan->recipe.target->onnxruntime_cpu)
        cal_attr_set_int(self->model, op->node, "accuracy_level", 4);
}

/* A Transpose that moves nothing, which folds on loading. An Identity would only be removed. */
static const char *copy_into(cal_rewriter *self, cal_graph *graph, const char *name)
{
    cal_node *node = cal_rewriter_apply(self, graph, "Transpose", "copy", CAL_NAMES(name));
    cal_attr_set_ints(self->model, node, "perm", (int64_t[]){0, 1}, 2);
    return node->output[0];
}

static void write_dequantized(cal_rewriter *self, const cal_layer *layer, const cal_op *op)
{
    size_t size = cal_weight_block_size(self, layer);
    cal_grid_tensors grid = cal_weight_blocks(self, layer, layer->row_axis == 0, size);
    /* The runtime fails to load a branch whose kernel would take a constant from outside it. */
    const char **operands[] = {&grid.levels, &grid.scales, &grid.zero_points};
    bool outside = layer->first_tied && op->graph != self->model->proto->graph;
    CAL_EACH (name, operands, outside ? CAL_COUNT(operands) : 0)
        if (**name)
            **name = copy_into(self, op->graph, **name);
    cal_node *node = cal_rewriter_apply(self, op->graph, "DequantizeLinear", "dequantized",
                                        CAL_NAMES(grid.levels, grid.scales, grid.zero_points));
    cal_attr_set_int(self->model, node, "axis", 0);
    cal_attr_set_int(self->model, node, "block_size", (int64_t)size);
    cal_node_set_input(self->model, op->node, 1, node->output[0]);
    self->witnesses[layer->id] = node->name;
}

static void emit(cal_rewriter *self, const cal_layer *layer)
{
    const cal_op *op = cal_rewriter_op(self, layer);
    op->node->op_type = "MatMul";
    op->node->n_attribute = 0;
    cal_rewrite_bias(self, layer, CAL_PLACE_APART);
    op->node->n_input = 2;
    bool has_bytes = self->plan->layers[layer->id].weights->spec.grid.type->bits == 8;
    (has_bytes || cal_weight_suits_packing(self, layer) ? write_out : write_dequantized)(self,
                                                                                         layer, op);
    cal_rewrite_fence_input(self, layer, false);
    if (self->witnesses[layer->id])
        cal_rewrite_fence_output(self, layer);
}

static const cal_move moves[] = {
    {"int4", 32, false}, {"int4", 128, false}, {"int8", 128, false}, {0}};

const cal_form_spec cal_form_blocked = {
    .reason = "its weight is stored in blocks, which the runtime multiplies in integers",
    .refusal = refusal,
    .time_ns = time_ns,
    .promises_kernel = promises_kernel,
    .emit = emit,
    .moves = moves,
    .default_type = CAL_I4,
    .needs_groups = true,
    .leads_ties = true,
    .input_rounding = CAL_INPUT_BLOCKS,
    .stand_in = CAL_FORM_TABLE,
    .nodes = 3,
};
