/* Folds into a layer the zero padding before it and the per-channel arithmetic after it. A chain of
 * BatchNormalization, Mul, Div, Add and Sub is composed in double into y = gain * x + shift, and
 * the weights are rounded once. A trained weight keeps its integers, and its scales take the gain.
 */
#include "engine/base/json.h"
#include "engine/graph/quantizers.h"
#include "engine/prepare/passes.h"

#include <math.h>
#include <string.h>

/* A constant beyond this is a mask rather than a bias, and no int32 bias could hold it. */
static const double LARGEST_SHIFT = 1e4;

typedef struct {
    cal_model *model;
    cal_op *op;
    cal_value *weight;
    const cal_op *dequantizer; /* of a trained weight, whose integers `weight` then is */
    int channel_axis;          /* of the weight */
    size_t channels;
    /* Weight i belongs to channel (i / group_size) * per_group + (i / stride) % per_group. */
    size_t stride, per_group, group_size;
    int rank, axis;  /* of the output and its channels; a MatMul's rank may be unknown, -1 */
    cal_op *bias_op; /* holds the bias: the layer itself, or the Add after a MatMul, or NULL */
    size_t bias_slot;
    double *gain, *shift;
    double *next_gain, *next_shift; /* of the operator being considered */
} layer;

static void layer_clear(layer *host)
{
    free(host->gain);
}

static const float *floats_of(const cal_value *value)
{
    bool usable = value && value->constant && value->dtype == CAL_F32;
    return usable ? cal_initializer_view(value->constant).data : NULL;
}

/* Whether the trained weight has a constant scale for each channel, or one that can be repeated. */
static bool has_channel_scales(const layer *host)
{
    const cal_op *op = host->dequantizer;
    const cal_value *scale = op->inputs[1], *zero = cal_op_input(op, 2);
    if (!floats_of(scale) || host->channels != host->per_group ||
        cal_attr_int(op->node, "block_size", 0))
        return false;
    if (cal_shape_count(&scale->shape) == 1)
        return !zero || (zero->constant && cal_dtype_bytes(zero->dtype) == 1 &&
                         zero->constant->raw_data.len == 1);
    int64_t axis = cal_attr_int(op->node, "axis", 1);
    return axis + (axis < 0 ? host->weight->shape.rank : 0) == host->channel_axis &&
           cal_shape_count(&scale->shape) == host->channels;
}

static bool describe(layer *host)
{
    const cal_node *node = host->op->node;
    host->weight = cal_op_input(host->op, 1);
    const cal_op *producer = cal_value_sole_reader(host->weight) ? host->weight->producer : NULL;
    if (producer && cal_node_dequantizes(producer->node) && producer->inputs[0] &&
        producer->inputs[0]->constant) {
        host->dequantizer = producer;
        host->weight = producer->inputs[0];
    }
    if (!(host->dequantizer || floats_of(host->weight)) || host->weight->shape.rank < 2 ||
        !host->op->outputs[0])
        return false;
    const cal_shape *shape = &host->weight->shape;
    size_t count = cal_shape_count(shape);
    int64_t groups = cal_node_is(node, "ConvTranspose") ? cal_attr_int(node, "group", 1) : 1;
    bool product = cal_node_is(node, "MatMul");
    if (!count || groups < 1 || shape->dims[0] % groups || (product && shape->rank != 2))
        return false;
    int axis = cal_node_is(node, "Conv") || cal_attr_int(node, "transB", 0) ? 0 : 1;
    host->per_group = (size_t)shape->dims[axis];
    host->channels = host->per_group * (size_t)groups;
    host->group_size = count / (size_t)groups;
    host->stride = count / (size_t)shape->dims[0] / (axis ? host->per_group : 1);
    host->rank = product ? host->op->outputs[0]->shape.rank : shape->rank;
    host->axis = product ? host->rank - 1 : 1;
    host->bias_op = product ? NULL : host->op;
    host->bias_slot = 2;
    host->channel_axis = axis;
    return !host->dequantizer || has_channel_scales(host);
}

/* Reads a constant that broadcasts to one value for each channel without changing the shape. */
static bool read_per_channel(const layer *host, const cal_value *value, double *out)
{
    const float *values = floats_of(value);
    if (!values || value->shape.rank > (host->rank < 0 ? 1 : host->rank))
        return false;
    size_t count = cal_shape_count(&value->shape);
    int axis = value->shape.rank - (host->rank - host->axis);
    if (count != 1 &&
        (count != host->channels || axis < 0 || (size_t)value->shape.dims[axis] != count))
        return false;
    for (size_t c = 0; c < host->channels; c++)
        out[c] = values[count == 1 ? 0 : c];
    return true;
}

