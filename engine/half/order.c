#include "engine/half/order.h"

#include "engine/graph/edit.h"

#include <math.h>

/* The tensors that share their last axis, and the constants that have it too. */
typedef struct {
    const cal_half_choices *choices;
    size_t channels;
    struct member {
        const cal_value *value;
        size_t stride;
    } * members;
    size_t count;
} region;

static void region_clear(region *self)
{
    free(self->members);
}

static bool add(region *self, const cal_value *value, size_t stride)
{
    CAL_EACH (member, self->members, self->count)
        if (member->value == value)
            return member->stride == stride;
    CAL_PUSH(self->members, self->count, (struct member){value, stride});
    return !value->is_output && (!value->constant || value->use_count == 1);
}

/* Adds an operand of an elementwise operator, or a bias. */
static bool add_operand(region *self, const cal_value *value)
{
    if (!value || value->dtype != CAL_F32)
        return true;
    const cal_shape *shape = &self->choices->magnitudes[value->id].shape;
    if (value->constant && cal_shape_count(shape) == 1)
        return true;
    return shape->rank > 0 && (size_t)shape->dims[shape->rank - 1] == self->channels &&
           add(self, value, 1);
}

static bool is_dense(const cal_op *op)
{
    return cal_node_is_any(op->node, CAL_NAMES("Gemm", "MatMul")) && op->inputs[1]->constant &&
           op->inputs[1]->shape.rank == 2 && !cal_attr_int(op->node, "transA", 0);
}

/* The stride of a dense layer's input channels in its weight, or that of its output channels. */
static size_t weight_stride(const cal_op *op, bool of_inputs)
{
    bool first_axis = of_inputs != (cal_attr_int(op->node, "transB", 0) != 0);
    return first_axis ? (size_t)op->inputs[1]->shape.dims[1] : 1;
}

static bool add_elementwise(region *self, const cal_op *op)
{
    bool fits =
        self->choices->ops[op->id].row &&
        cal_is_one_of(op->node->op_type,
                      CAL_NAMES("Add", "BiasGelu", "Cast", "Div", "Erf", "FastGelu", "Gelu", "Mul",
                                "Pow", "QuickGelu", "Relu", "Reshape", "Sigmoid", "Sub", "Tanh"));
    CAL_EACH (input, op->inputs, op->node->n_input)
        fits = fits && add_operand(self, *input);
    return fits && add_operand(self, op->outputs[0]);
}

static bool follow(region *self, const cal_value *tensor)
{
    const cal_op *maker = tensor->producer;
    bool fits =
        maker && (is_dense(maker) ? add(self, maker->inputs[1], weight_stride(maker, false)) &&
                                        add_operand(self, cal_op_input(maker, 2))
                                  : add_elementwise(self, maker));
    CAL_EACH (use, tensor->uses, tensor->use_count) {
        const cal_op *reader = use->op;
        if (fits && !cal_node_is(reader->node, "Shape"))
            fits = is_dense(reader) && use->slot == 0
                       ? add(self, reader->inputs[1], weight_stride(reader, true))
                       : add_elementwise(self, reader);
    }
    return fits;
}

static int by_energy(const void *a, const void *b, void *energies)
{
    uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;
    double difference = ((double *)energies)[first] - ((double *)energies)[second];
    return difference != 0 ? (difference > 0 ? 1 : -1) : (first > second) - (first < second);
}

/* The channels of the layer's input, from the one that adds least to its sums. */
static const uint32_t *sort_channels(const cal_op *op, const cal_tensor_stats *stats,
                                     cal_arena *arena)
{
    cal_tensor_summary summary = cal_tensor_stats_summary(stats);
    cal_tensor weight = cal_initializer_view(op->inputs[1]->constant);
    size_t count = summary.channels, stride = weight_stride(op, true);
    CAL_AUTO double *energies = cal_alloc(count, sizeof *energies);
    const float *values = weight.data;
    for (size_t i = 0, size = cal_shape_count(&weight.shape); i < size; i++)
        energies[i / stride % count] += (double)values[i] * values[i];
    uint32_t *channels = cal_arena_alloc(arena, count, sizeof *channels);
    for (uint32_t i = 0; i < count; i++) {
        /* Statistics have each channel's mean and extremes, which span about eight deviations. */
        double size = hypot(cal_tensor_stats_channel_mean(stats, i),
                            (summary.channel_max[i] - summary.channel_min[i]) / 8);
        energies[i] *= isfinite(size) ? size * size : 0;
        channels[i] = i;
    }
    qsort_r(channels, count, sizeof *channels, by_energy, energies);
    return channels;
}

static void reorder_input(const cal_half_choices *choices, const cal_op *op, cal_order *orders,
                          cal_arena *arena)
{
    const cal_stats_lookup stored = {.stored = choices->plan->lookup->stored,
                                     .plain = &(cal_stats_list){0}};
    const cal_tensor_stats *stats = cal_stats_lookup_find(&stored, op->inputs[0], -1);
    if (!stats)
        return;
    CAL_SCOPED(region) self = {choices, cal_tensor_stats_summary(stats).channels, .count = 0};
    bool fits = self.channels > 1 && add_operand(&self, op->inputs[0]);
    for (size_t i = 0; fits && i < self.count; i++)
        fits = self.members[i].value->constant || follow(&self, self.members[i].value);
    const uint32_t *channels = fits ? sort_channels(op, stats, arena) : NULL;
    CAL_EACH (member, self.members, fits ? self.count : 0)
        orders[member->value->id].axes[member->stride > 1] =
            (struct cal_axis_order){channels, self.channels, member->stride};
}

const cal_order *cal_orders_choose(const cal_half_choices *choices, cal_arena *arena)
{
    const cal_index *index = choices->index;
    cal_order *orders = cal_arena_alloc(arena, index->value_count + 1, sizeof *orders);
    CAL_EACH (op, index->ops, index->op_count)
        if (choices->ops[op->id].width == CAL_WIDTH_16 && is_dense(op) &&
            !cal_order_moves(&orders[op->inputs[0]->id]))
            reorder_input(choices, op, orders, arena);
    return orders;
}
