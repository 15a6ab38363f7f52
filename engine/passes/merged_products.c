/* Integer products that read the same input become one product and a Split: attention's queries,
 * keys and values, and a gated block's gate and up. Each weight keeps its own levels and scales.
 * The input is then rounded and packed once, and threads meet once.
 *
 * That pays for one token at a time. For many rows the Split's copy costs more than it saves, so
 * encoders are left alone. */
#include "engine/passes/duplicates.h"

#include <string.h>

enum { MOST_PARTS = 8, MOST_DEPTH = 12 };

static const char product[] = "MatMul(x, weight) | com.microsoft.MatMulNBits(x, ...);"
                              "weight = DequantizeLinear{axis=1 block_size=0}(_, ...) |"
                              "         DequantizeLinear{axis=0}(_, ...)";

typedef struct {
    const cal_op *ops[MOST_PARTS];
    int64_t widths[MOST_PARTS];
    size_t count;
} siblings;

/* Whether it is made of constants alone. */
static bool is_fixed(const cal_value *value, int depth)
{
    if (!value || value->constant)
        return true;
    const cal_op *op = depth ? value->producer : NULL;
    bool fixed = op && op->node->n_input;
    for (size_t slot = 0; fixed && slot < op->node->n_input; slot++)
        fixed = is_fixed(op->inputs[slot], depth - 1);
    return fixed;
}

/* Whether the bytes of a constant may be moved into a larger one without growing the file. */
static bool is_movable(const cal_value *value)
{
    return value->constant && (value->use_count == 1 || value->constant->raw_data.len < 1 << 12);
}

static const char *join_constants(cal_editor *self, const cal_value *const *parts, size_t count,
                                  int axis)
{
    cal_tensor joined = cal_initializer_view(parts[0]->constant);
    axis += axis < 0 ? joined.shape.rank : 0;
    size_t rows = cal_shape_count(&(cal_shape){axis, {joined.shape.dims[0]}}), size_bytes = 0;
    joined.shape.dims[axis] = 0;
    CAL_EACH (part, parts, count) {
        joined.shape.dims[axis] += (*part)->shape.dims[axis];
        size_bytes += (*part)->constant->raw_data.len;
    }
    uint8_t *to = joined.data = cal_arena_alloc(self->model->arena, size_bytes, 1);
    for (size_t row = 0; row < rows; row++)
        CAL_EACH (part, parts, count) {
            const ProtobufCBinaryData *from = &(*part)->constant->raw_data;
            to = mempcpy(to, from->data + row * (from->len / rows), from->len / rows);
        }
    joined.name = cal_model_fresh_name(self->model, "%s_merged", joined.name);
    return cal_graph_add_initializer(self->model, self->graph, &joined)->name;
}

static const char *join(cal_editor *self, const cal_value *const *parts, size_t count, int axis);

/* A copy of the first operator, whose inputs from `first` on are those of all of them, joined. */
static cal_node *join_operators(cal_editor *self, const cal_op *const *ops, size_t count,
                                size_t first, int axis)
{
    cal_node *node = cal_edit_copy(self, ops[0]->node, ops[0]->node->input[0]);
    for (size_t slot = first; slot < node->n_input; slot++) {
        const cal_value *parts[MOST_PARTS] = {0};
        for (size_t i = 0; i < count; i++)
            parts[i] = ops[i]->inputs[slot];
        if (parts[0])
            cal_node_set_input(self->model, node, slot, join(self, parts, count, axis));
    }
    CAL_EACH (op, ops, count)
        cal_edit_record(self, (*op)->node, node);
    return node;
}

/* Of at most two axes, unless `axis` is 0. What cannot be joined here is joined as the model loads.
 */