static const float *channel_vector(const layer *host, const cal_value *value)
{
    bool fits = value && value->shape.rank == 1 && (size_t)value->shape.dims[0] == host->channels;
    return fits ? floats_of(value) : NULL;
}

static bool read_batch_norm(const layer *host, const cal_op *op)
{
    const float *gain = channel_vector(host, cal_op_input(op, 1));
    const float *shift = channel_vector(host, cal_op_input(op, 2));
    const float *mean = channel_vector(host, cal_op_input(op, 3));
    const float *variance = channel_vector(host, cal_op_input(op, 4));
    if (!gain || !shift || !mean || !variance || host->axis != 1 || op->node->n_output != 1 ||
        cal_attr_int(op->node, "training_mode", 0))
        return false;
    double epsilon = cal_attr_float(op->node, "epsilon", 1e-5F);
    for (size_t c = 0; c < host->channels; c++) {
        host->next_gain[c] = gain[c] / sqrt(variance[c] + epsilon);
        host->next_shift[c] = shift[c] - mean[c] * host->next_gain[c];
    }
    return true;
}

static bool read_arithmetic(const layer *host, const cal_op *op, const cal_value *input)
{
    bool first = cal_op_input(op, 0) == input;
    bool scales = cal_node_is_any(op->node, CAL_NAMES("Mul", "Div"));
    bool inverse = cal_node_is_any(op->node, CAL_NAMES("Sub", "Div"));
    if ((scales && inverse && !first) ||
        !read_per_channel(host, cal_op_input(op, first), host->next_shift))
        return false;
    for (size_t c = 0; c < host->channels; c++) {
        double operand = host->next_shift[c];
        if (fabs(operand) > LARGEST_SHIFT)
            return false;
        if (scales) {
            host->next_gain[c] = inverse ? 1 / operand : operand;
            host->next_shift[c] = 0;
        } else {
            host->next_gain[c] = inverse && !first ? -1 : 1;
            host->next_shift[c] = inverse && first ? -operand : operand;
        }
    }
    return true;
}

static bool absorb(layer *host, const cal_op *op, const cal_value *input)
{
    bool affine = cal_node_is(op->node, "BatchNormalization")
                      ? read_batch_norm(host, op)
                      : cal_node_is_any(op->node, CAL_NAMES("Mul", "Div", "Add", "Sub")) &&
                            read_arithmetic(host, op, input);
    for (size_t c = 0; affine && c < host->channels; c++)
        affine = isfinite(host->next_gain[c]) && isfinite(host->next_shift[c]);
    if (!affine || !op->outputs[0])
        return false;
    for (size_t c = 0; c < host->channels; c++) {
        host->gain[c] *= host->next_gain[c];
        host->shift[c] = host->shift[c] * host->next_gain[c] + host->next_shift[c];
    }
    return true;
}

/* Starts the chain from the layer's own factors. Returns whether its bias can take a chain. */
static bool start_chain(layer *host)
{
    size_t channels = host->channels;
    host->gain = cal_alloc(4 * channels, sizeof *host->gain);
    host->shift = host->gain + channels;
    host->next_gain = host->shift + channels;
    host->next_shift = host->next_gain + channels;
    const cal_node *node = host->op->node;
    const cal_value *bias = cal_op_input(host->op, 2);
    const float *vector = channel_vector(host, bias);
    bool open =
        !bias || vector || (cal_node_is(node, "Gemm") && read_per_channel(host, bias, host->shift));
    for (size_t c = 0; c < channels; c++) {
        host->gain[c] = cal_attr_float(node, "alpha", 1);
        host->shift[c] = (vector ? vector[c] : host->shift[c]) * cal_attr_float(node, "beta", 1);
    }
    return open;
}

static bool all_equal(const double *values, size_t count, double expected)
{
    CAL_EACH (value, values, count)
        if (*value != expected)
            return false;
    return true;
}

