/* A size that cannot be worked out gets a symbol named after how it is made, so the same arithmetic
 * on the same sizes gives the same symbol anywhere in the model. */
#include "engine/graph/sizes.h"

#include "engine/graph/edit.h"

#include <inttypes.h>
#include <string.h>

static const cal_sizes unknown = {.count = -1};

typedef struct {
    cal_size_facts *facts;
    cal_map symbols; /* by how they are made */
    size_t symbol_count;
    cal_arena *arena;
    const cal_op *op;
} solver;

static cal_size number(int64_t value)
{
    return (cal_size){value, 0};
}

static bool same(cal_size a, cal_size b)
{
    return a.factor == b.factor && a.symbol == b.symbol;
}

static cal_size fresh(solver *self)
{
    return (cal_size){1, ++self->symbol_count};
}

static cal_size named(solver *self, const char *name)
{
    cal_size *size = cal_map_get(&self->symbols, name);
    if (!size) {
        size = cal_arena_alloc(self->arena, 1, sizeof *size);
        *size = fresh(self);
        cal_map_put(&self->symbols, name, size);
    }
    return *size;
}

static cal_size made(solver *self, const char *how, cal_size a, cal_size b)
{
    return named(self, cal_arena_format(self->arena, "%s %" PRId64 " %zu %" PRId64 " %zu", how,
                                        a.factor, a.symbol, b.factor, b.symbol));
}

static const cal_size_facts *input(const solver *self, size_t slot)
{
    static const cal_size_facts absent = {{.count = -1}, {.count = -1}};
    const cal_value *value = cal_op_input(self->op, slot);
    return value ? &self->facts[value->id] : &absent;
}

static bool is_numbers(const cal_sizes *sizes)
{
    for (int i = 0; i < sizes->count; i++)
        if (sizes->items[i].symbol)
            return false;
    return sizes->count >= 0;
}

/* Counted from the start, or -1 when it is out of range. */
static int place(int64_t axis, int count)
{
    return axis < -count || axis >= count ? -1 : (int)(axis < 0 ? axis + count : axis);
}

static int64_t within(int64_t index, int64_t length)
{
    return index < 0 ? CAL_MAX(index + length, 0) : CAL_MIN(index, length);
}

/* As bits, from the attribute or else the second input. 0 when they are not known. */
static unsigned axes_of(const solver *self, int rank)
{
    const Onnx__AttributeProto *attribute = cal_attr(self->op->node, "axes");
    const cal_sizes *given = &input(self, 1)->values;
    size_t count = attribute ? attribute->n_ints : is_numbers(given) ? (size_t)given->count : 0;
    unsigned bits = 0;
    for (size_t i = 0; i < count; i++) {
        int axis = place(attribute ? attribute->ints[i] : given->items[i].factor, rank);
        if (axis < 0)
            return 0;
        bits |= 1U << axis;
    }
    return bits;
}

/* A length that the value's declaration has as a number stays one. */
static void settle(solver *self, const cal_value *value, cal_size_facts found)
{
    if (!value || found.shape.count < 0)
        return;
    const cal_sizes *declared = &self->facts[value->id].shape;
    for (int i = 0; declared->count == found.shape.count && i < declared->count; i++)
        if (found.shape.items[i].symbol && !declared->items[i].symbol)
            found.shape.items[i] = declared->items[i];
    if (found.shape.count > 1)
        found.values = unknown;
    self->facts[value->id] = found;
}

static cal_sizes broadcast(solver *self, cal_sizes a, cal_sizes b)
{
    if (a.count < b.count)
        return broadcast(self, b, a);
    for (int i = 0; i < b.count; i++) {
        cal_size *own = &a.items[a.count - b.count + i], other = b.items[i];
        if (same(*own, other) || same(other, number(1)))
            continue;
        if (same(*own, number(1)) || !other.symbol)
            *own = other;
        else if (own->symbol)
            *own = made(self, "broadcast", *own, other);
    }
    return b.count < 0 ? unknown : a;
}

