#include "engine/half/choose.h"

#include "engine/base/cut.h"
#include "engine/graph/edit.h"
#include "engine/replay/decoder.h"

#include <math.h>

static const double most_half = 65504;
/* Other data may be this much louder than every sample. */
static const double margin = 4;
/* A tensor vanishes if flushing its subnormal values would leave it under 40 dB. That is so for
 * normally distributed values whose root mean square is under the second figure. */
static const double most_subnormal_share = 1e-4, least_rms = 0x1p-10;

enum {
    MOST_MOVES = 4,
    LEAST_WEIGHTS = 256, /* fewer do not repay a cast */
    MOST_EXPONENT = 14,  /* both 2^14 and 2^-14 are normal */
    SPARE_BITS = 4,      /* that a product which is scaled up leaves unused */
    MOST_TERMS = 256,    /* a longer mean, weighted or not, loses too much */
};

static const char overflows[] = "it could overflow", vanishes[] = "it could vanish",
                  sum_overflows[] = "the sum inside the operator could overflow",
                  sum_is_long[] = "the sum inside the operator is too long to stay exact",
                  unseen[] = "no sample reached it";

static const cal_magnitude *magnitude_of(const cal_half_choices *self, const cal_value *value)
{
    return &self->magnitudes[value->id];
}

/* The share of float16's range that the tensor needs. */
static double reach(const cal_magnitude *magnitude)
{
    return magnitude->peak * (magnitude->fixed ? 1 : margin) / most_half;
}

/* Why the tensor cannot be float16, or NULL. */
static const char *trouble(const cal_magnitude *magnitude)
{
    if (!magnitude->seen)
        return unseen;
    if (reach(magnitude) > 1)
        return overflows;
    return magnitude->subnormal > most_subnormal_share * magnitude->energy ? vanishes : NULL;
}

static bool is_addend(const cal_half_operator *row, size_t slot)
{
    return slot < 32 && row->addends >> slot & 1;
}

bool cal_half_is_scaled(const cal_half_choice *choice, size_t slot)
{
    return choice->exponent && (slot == 0 || is_addend(choice->row, slot));
}

/* A dense layer's weights for one input may be tiny because that input is huge, as with raw columns
 * of a table. Only samples can show that they do not matter. */
static bool loses_a_line(const cal_half_choices *self, const cal_op *op, size_t slot)
{
    static const double least_normal = 0x1p-14, most_error = 0.01;
    if (slot != 1 || !cal_node_is_any(op->node, CAL_NAMES("Gemm", "MatMul")) ||
        !magnitude_of(self, op->inputs[1])->has_faint_line)
        return false;
    const cal_magnitude *output = magnitude_of(self, op->outputs[0]);
    return !output->seen || magnitude_of(self, op->inputs[0])->peak * least_normal >
                                most_error * cal_magnitude_rms(output);
}

/* A tiny bias may be lost beside a result that is not tiny. A single tiny number is an epsilon,
 * which is there for the places where the rest is zero. */
static const char *input_trouble(const cal_half_choices *self, const cal_op *op, size_t slot)
{
    const cal_magnitude *magnitude = magnitude_of(self, op->inputs[slot]);
    const char *found = loses_a_line(self, op, slot) ? vanishes : trouble(magnitude);
    bool is_bias =
        is_addend(self->ops[op->id].row, slot) && magnitude->fixed && magnitude->count > 1;
    return found == vanishes && is_bias ? NULL : found;
}

/* How many values a pool sums. Infinite if that depends on the size of the model's input. */
static double pooled_count(const cal_op *op)
{
    const Onnx__AttributeProto *kernel = cal_attr(op->node, "kernel_shape");
    const cal_shape *declared = &op->inputs[0]->shape;
    double count = kernel || declared->rank > 0 ? 1 : INFINITY;
    CAL_EACH (size, kernel ? kernel->ints : NULL, kernel->n_ints)
        count *= (double)*size;
    for (int axis = 2; !kernel && axis < declared->rank; axis++)
        count *= declared->dims[axis] < 0 ? INFINITY : (double)declared->dims[axis];
    return count;
}