/* Gives an operand new values, under its old name unless something else reads it. */
static void replace_operand(const layer *host, const cal_op *op, size_t slot, cal_tensor tensor,
                            const char *role)
{
    const cal_value *old = cal_op_input(op, slot);
    if (old && old->use_count == 1 && !old->is_output &&
        cal_shape_equal(&old->shape, &tensor.shape)) {
        old->constant->raw_data.data = tensor.data;
        return;
    }
    tensor.name = cal_model_fresh_name(host->model, "%s/%s", host->op->node->name, role);
    cal_graph_add_initializer(host->model, op->graph, &tensor);
    cal_node_set_input(host->model, op->node, slot, tensor.name);
}

static void scale_grid(const layer *host)
{
    const cal_op *op = host->dequantizer;
    const cal_value *scale = op->inputs[1], *zero = cal_op_input(op, 2);
    bool shared = cal_shape_count(&scale->shape) == 1;
    cal_shape shape = {1, {(int64_t)host->channels}};
    float *scales = cal_arena_alloc(host->model->arena, host->channels, sizeof *scales);
    for (size_t c = 0; c < host->channels; c++)
        scales[c] = (float)(floats_of(scale)[shared ? 0 : c] * host->gain[c]);
    replace_operand(host, op, 1, (cal_tensor){NULL, CAL_F32, shape, scales}, "scale");
    cal_attr_set_int(host->model, op->node, "axis", host->channel_axis);
    if (!shared || !zero)
        return;
    void *zeros = cal_arena_alloc(host->model->arena, host->channels, 1);
    memset(zeros, zero->constant->raw_data.data[0], host->channels);
    replace_operand(host, op, 2, (cal_tensor){NULL, zero->dtype, shape, zeros}, "zero_point");
}

static cal_status scale_weight(const layer *host, cal_error *err)
{
    if (all_equal(host->gain, host->channels, 1))
        return CAL_OK;
    if (host->dequantizer) {
        scale_grid(host);
        return CAL_OK;
    }
    size_t count = cal_shape_count(&host->weight->shape);
    const float *old = floats_of(host->weight);
    float *scaled = cal_arena_try_alloc(host->model->arena, count, sizeof *scaled, err);
    if (!scaled)
        return CAL_NO_MEMORY;
    for (size_t i = 0; i < count;) {
        const double *gains = host->gain + i / host->group_size * host->per_group;
        for (size_t c = 0; c < host->per_group; c++)
            for (size_t end = i + host->stride; i < end; i++)
                scaled[i] = (float)(old[i] * gains[c]);
    }
    replace_operand(host, host->op, 1, (cal_tensor){NULL, CAL_F32, host->weight->shape, scaled},
                    "weight");
    return CAL_OK;
}

static void store_bias(const layer *host)
{
    if (!host->bias_op || (!cal_op_input(host->bias_op, host->bias_slot) &&
                           all_equal(host->shift, host->channels, 0)))
        return;
    float *bias = cal_arena_alloc(host->model->arena, host->channels, sizeof *bias);
    for (size_t c = 0; c < host->channels; c++)
        bias[c] = (float)host->shift[c];
    replace_operand(host, host->bias_op, host->bias_slot,
                    (cal_tensor){NULL, CAL_F32, {1, {(int64_t)host->channels}}, bias}, "bias");
}

/* A MatMul has no bias, so the first operator of its chain that shifts stays, as an Add. */
static void become_bias(layer *host, cal_op *op, const cal_value *input)
{
    cal_node *node = op->node;
    size_t slot = cal_op_input(op, 0) == input ? 0 : 1;
    node->op_type = "Add";
    node->n_attribute = 0;
    node->n_input = 2;
    node->input[slot] = host->op->node->output[0];
    host->bias_op = op;
    host->bias_slot = 1 - slot;
}

/* Returns whether the layer's constants have to change. */
static bool follow_chain(layer *host, json_t *hosts)
{
    bool changed = false;
    const cal_value *value = host->op->outputs[0];
    for (cal_op *op; (op = cal_value_sole_reader(value)) && op->graph == host->op->graph &&
                     absorb(host, op, value);
         value = op->outputs[0]) {
        if (!host->bias_op && !cal_node_is_any(op->node, CAL_NAMES("Mul", "Div"))) {
            changed |= !cal_node_is(op->node, "Add");
            become_bias(host, op, value);
            continue;
        }
        cal_node *last = host->bias_op ? host->bias_op->node : host->op->node;
        last->output[0] = op->node->output[0];
        cal_graph_remove_node(op->graph, op->node);
        json_object_set_new(hosts, op->node->name, cal_json_text(host->op->node->name));
        changed = true;
    }
    return changed;
}