/* False when the result might be negative, or overflows. */
static bool compute(solver *self, const char *type, cal_size a, cal_size b, cal_size *out)
{
    bool numbers = !a.symbol && !b.symbol, positive = a.factor > 0 && b.factor > 0;
    *out = number(0);
    if (cal_equal(type, "Equal")) {
        *out = number(same(a, b));
        return numbers || same(a, b) || a.factor < 0 || b.factor < 0;
    }
    if (cal_equal(type, "Mul") && (numbers || (positive && !(a.symbol && b.symbol)))) {
        out->symbol = a.symbol + b.symbol;
        return !__builtin_mul_overflow(a.factor, b.factor, &out->factor);
    }
    if (cal_equal(type, "Add") && numbers)
        return !__builtin_add_overflow(a.factor, b.factor, &out->factor);
    if (!positive || !cal_is_one_of(type, CAL_NAMES("Add", "Mul", "Div")))
        return false;
    bool swaps = !cal_equal(type, "Div") && a.symbol > b.symbol;
    *out = numbers ? number(a.factor / b.factor) : made(self, type, swaps ? b : a, swaps ? a : b);
    return true;
}

static void infer_elementwise(solver *self, cal_size_facts *out)
{
    const cal_node *node = self->op->node;
    out->shape = input(self, 0)->shape;
    for (size_t slot = 1; slot < node->n_input; slot++)
        out->shape = broadcast(self, out->shape, input(self, slot)->shape);
    int count = CAL_MAX(input(self, 0)->values.count, input(self, 1)->values.count);
    cal_sizes result = {.count = count};
    for (int i = 0; i < count; i++) {
        cal_size operands[3] = {{0}};
        for (size_t slot = 0; slot < CAL_MIN(node->n_input, CAL_COUNT(operands)); slot++) {
            const cal_sizes *values = &input(self, slot)->values;
            if (values->count != count && values->count != 1)
                return;
            operands[slot] = values->items[i % values->count];
        }
        if (cal_node_is(node, "Where"))
            result.items[i] = operands[operands[0].factor ? 1 : 2];
        else if (!compute(self, node->op_type, operands[0], operands[1], &result.items[i]))
            return;
    }
    out->values = result;
}

static void infer_same_shape(solver *self, cal_size_facts *out)
{
    out->shape = input(self, 0)->shape;
    if (cal_node_is(self->op->node, "Cast") && cal_attr_int(self->op->node, "to", 0) == CAL_I64)
        out->values = input(self, 0)->values;
}

static void infer_shape(solver *self, cal_size_facts *out)
{
    const cal_sizes *shape = &input(self, 0)->shape;
    if (shape->count < 0)
        return;
    int64_t end = within(cal_attr_int(self->op->node, "end", shape->count), shape->count);
    out->values.count = 0;
    for (int64_t i = within(cal_attr_int(self->op->node, "start", 0), shape->count); i < end; i++)
        out->values.items[out->values.count++] = shape->items[i];
    out->shape = (cal_sizes){1, {number(out->values.count)}};
}

static void infer_gather(solver *self, cal_size_facts *out)
{
    const cal_size_facts *data = input(self, 0), *indices = input(self, 1);
    int axis = place(cal_attr_int(self->op->node, "axis", 0), data->shape.count);
    int added = indices->shape.count, rank = data->shape.count - 1 + added;
    if (axis < 0 || added < 0 || rank > CAL_MAX_RANK)
        return;
    out->shape.count = rank;
    for (int i = 0; i < rank; i++)
        out->shape.items[i] = i < axis           ? data->shape.items[i]
                              : i < axis + added ? indices->shape.items[i - axis]
                                                 : data->shape.items[i - added + 1];
    cal_sizes picked = indices->values;
    for (int i = 0; i < picked.count; i++) {
        int at = place(picked.items[i].factor, data->values.count);
        if (at < 0 || picked.items[i].symbol)
            return;
        picked.items[i] = data->values.items[at];
    }
    out->values = data->shape.count == 1 ? picked : unknown;
}

static void infer_unsqueeze(solver *self, cal_size_facts *out)
{
    const cal_size_facts *data = input(self, 0);
    int rank = data->shape.count + input(self, 1)->values.count;
    unsigned axes = data->shape.count >= 0 && rank <= CAL_MAX_RANK ? axes_of(self, rank) : 0;
    if (!axes)
        return;
    out->shape.count = rank;
    for (int i = 0, from = 0; i < rank; i++)
        out->shape.items[i] = axes >> i & 1 ? number(1) : data->shape.items[from++];
    out->values = rank == 1 ? data->values : unknown;
}