/* How many products each of the operator's results sums. */
static double term_count(const cal_half_choices *self, const cal_op *op)
{
    const cal_node *node = op->node;
    bool is_conv = cal_node_is_any(node, CAL_NAMES("Conv", "ConvTranspose"));
    const cal_shape *shape = &magnitude_of(self, op->inputs[is_conv])->shape;
    if (shape->rank <= is_conv)
        return 1;
    if (is_conv)
        return (double)cal_shape_count(shape) /
               fmax((double)shape->dims[cal_node_is(node, "ConvTranspose")], 1);
    return (double)shape->dims[cal_attr_int(node, "transA", 0) ? 0 : shape->rank - 1];
}

/* The share of float16's range that a running sum inside the operator may need. Large terms can
 * cancel, so a small result proves nothing. For a product this is Cauchy and Schwarz's bound, which
 * is loose enough to need no margin. */
static double sum_reach(const cal_half_choices *self, const cal_op *op)
{
    cal_half_role role = self->ops[op->id].row->role;
    if (role < CAL_HALF_AVERAGES)
        return 0;
    const cal_magnitude *input = magnitude_of(self, op->inputs[0]);
    if (role == CAL_HALF_AVERAGES)
        return pooled_count(op) * reach(input);
    /* MatMulNBits has scales, and levels that are about a quarter of their range from zero. */
    bool is_packed = cal_equal(op->node->op_type, "MatMulNBits");
    const cal_value *other = cal_op_input(op, is_packed ? 2 : 1);
    const cal_magnitude *factor = other ? magnitude_of(self, other) : input;
    double size = factor->fixed ? cal_magnitude_rms(factor) : factor->loudest;
    if (is_packed)
        size = ldexp(size, (int)cal_attr_int(op->node, "bits", 4) - 2);
    return term_count(self, op) * input->loudest * size / most_half;
}

static bool has_weight(const cal_half_choices *self, const cal_op *op)
{
    return self->ops[op->id].row->role == CAL_HALF_PRODUCT &&
           magnitude_of(self, op->inputs[1])->fixed;
}

/* A layer's sum may be longer too, but its weight would take twice the memory in float32. */
static bool sums_too_many(const cal_half_choices *self, const cal_op *op)
{
    cal_half_role role = self->ops[op->id].row->role;
    if (role == CAL_HALF_AVERAGES)
        return pooled_count(op) > MOST_TERMS;
    return role == CAL_HALF_PRODUCT && !has_weight(self, op) && term_count(self, op) > MOST_TERMS;
}

static void blame(cal_half_choice *choice, const cal_value *value, const char *reason)
{
    if (reason && !choice->reason) {
        choice->culprit = value;
        choice->reason = reason;
    }
}

static void find_culprit(cal_half_choices *self, const cal_op *op)
{
    cal_half_choice *choice = &self->ops[op->id];
    for (size_t slot = 0; slot < op->node->n_input; slot++)
        if (cal_half_follows(choice->row, op, slot))
            blame(choice, op->inputs[slot], input_trouble(self, op, slot));
    CAL_EACH (output, op->outputs, op->node->n_output)
        if (*output && (*output)->dtype == CAL_F32)
            blame(choice, *output, trouble(magnitude_of(self, *output)));
    blame(choice, op->outputs[0], sum_reach(self, op) > 1 ? sum_overflows : NULL);
    blame(choice, op->outputs[0], sums_too_many(self, op) ? sum_is_long : NULL);
}

