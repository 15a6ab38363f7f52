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

/* Rounds to fewer bits of mantissa. A carry runs on into the exponent, as it should. */
static void drop_bits(const cal_tensor *tensor, int bits)
{
    enum { EXPONENT = 0x7C00 };
    uint16_t *values = tensor->data;
    size_t count = cal_shape_count(&tensor->shape);
    for (size_t i = 0; i < count; i++) {
        uint16_t rounded =
            (values[i] + (1 << (bits - 1)) - 1 + (values[i] >> bits & 1)) >> bits << bits;
        if ((values[i] & EXPONENT) != EXPONENT && (rounded & EXPONENT) != EXPONENT)
            values[i] = rounded;
    }
}

static OrtStatus *compute(void *kernel, OrtKernelContext *context)
{
    enum { MOST_BITS = 8 };
    const summation *sum = kernel;
    cal_tensor tensor = {0}, shape = {0};
    ORT_TRY(cal_operator_pass_on(context, &tensor));
    if (!sum || tensor.dtype != CAL_F16)
        return NULL;
    ORT_TRY(cal_operator_input(context, 1, &shape));
    int64_t rank = shape.shape.dims[0];
    double roundings = sum->share;
    for (int64_t axis = sum->axis < 0 ? rank + sum->axis : sum->axis; axis < rank; axis++)
        roundings *= cal_tensor_at(&shape, (size_t)axis);
    /* A bit less is four times the noise. */
    int bits = (int)lround(log2(fmax(roundings, 1)) / 2);
    if (bits)
        drop_bits(&tensor, CAL_MIN(bits, MOST_BITS));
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

/* A fence takes a tensor of any type, so a wrong yes costs only time. */
static bool gives_float16(const cal_op *op, const bool *is_half)
{
    const cal_node *node = op->node;
    if (cal_node_is(node, "Cast"))
        return cal_attr_int(node, "to", 0) == CAL_F16;
    if (cal_equal(node->domain, CAL_DOMAIN) ||
        cal_node_is_any(node, CAL_NAMES("Shape", "Size", "Loop", "Optional", "SplitToSequence",
                                        "SequenceConstruct", "SequenceInsert", "QuantizeLinear")))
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
        bool half = gives_float16(op, is_half), constant = is_folded(op, folded);
        CAL_EACH (output, op->outputs, op->node->n_output) {
            if (!*output)
                continue;
            is_half[(*output)->id] = half;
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