static void infer_squeeze(solver *self, cal_size_facts *out)
{
    const cal_size_facts *data = input(self, 0);
    unsigned axes = axes_of(self, data->shape.count);
    if (!axes && data->values.count != 1)
        return;
    out->shape.count = 0;
    for (int i = 0; axes && i < data->shape.count; i++)
        if (!(axes >> i & 1))
            out->shape.items[out->shape.count++] = data->shape.items[i];
    out->values = data->values;
}

/* The length of each part is left to its declaration, unless the sizes are given. */
static void infer_split(solver *self, cal_size_facts *out)
{
    const cal_op *op = self->op;
    const cal_sizes *lengths = &input(self, 1)->values;
    cal_sizes shape = input(self, 0)->shape;
    int axis = place(cal_attr_int(op->node, "axis", 0), shape.count);
    for (size_t slot = op->node->n_output; axis >= 0 && slot-- > 0;) {
        shape.items[axis] = (int)slot < lengths->count ? lengths->items[slot] : fresh(self);
        out->shape = shape;
        if (slot)
            settle(self, op->outputs[slot], *out);
    }
}

static void infer_concat(solver *self, cal_size_facts *out)
{
    cal_size_facts all = *input(self, 0);
    int axis = place(cal_attr_int(self->op->node, "axis", 0), all.shape.count);
    for (size_t slot = 1; axis >= 0 && slot < self->op->node->n_input; slot++) {
        const cal_size_facts *next = input(self, slot);
        cal_size *length = &all.shape.items[axis];
        if (next->shape.count != all.shape.count ||
            !compute(self, "Add", *length, next->shape.items[axis], length))
            *length = fresh(self);
        if (next->values.count < 0 || all.values.count + next->values.count > CAL_MAX_RANK)
            all.values = unknown;
        for (int i = 0; all.values.count >= 0 && i < next->values.count; i++)
            all.values.items[all.values.count++] = next->values.items[i];
    }
    if (axis >= 0)
        *out = all;
}

/* What -1 stands for: the product of `whole` over that of the other sizes of `part`. */
static cal_size quotient(solver *self, cal_sizes whole, const cal_sizes *part, int open)
{
    int64_t over = 1, under = 1;
    for (int i = 0; i < part->count; i++) {
        int at = 0;
        while (at < whole.count && whole.items[at].symbol != part->items[i].symbol)
            at++;
        if (i != open && ((part->items[i].symbol && at >= whole.count) ||
                          __builtin_mul_overflow(under, part->items[i].factor, &under)))
            return fresh(self);
        if (i != open && at < whole.count)
            whole.items[at].symbol = 0;
    }
    cal_size rest = number(1);
    for (int i = 0; i < whole.count; i++)
        if (__builtin_mul_overflow(over, whole.items[i].factor, &over) ||
            !compute(self, "Mul", rest, (cal_size){1, whole.items[i].symbol}, &rest))
            return fresh(self);
    bool divides = whole.count >= 0 && over > 0 && under > 0 && over % under == 0;
    return divides ? (cal_size){over / under, rest.symbol} : fresh(self);
}

static void infer_reshape(solver *self, cal_size_facts *out)
{
    const cal_size_facts *data = input(self, 0);
    cal_sizes shape = input(self, 1)->values;
    bool copies = !cal_attr_int(self->op->node, "allowzero", 0);
    for (int i = 0; i < shape.count; i++)
        if (copies && same(shape.items[i], number(0)))
            shape.items[i] = i < data->shape.count ? data->shape.items[i] : fresh(self);
    for (int i = 0; i < shape.count; i++)
        if (shape.items[i].factor < 0)
            shape.items[i] = quotient(self, data->shape, &shape, i);
    out->shape = shape;
    out->values = shape.count == 0 || shape.count == 1 ? data->values : unknown;
}

static void infer_expand(solver *self, cal_size_facts *out)
{
    out->shape = broadcast(self, input(self, 0)->shape, input(self, 1)->values);
}

static void infer_filled(solver *self, cal_size_facts *out)
{
    const Onnx__AttributeProto *attribute = cal_attr(self->op->node, "value");
    out->shape = input(self, 0)->values;
    int64_t count = out->shape.items[0].factor, value = 0;
    if (!attribute || !attribute->t || attribute->t->data_type != CAL_I64 ||
        attribute->t->raw_data.len != sizeof value || out->shape.count != 1 ||
        !is_numbers(&out->shape) || count < 0 || count > CAL_MAX_RANK)
        return;
    memcpy(&value, attribute->t->raw_data.data, sizeof value);
    for (out->values.count = 0; out->values.count < count; out->values.count++)
        out->values.items[out->values.count] = number(value);
}