/* The exponent that brings a product's values into range, or 0 if there is none. */
static int find_exponent(const cal_half_choices *self, const cal_op *op)
{
    const cal_half_operator *row = self->ops[op->id].row;
    const cal_magnitude *input = magnitude_of(self, op->inputs[0]);
    const cal_magnitude *output = magnitude_of(self, op->outputs[0]);
    double most = fmax(fmax(reach(input), reach(output)), sum_reach(self, op));
    for (size_t slot = 1; slot < op->node->n_input; slot++) {
        if (!cal_half_follows(row, op, slot))
            continue;
        const cal_magnitude *magnitude = magnitude_of(self, op->inputs[slot]);
        if (is_addend(row, slot))
            most = fmax(most, reach(magnitude));
        else if (input_trouble(self, op, slot))
            return 0;
    }
    if (!output->seen || !(most > 0))
        return 0;
    double exponent = ceil(log2(most));
    if (exponent <= 0)
        exponent = fmax(fmin(exponent + SPARE_BITS, 0), -MOST_EXPONENT);
    double quietest = fmin(cal_magnitude_rms(input), cal_magnitude_rms(output));
    return exponent <= MOST_EXPONENT && quietest * exp2(-exponent) >= least_rms ? (int)exponent : 0;
}

static bool is_excluded(const cal_half_choices *self, const cal_op *op)
{
    const cal_plan *plan = self->plan;
    const cal_op *planned =
        op->node->name ? cal_network_find_op(plan->network, op->node->name) : NULL;
    return planned && plan->choices[planned->id].excluded;
}

/* Also through a few operators that only move its values, as with a table of phases. */
static bool must_be_exact(const cal_value *value, int moves)
{
    CAL_EACH (use, value->uses, value->use_count) {
        const cal_half_operator *row = cal_half_operator_of(use->op);
        if (cal_half_needs_exact_input(use->op) || (moves && row && row->role == CAL_HALF_MOVES &&
                                                    must_be_exact(use->op->outputs[0], moves - 1)))
            return true;
    }
    return false;
}

/* A matrix, a kernel or a table. Vectors are small, and may hold what must stay exact. */
static bool is_stored_weight(const cal_half_choices *self, const cal_value *value)
{
    const cal_magnitude *magnitude = magnitude_of(self, value);
    int long_axes = 0;
    for (int axis = 0; axis < magnitude->shape.rank; axis++)
        long_axes += magnitude->shape.dims[axis] > 1;
    bool is_weight = value->constant && long_axes > 1 && magnitude->count >= LEAST_WEIGHTS;
    CAL_EACH (use, value->uses, value->use_count)
        is_weight &= !is_excluded(self, use->op) && !loses_a_line(self, use->op, use->slot);
    return is_weight && !trouble(magnitude) && !must_be_exact(value, MOST_MOVES);
}

/* Whether it takes rows of a stored weight, or turns one that it need not widen first. */
static bool moves_weight(const cal_half_choices *self, const cal_op *op)
{
    return cal_node_is_any(op->node, CAL_NAMES("Gather", "Transpose")) &&
           self->stored[op->inputs[0]->id];
}

static cal_width own_width(cal_half_choices *self, const cal_op *op)
{
    cal_half_choice *choice = &self->ops[op->id];
    if (!choice->row || is_excluded(self, op))
        return CAL_WIDTH_32;
    if (moves_weight(self, op))
        return CAL_WIDTH_16;
    if (!cal_half_computes(self->plan) || magnitude_of(self, op->outputs[0])->fixed)
        return CAL_WIDTH_32;
    find_culprit(self, op);
    if (!has_weight(self, op))
        return choice->reason ? CAL_WIDTH_32 : CAL_WIDTH_OPEN;
    choice->exponent = choice->reason ? find_exponent(self, op) : 0;
    return choice->reason && !choice->exponent ? CAL_WIDTH_32 : CAL_WIDTH_16;
}

static bool is_cache(const cal_half_choices *self, const cal_value *value)
{
    const cal_op *last = &self->index->ops[self->index->op_count - 1]; /* of the main graph */
    return (value->is_input || value->is_output) && value->graph == last->graph &&
           value->dtype == CAL_F32 && cal_decoder_is_cache(value->name);
}