/* Scales must stay positive. This follows the chain on a copy, and edits nothing. */
static bool chain_keeps_signs(layer host)
{
    CAL_SCOPED(layer) trial = host;
    bool positive = start_chain(&trial);
    const cal_value *value = trial.op->outputs[0];
    for (cal_op *op; (op = cal_value_sole_reader(value)) && op->graph == trial.op->graph &&
                     absorb(&trial, op, value);)
        value = op->outputs[0];
    CAL_EACH (gain, trial.gain, trial.channels)
        positive &= *gain > 0;
    return positive;
}

static cal_status fold_after(cal_model *model, cal_op *op, json_t *hosts, cal_error *err)
{
    CAL_SCOPED(layer) host = {.model = model, .op = op};
    if (!describe(&host) || (host.dequantizer && !chain_keeps_signs(host)))
        return CAL_OK;
    if (start_chain(&host)) {
        const cal_value *bias = cal_op_input(op, 2);
        if (follow_chain(&host, hosts) || cal_attr_float(op->node, "beta", 1) != 1 ||
            (bias && !channel_vector(&host, bias)))
            store_bias(&host);
        cal_attr_remove(op->node, "beta");
    }
    cal_attr_remove(op->node, "alpha");
    return scale_weight(&host, err);
}

/* The Pad's amounts if it only adds zeros around the spatial axes, else NULL. */
static const int64_t *spatial_zero_padding(const cal_op *pad, int rank)
{
    const cal_value *amounts = cal_op_input(pad, 1), *fill = cal_op_input(pad, 2);
    if (!cal_node_is(pad->node, "Pad") || cal_op_input(pad, 3) ||
        (cal_attr(pad->node, "mode") && !cal_attr_is_text(pad->node, "mode", "constant")) ||
        !amounts || !amounts->constant || amounts->dtype != CAL_I64 ||
        cal_shape_count(&amounts->shape) != 2 * (size_t)rank ||
        (fill && (!floats_of(fill) || cal_shape_count(&fill->shape) != 1 || *floats_of(fill) != 0)))
        return NULL;
    const int64_t *values = cal_initializer_view(amounts->constant).data;
    for (int i = 0; i < 2 * rank; i++)
        if (values[i] < 0 || values[i] > INT32_MAX || (i % rank < 2 && values[i]))
            return NULL;
    return values;
}

static void fold_padding(cal_model *model, const cal_op *conv, json_t *hosts)
{
    cal_node *node = conv->node;
    const cal_value *input = cal_op_input(conv, 0), *weight = cal_op_input(conv, 1);
    if (!input || !input->producer || !weight || weight->shape.rank < 3 ||
        cal_attr_is_text(node, "auto_pad", "SAME_UPPER") ||
        cal_attr_is_text(node, "auto_pad", "SAME_LOWER"))
        return;
    size_t spatial = (size_t)weight->shape.rank - 2;
    const int64_t *added = spatial_zero_padding(input->producer, weight->shape.rank);
    const Onnx__AttributeProto *own = cal_attr(node, "pads");
    if (!added || (own && own->n_ints != 2 * spatial))
        return;
    int64_t pads[2 * CAL_MAX_RANK];
    for (size_t i = 0; i < 2 * spatial; i++)
        pads[i] = added[i + (i < spatial ? 2 : 4)] + (own ? own->ints[i] : 0);
    cal_attr_set_ints(model, node, "pads", pads, 2 * spatial);
    cal_attr_remove(node, "auto_pad");
    node->input[0] = input->producer->node->input[0];
    json_object_set_new(hosts, input->producer->node->name, cal_json_text(node->name));
}

cal_status cal_fold_into_layers(cal_model *model, json_t *hosts, cal_error *err)
{
    CAL_OWNED(cal_index) index = cal_index_create(model);
    CAL_EACH (op, index->ops, index->op_count) {
        if (cal_node_is(op->node, "Conv"))
            fold_padding(model, op, hosts);
        if (cal_node_is_any(op->node, CAL_NAMES("Conv", "ConvTranspose", "Gemm", "MatMul")))
            CAL_TRY(fold_after(model, op, hosts, err));
    }
    cal_model_tidy(model);
    return CAL_OK;
}