static void infer_transpose(solver *self, cal_size_facts *out)
{
    const Onnx__AttributeProto *order = cal_attr(self->op->node, "perm");
    const cal_sizes *shape = &input(self, 0)->shape;
    if (order && (int)order->n_ints != shape->count)
        return;
    out->shape.count = shape->count;
    for (int i = 0; i < shape->count; i++) {
        int from = order ? place(order->ints[i], shape->count) : shape->count - 1 - i;
        out->shape.items[i] = from < 0 ? fresh(self) : shape->items[from];
    }
}

static void infer_matmul(solver *self, cal_size_facts *out)
{
    cal_sizes left = input(self, 0)->shape, right = input(self, 1)->shape;
    if (left.count < 2 || right.count < 2)
        return;
    left.items[left.count - 1] = right.items[right.count - 2] = number(1);
    out->shape = broadcast(self, left, right);
}

static void infer_gemm(solver *self, cal_size_facts *out)
{
    const cal_sizes *left = &input(self, 0)->shape, *right = &input(self, 1)->shape;
    if (left->count == 2 && right->count == 2)
        out->shape = (cal_sizes){2,
                                 {left->items[cal_attr_int(self->op->node, "transA", 0) != 0],
                                  right->items[cal_attr_int(self->op->node, "transB", 0) == 0]}};
}

static void infer_packed_product(solver *self, cal_size_facts *out)
{
    out->shape = input(self, 0)->shape;
    if (out->shape.count > 0)
        out->shape.items[out->shape.count - 1] = number(cal_attr_int(self->op->node, "N", 0));
}

/* As calibd writes it: whole rows of a table, each in whole blocks. */
static void infer_packed_rows(solver *self, cal_size_facts *out)
{
    const cal_sizes *scales = &input(self, 2)->shape, *indices = &input(self, 1)->shape;
    cal_size block = number(cal_attr_int(self->op->node, "block_size", 0));
    cal_sizes shape = *indices;
    if (scales->count == 2 && shape.count >= 0 && shape.count < CAL_MAX_RANK &&
        compute(self, "Mul", scales->items[1], block, &shape.items[shape.count++]))
        out->shape = shape;
}

static void infer_reduce(solver *self, cal_size_facts *out)
{
    unsigned axes = axes_of(self, input(self, 0)->shape.count);
    if (!axes || !cal_attr_int(self->op->node, "keepdims", 1))
        return;
    out->shape = input(self, 0)->shape;
    for (int i = 0; i < out->shape.count; i++)
        if (axes >> i & 1)
            out->shape.items[i] = number(1);
}

/* Of one axis, in steps of one. */
static void infer_slice(solver *self, cal_size_facts *out)
{
    const cal_size_facts *data = input(self, 0);
    const cal_sizes *starts = &input(self, 1)->values, *ends = &input(self, 2)->values;
    const cal_sizes *axes = &input(self, 3)->values, *steps = &input(self, 4)->values;
    int axis = cal_op_input(self->op, 3) ? -1 : place(0, data->shape.count);
    if (axes->count == 1 && is_numbers(axes))
        axis = place(axes->items[0].factor, data->shape.count);
    if (axis < 0 || starts->count != 1 || ends->count != 1 ||
        (cal_op_input(self->op, 4) && !(steps->count == 1 && same(steps->items[0], number(1)))))
        return;
    out->shape = data->shape;
    cal_size *length = &out->shape.items[axis], start = starts->items[0], end = ends->items[0];
    if (length->symbol || start.symbol || end.symbol) {
        *length = made(self, "from", made(self, "until", *length, end), start);
        return;
    }
    int64_t first = within(start.factor, length->factor);
    *length = number(CAL_MAX(within(end.factor, length->factor) - first, 0));
    if (first + length->factor > data->values.count)
        return;
    out->values.count = (int)length->factor;
    memcpy(out->values.items, data->values.items + first,
           (size_t)length->factor * sizeof(cal_size));
}