/* Loaders take one type for the whole cache. */
static bool cache_fits(const cal_half_choices *self)
{
    bool any = false;
    CAL_EACH (value, self->index->values, self->index->value_count) {
        if (!is_cache(self, value))
            continue;
        if (trouble(magnitude_of(self, value)))
            return false;
        any = true;
    }
    return any;
}

cal_width cal_half_port_width(const cal_half_choices *self, const cal_value *value)
{
    return self->cache && is_cache(self, value) ? CAL_WIDTH_16 : CAL_WIDTH_32;
}

cal_width cal_half_made_in(const cal_half_choices *self, const cal_value *value)
{
    if (!value->producer)
        return self->stored[value->id] ? CAL_WIDTH_16 : cal_half_port_width(self, value);
    const cal_half_choice *choice = &self->ops[value->producer->id];
    return choice->exponent ? CAL_WIDTH_32 : choice->width;
}

cal_width cal_half_read_in(const cal_half_choices *self, const cal_op *op, size_t slot)
{
    const cal_half_choice *choice = &self->ops[op->id];
    if (cal_node_is_any(op->node, CAL_NAMES("Shape", "Size")))
        return CAL_WIDTH_OPEN;
    if (!choice->row || !cal_half_follows(choice->row, op, slot))
        return CAL_WIDTH_32;
    return cal_half_is_scaled(choice, slot) && trouble(magnitude_of(self, op->inputs[slot]))
               ? CAL_WIDTH_32
               : choice->width;
}

/* What lies around an operator, along float tensors. */
enum { AFTER_FLOAT16 = 1, BEFORE_FLOAT16 = 2, BEFORE_EXACT = 4 };

static bool is_layer(const cal_half_choices *self, const cal_op *op)
{
    const cal_half_choice *choice = &self->ops[op->id];
    return choice->width == CAL_WIDTH_16 || cal_equal(op->node->op_type, "GatherBlockQuantized");
}

static uint8_t *find_surroundings(const cal_half_choices *self)
{
    const cal_index *index = self->index;
    uint8_t *around = cal_alloc(index->op_count + 1, sizeof *around);
    for (int backwards = 0; backwards < 2; backwards++)
        for (size_t i = 0; i < index->op_count; i++) {
            const cal_op *op = &index->ops[backwards ? index->op_count - 1 - i : i];
            around[op->id] |= is_layer(self, op) ? AFTER_FLOAT16 | BEFORE_FLOAT16 : 0;
            around[op->id] |= cal_half_needs_exact_input(op) ? BEFORE_EXACT : 0;
            uint8_t passed_back =
                is_layer(self, op) ? BEFORE_FLOAT16 : BEFORE_FLOAT16 | BEFORE_EXACT;
            CAL_EACH (input, op->inputs, op->node->n_input) {
                const cal_op *maker =
                    *input && (*input)->dtype == CAL_F32 ? (*input)->producer : NULL;
                if (maker && backwards)
                    around[maker->id] |= around[op->id] & passed_back;
                else if (maker)
                    around[op->id] |= around[maker->id] & AFTER_FLOAT16;
            }
        }
    return around;
}

/* Only arithmetic between two float16 layers gains from float16. What comes before the first and
 * after the last is little work, and often on pixels, positions and coordinates. */
static void keep_ends_exact(cal_half_choices *self)
{
    CAL_AUTO uint8_t *around = find_surroundings(self);
    CAL_EACH (op, self->index->ops, self->index->op_count) {
        cal_half_choice *choice = &self->ops[op->id];
        bool is_between = around[op->id] == (AFTER_FLOAT16 | BEFORE_FLOAT16);
        if (!choice->row || choice->width == CAL_WIDTH_16 || is_between ||
            (choice->row->role == CAL_HALF_MOVES && !(around[op->id] & BEFORE_EXACT)))
            continue;
        choice->width = CAL_WIDTH_32;
        if (!has_weight(self, op))
            choice->reason = NULL; /* its values made no difference */
    }
}