static const char *join(cal_editor *self, const cal_value *const *parts, size_t count, int axis)
{
    const cal_op *makers[MOST_PARTS];
    const char *names[MOST_PARTS + 1] = {0};
    bool movable = true, dequantized = true;
    for (size_t i = 0; i < count; i++) {
        makers[i] = parts[i]->producer;
        names[i] = parts[i]->name;
        movable &= is_movable(parts[i]);
        dequantized &= cal_formula_gives("DequantizeLinear(_, ...)", parts[i], NULL);
    }
    if (movable)
        return join_constants(self, parts, count, axis);
    if (dequantized)
        return join_operators(self, makers, count, 0, axis)->output[0];
    cal_node *node = cal_edit_node(self, "Concat", names);
    cal_attr_set_int(self->model, node, "axis", axis);
    return node->output[0];
}

/* The output channels of a weight behind a DequantizeLinear, or 0 if it cannot be joined. */
static int64_t dequantized_width(cal_editor *self, const cal_op *op)
{
    int64_t width = cal_edit_fixed_length(self, op->inputs[1], -1);
    bool in_blocks = cal_attr_int(op->node, "block_size", 0);
    if (cal_edit_sizes(self, op->inputs[1])->shape.count != 1 + in_blocks ||
        (!in_blocks && cal_attr_int(op->node, "axis", 1) != 1))
        return 0;
    /* Concat takes no type under a byte, and blocks have such levels. */
    for (size_t slot = 0; in_blocks && slot < op->node->n_input; slot += 2)
        if (op->inputs[slot] && (!is_movable(op->inputs[slot]) || width % 2))
            return 0;
    return CAL_MAX(width, 0);
}

/* What products must share to be merged, or NULL if this operator is none. */
static const char *kind_of(cal_editor *self, const cal_op *op, int64_t *width)
{
    cal_match match;
    if (!cal_formula_match(product, op, &(cal_match_options){.kept = self->job->kept}, &match) ||
        !is_fixed(op->inputs[1], MOST_DEPTH))
        return NULL;
    const cal_op *weight = cal_match_op(&match, "weight"), *reader = weight ? weight : op;
    const cal_value *x = op->inputs[0], *levels = reader->inputs[!weight];
    *width = weight ? dequantized_width(self, weight) : cal_attr_int(op->node, "N", 0);
    bool rounded = cal_formula_gives("DequantizeLinear(_, ...)", x, NULL);
    if (!*width || (weight && !rounded && !cal_attr_int(weight->node, "block_size", 0)))
        return NULL;
    /* A level's type is that of its zero point, where the levels are computed. */
    const cal_value *zero_point = cal_op_input(reader, weight ? 2 : 3);
    return cal_arena_format(self->model->arena, "%p %s %d %d %d %d %zu %s", (void *)op->graph,
                            op->node->op_type, zero_point ? zero_point->dtype : levels->dtype,
                            zero_point != NULL, (int)cal_attr_int(reader->node, "bits", 0),
                            (int)cal_attr_int(reader->node, "block_size", 0), reader->node->n_input,
                            rounded ? cal_edit_node_key(self, x->producer) : x->name);
}

/* The operand of a step after a product that can come before the Split: a bias for each channel, or
 * a factor for each row. */
static const cal_value *step_operand(cal_editor *self, const cal_op *step, const cal_op *before,
                                     int64_t width, bool *by_channel)
{
    if (!step || step->graph != before->graph || step->node->n_input != 2 ||
        !cal_node_is_any(step->node, CAL_NAMES("Add", "Sum", "Mul")) ||
        !cal_edit_may_change(self, step))
        return NULL;
    const cal_value *operand = step->inputs[step->inputs[0] == before->outputs[0]];
    int64_t length = cal_edit_fixed_length(self, operand, -1);
    *by_channel = length == width && cal_edit_sizes(self, operand)->shape.count == 1 &&
                  is_fixed(operand, MOST_DEPTH) &&
                  !(operand->producer && cal_node_is(operand->producer->node, "DequantizeLinear") &&
                    cal_edit_fixed_length(self, operand->producer->inputs[1], 0) != width);
    return *by_channel || length == 1 ? operand : NULL;
}