static const struct {
    const char *const *types;
    void (*infer)(solver *self, cal_size_facts *out);
} rules[] = {
    {CAL_NAMES("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Equal", "Where", "And", "Or",
               "Sum", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"),
     infer_elementwise},
    {CAL_NAMES("Cast", "Identity", "Abs", "Clip", "Exp", "Log", "Softplus", "HardSigmoid", "Neg",
               "Not", "Sqrt", "Reciprocal", "Erf", "Tanh", "Sigmoid", "Relu", "Gelu", "Sin", "Cos",
               "IsNaN", "Softmax", "LayerNormalization", "RMSNormalization", "RotaryEmbedding",
               "QuantizeLinear", "DynamicQuantizeLinear", "DequantizeLinear"),
     infer_same_shape},
    {CAL_NAMES("Shape"), infer_shape},
    {CAL_NAMES("Gather"), infer_gather},
    {CAL_NAMES("Unsqueeze"), infer_unsqueeze},
    {CAL_NAMES("Squeeze"), infer_squeeze},
    {CAL_NAMES("Split"), infer_split},
    {CAL_NAMES("Gemm"), infer_gemm},
    {CAL_NAMES("Concat"), infer_concat},
    {CAL_NAMES("Reshape"), infer_reshape},
    {CAL_NAMES("Expand"), infer_expand},
    {CAL_NAMES("ConstantOfShape"), infer_filled},
    {CAL_NAMES("Transpose"), infer_transpose},
    {CAL_NAMES("MatMul"), infer_matmul},
    {CAL_NAMES("ReduceMean", "ReduceSum", "ReduceMax", "ReduceL2"), infer_reduce},
    {CAL_NAMES("Slice"), infer_slice},
};

/* What the model declares: a constant's values, and a symbol of its own for each free size. */
static cal_size_facts declared(solver *self, const cal_value *value)
{
    bool trusted = !value->is_output && (value->producer || value->constant);
    cal_size_facts facts = {{.count = trusted ? value->shape.rank : -1}, unknown};
    for (int i = 0; i < facts.shape.count; i++)
        facts.shape.items[i] =
            value->shape.dims[i] < 0 ? fresh(self) : number(value->shape.dims[i]);
    if (!value->constant || value->dtype != CAL_I64 || value->shape.rank > 1 ||
        cal_shape_count(&value->shape) > CAL_MAX_RANK)
        return facts;
    const int64_t *numbers = cal_initializer_view(value->constant).data;
    facts.values.count = (int)cal_shape_count(&value->shape);
    for (int i = 0; i < facts.values.count; i++)
        facts.values.items[i] = number(numbers[i]);
    return facts;
}

static cal_sizes input_shape(solver *self, const Onnx__ValueInfoProto *info)
{
    cal_shape shape = cal_port_of(info).shape;
    const char *key = "input";
    for (int i = 0; i < shape.rank; i++) {
        const Onnx__TensorShapeProto__Dimension *size = info->type->tensor_type->shape->dim[i];
        bool has_name = shape.rank > 2 &&
                        size->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM &&
                        strlen(size->dim_param) > strspn(size->dim_param, "?");
        key = cal_arena_format(self->arena, "%s, %" PRId64 " %s", key, shape.dims[i],
                               has_name            ? size->dim_param
                               : shape.dims[i] < 0 ? info->name
                                                   : "");
    }
    cal_sizes sizes = {.count = shape.rank};
    for (int i = 0; i < shape.rank; i++)
        sizes.items[i] =
            shape.dims[i] < 0 ? made(self, key, number(i), number(0)) : number(shape.dims[i]);
    return sizes;
}

cal_size_facts *cal_sizes_infer(const cal_model *model, const cal_index *index)
{
    CAL_OWNED(cal_arena) arena = cal_arena_create();
    solver self = {.facts = cal_alloc(index->value_count, sizeof *self.facts), .arena = arena};
    CAL_EACH (value, index->values, index->value_count)
        self.facts[value->id] = declared(&self, value);
    CAL_EACH (info, model->proto->graph->input, model->proto->graph->n_input)
        self.facts[cal_index_find(index, (*info)->name)->id].shape = input_shape(&self, *info);
    CAL_EACH (op, index->ops, index->op_count) {
        cal_size_facts found = {unknown, unknown};
        self.op = op;
        CAL_EACH (rule, rules, CAL_COUNT(rules))
            if (cal_node_is_any(op->node, rule->types))
                rule->infer(&self, &found);
        if (cal_equal(op->node->op_type, "MatMulNBits"))
            infer_packed_product(&self, &found);
        if (cal_equal(op->node->op_type, "GatherBlockQuantized"))
            infer_packed_rows(&self, &found);
        settle(&self, op->outputs[0], found);
    }
    cal_map_clear(&self.symbols);
    return self.facts;
}