/* The source's side of the cut is float16. Each tensor has two nodes of its own, with an edge
 * between them that is cut if its maker and readers are not all on one side. */
static void join(cal_cut *cut, size_t tensor, cal_width width, const cal_op *op)
{
    size_t node = width == CAL_WIDTH_16   ? CAL_CUT_SOURCE
                  : width == CAL_WIDTH_32 ? CAL_CUT_SINK
                                          : CAL_CUT_FIRST_NODE + op->id;
    if (node != CAL_CUT_SINK)
        cal_cut_add(cut, node, tensor, INFINITY);
    if (node != CAL_CUT_SOURCE)
        cal_cut_add(cut, tensor + 1, node, INFINITY);
}

/* Of two choices with as many casts, the cut takes that with more float32. */
static void settle_open_widths(cal_half_choices *self)
{
    const cal_index *index = self->index;
    size_t first_tensor = CAL_CUT_FIRST_NODE + index->op_count;
    CAL_SCOPED(cal_cut) cut = {.node_count = first_tensor + 2 * index->value_count};
    CAL_EACH (value, index->values, index->value_count) {
        if (value->dtype != CAL_F32 || magnitude_of(self, value)->fixed)
            continue;
        size_t tensor = first_tensor + 2 * value->id;
        cal_cut_add(&cut, tensor, tensor + 1, 1);
        join(&cut, tensor, cal_half_made_in(self, value), value->producer);
        if (value->is_output)
            join(&cut, tensor, cal_half_port_width(self, value), NULL);
        CAL_EACH (use, value->uses, value->use_count) {
            cal_width width = cal_half_read_in(self, use->op, use->slot);
            if (width != CAL_WIDTH_OPEN || self->ops[use->op->id].row)
                join(&cut, tensor, width, use->op);
        }
    }
    CAL_AUTO bool *is_half = cal_cut_solve(&cut);
    for (size_t id = 0; id < index->op_count; id++)
        if (self->ops[id].width == CAL_WIDTH_OPEN)
            self->ops[id].width = is_half[CAL_CUT_FIRST_NODE + id] ? CAL_WIDTH_16 : CAL_WIDTH_32;
}

/* No runtime folds a weight's DequantizeLinear, and none fuses it with its reader across a cast. */
static void follow_readers(cal_half_choices *self, const cal_op *op)
{
    const cal_value *scale = op->inputs[1], *weight = op->outputs[0];
    bool narrows = !(scale->constant && trouble(magnitude_of(self, scale)));
    CAL_EACH (use, weight->uses, weight->use_count)
        narrows &= cal_half_read_in(self, use->op, use->slot) == CAL_WIDTH_16;
    if (narrows)
        self->ops[op->id].width = CAL_WIDTH_16;
}

void cal_half_choose(cal_half_choices *self)
{
    const cal_index *index = self->index;
    self->ops = cal_alloc(index->op_count + 1, sizeof *self->ops);
    self->stored = cal_alloc(index->value_count + 1, sizeof *self->stored);
    CAL_EACH (value, index->values, index->value_count)
        self->stored[value->id] = is_stored_weight(self, value);
    self->cache = self->cache && index->op_count && cache_fits(self);
    CAL_EACH (op, index->ops, index->op_count) {
        self->ops[op->id].row = cal_half_operator_of(op);
        self->ops[op->id].width = own_width(self, op);
    }
    keep_ends_exact(self);
    settle_open_widths(self);
    CAL_EACH (op, index->ops, index->op_count)
        if (self->ops[op->id].row && cal_node_is(op->node, "DequantizeLinear"))
            follow_readers(self, op);
}

void cal_half_choices_clear(cal_half_choices *self)
{
    free(self->ops);
    free(self->stored);
}
