#include "engine/runtime/cpu/float16.h"

#include "engine/graph/edit.h"
#include "engine/graph/index.h"
#include "engine/runtime/ort.h"

#include <math.h>

/* Each addition of a running sum rounds once, so the sum's noise grows with its number of terms.
 * `share` is that noise for each term, in roundings of the result, as measured on WebGPU. */
typedef struct {
    const char *op_type;
    size_t operand; /* whose axes from `axis` on count the terms */
    int axis;
    float share;
} summation;

static const summation summations[] = {{"MatMul", 0, -1, 0.5F},
                                       {"Gemm", 0, -1, 0.5F},
                                       {"Conv", 1, 1, 0.5F},
                                       {"MatMulNBits", 0, -1, 0.08F}};

static OrtStatus *create_kernel(const OrtCustomOp *op, const OrtApi *ort, const OrtKernelInfo *info,
                                void **kernel)
{
    (void)op;
    int64_t row = 0;
    ORT_TRY(ort->KernelInfoGetAttribute_int64(info, "summation", &row));
    *kernel = row >= 0 && (size_t)row < CAL_COUNT(summations) ? (void *)&summations[row] : NULL;
    return NULL;
}

static void keep_kernel(void *kernel)
{
    (void)kernel;
}

/* How many bits of its result's mantissa the sum loses. A bit is four times the noise. */
static int lost_bits(const summation *sum, const cal_tensor *shape)
{
    enum { MOST_BITS = 8 };
    int64_t rank = shape->shape.dims[0];
    double roundings = sum->share;
    for (int64_t axis = sum->axis < 0 ? rank + sum->axis : sum->axis; axis < rank; axis++)
        roundings *= cal_tensor_at(shape, (size_t)axis);
    return (int)fmin(round(log2(fmax(roundings, 1)) / 2), MOST_BITS);
}

/* Rounds to the nearest, and ties to even. A carry runs on into the exponent, as it should. */
static uint16_t drop_bits(uint16_t half, int bits)
{
    enum { EXPONENT = 0x7C00 };
    if (!bits || (half & EXPONENT) == EXPONENT)
        return half;
    uint16_t rounded = (half + (1 << (bits - 1)) - 1 + (half >> bits & 1)) >> bits << bits;
    return (rounded & EXPONENT) == EXPONENT ? half : rounded;
}

static OrtStatus *compute(void *kernel, OrtKernelContext *context)
{
    cal_tensor tensor = {0}, shape = {0};
    ORT_TRY(cal_operator_pass_on(context, &tensor));
    if (kernel)
        ORT_TRY(cal_operator_input(context, 1, &shape));
    int bits = kernel ? lost_bits(kernel, &shape) : 0;
    size_t count = cal_shape_count(&tensor.shape);
    CAL_EACH (half, (uint16_t *)tensor.data, tensor.dtype == CAL_F16 ? count : 0)
        *half = drop_bits(*half, bits);
    /* The runtime widens a fence too, if it has widened the operators on both sides. */
    CAL_EACH (value, (float *)tensor.data, tensor.dtype == CAL_F32 ? count : 0)
        *value = cal_half_to_float(drop_bits(cal_float_to_half(*value), bits));
    return NULL;
}

static const char *get_name(const OrtCustomOp *op)
{
    (void)op;
    return "Fence";
}

static OrtCustomOpInputOutputCharacteristic input_need(const OrtCustomOp *op, size_t index)
{
    (void)op;
    return index ? INPUT_OUTPUT_OPTIONAL : INPUT_OUTPUT_REQUIRED;
}

const OrtCustomOp *cal_fence_operator(void)
{
    static OrtCustomOp fence;
    fence = cal_probe_operator; /* which takes a tensor of any type, and a shape */
    fence.GetName = get_name;
    fence.GetInputCharacteristic = input_need;
    fence.GetOutputTypeCount = cal_tap_operator.GetOutputTypeCount;
    fence.CreateKernelV2 = create_kernel;
    fence.KernelComputeV2 = compute;
    fence.KernelDestroy = keep_kernel;
    return &fence;
}

/* Results declare no inner types, and the runtime cannot be asked, since it widens them first. */
static bool gives_float16(const cal_op *op, const cal_value *output, const bool *is_half)
{
    const cal_node *node = op->node;
    if (output->dtype != CAL_UNDEFINED)
        return output->dtype == CAL_F16;
    if (cal_node_is(node, "Cast"))
        return cal_attr_int(node, "to", 0) == CAL_F16;
    if ((output != op->outputs[0] && !cal_node_is(node, "Split")) ||
        cal_node_is_any(node, CAL_NAMES("ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual",
                                        "IsInf", "IsNaN", "Less", "LessOrEqual", "Loop", "NonZero",
                                        "Optional", "QuantizeLinear", "SequenceConstruct",
                                        "SequenceInsert", "Shape", "Size", "SplitToSequence")))
        return false;
    CAL_EACH (input, op->inputs, node->n_input)
        if (*input && (is_half[(*input)->id] || (*input)->dtype == CAL_F16))
            return true;
    return false;
}

static void add_fence(cal_model *model, const cal_op *op, const cal_value *value)
{
    const char *stored = cal_model_fresh_name(model, "%s/stored", value->name), *shape = NULL;
    CAL_EACH (use, value->uses, value->use_count)
        cal_node_set_input(model, use->op->node, use->slot, stored);
    int64_t row = -1;
    CAL_EACH (sum, summations, CAL_COUNT(summations)) {
        if (!cal_equal(sum->op_type, op->node->op_type))
            continue;
        row = sum - summations;
        shape = cal_model_fresh_name(model, "%s/terms", value->name);
        cal_graph_add_node(model, op->graph, "Shape", CAL_NAMES(op->node->input[sum->operand]),
                           shape);
    }
    cal_node *fence =
        cal_graph_add_node(model, op->graph, "Fence", CAL_NAMES(value->name, shape), stored);
    fence->domain = CAL_DOMAIN;
    cal_attr_set_int(model, fence, "summation", row);
}

/* What is computed from constants alone is left for the runtime to fold. */
static bool is_folded(const cal_op *op, const bool *folded)
{
    CAL_EACH (input, op->inputs, op->node->n_input)
        if (*input && !(*input)->constant && !folded[(*input)->id])
            return false;
    return true;
}

void cal_float16_fences_insert(cal_model *model)
{
    CAL_OWNED(cal_index) index = cal_index_create(model);
    CAL_AUTO bool *is_half = cal_alloc(index->value_count + 1, sizeof *is_half);
    CAL_AUTO bool *folded = cal_alloc(index->value_count + 1, sizeof *folded);
    bool any = false;
    CAL_EACH (op, index->ops, index->op_count) {
        bool constant = is_folded(op, folded);
        CAL_EACH (output, op->outputs, op->node->n_output) {
            if (!*output)
                continue;
            bool half = is_half[(*output)->id] = gives_float16(op, *output, is_half);
            folded[(*output)->id] = constant;
            if (half && !constant && (*output)->use_count) {
                add_fence(model, op, *output);
                any = true;
            }
        }
    }
    if (!any)
        return;
    cal_model_import(model, CAL_DOMAIN, 1);
    cal_model_tidy(model);
}