/* If the same step follows each of the operators, moves on to those steps. With `merged`, also adds
 * one such step for all after that node, and replaces it. */
static bool take_step(cal_editor *self, siblings *at, cal_node **merged)
{
    const cal_op *steps[MOST_PARTS];
    const cal_value *operands[MOST_PARTS];
    bool by_channel[MOST_PARTS] = {0};
    for (size_t i = 0; i < at->count; i++) {
        steps[i] = cal_value_sole_reader(at->ops[i]->outputs[0]);
        operands[i] = step_operand(self, steps[i], at->ops[i], at->widths[i], &by_channel[i]);
        if (!operands[i] || !cal_equal(steps[i]->node->op_type, steps[0]->node->op_type) ||
            by_channel[i] != by_channel[0] || (!by_channel[i] && operands[i] != operands[0]))
            return false;
    }
    if (merged) {
        const char *operand =
            by_channel[0] ? join(self, operands, at->count, -1) : operands[0]->name;
        *merged =
            cal_edit_node(self, steps[0]->node->op_type, CAL_NAMES((*merged)->output[0], operand));
        CAL_EACH (step, steps, at->count)
            cal_edit_record(self, (*step)->node, *merged);
    }
    memcpy(at->ops, steps, at->count * sizeof(cal_op *));
    return true;
}

/* The runtime has a kernel for a product whose result is rounded at once, which a Split would undo.
 */
static bool is_rounded_after(cal_editor *self, siblings at)
{
    while (take_step(self, &at, NULL))
        ;
    CAL_EACH (op, at.ops, at.count)
        CAL_EACH (use, (*op)->outputs[0]->uses, (*op)->outputs[0]->use_count)
            if (cal_node_is_any(use->op->node, CAL_NAMES("QuantizeLinear", "Relu", "Clip")))
                return true;
    return false;
}

static void merge(cal_editor *self, siblings at)
{
    self->graph = at.ops[0]->graph;
    bool packed = !cal_node_is(at.ops[0]->node, "MatMul");
    cal_node *node = join_operators(self, at.ops, at.count, 1, packed ? 0 : -1);
    int64_t width = 0;
    CAL_EACH (own, at.widths, at.count)
        width += *own;
    if (packed)
        cal_attr_set_int(self->model, node, "N", width);
    while (take_step(self, &at, &node))
        ;
    cal_node *split = cal_edit_node(
        self, "Split", CAL_NAMES(node->output[0], cal_edit_ints(self, at.widths, at.count)));
    cal_attr_set_int(self->model, split, "axis", -1);
    for (size_t i = 0; i < at.count; i++)
        cal_edit_take_output(self, at.ops[i]->outputs[0], split, i);
    self->rewrites++;
}

static cal_status run(cal_editor *self, cal_error *err)
{
    (void)err;
    CAL_AUTO siblings **groups = NULL;
    size_t count = 0;
    CAL_EACH (op, self->index->ops, self->index->op_count) {
        int64_t width = 0;
        const char *kind = kind_of(self, op, &width);
        if (!kind)
            continue;
        siblings *group = cal_map_get(&self->made, kind);
        if (!group || group->count == MOST_PARTS) {
            group = cal_arena_alloc(self->model->arena, 1, sizeof *group);
            cal_map_put(&self->made, kind, group);
            CAL_PUSH(groups, count, group);
        }
        group->widths[group->count] = width;
        group->ops[group->count++] = op;
    }
    self->reason = "no two integer products with float results read the same input";
    CAL_EACH (group, groups, count)
        if ((*group)->count > 1 && !is_rounded_after(self, **group))
            merge(self, **group);
    return CAL_OK;
}

static const char *refusal(const cal_pass_job *job)
{
    return job->recipe->fold_quantize ? cal_unless_cpu_decoder(job) : "fold_quantize is off";
}

const cal_pass cal_pass_merged_products = {.refusal = refusal, .run = run};
