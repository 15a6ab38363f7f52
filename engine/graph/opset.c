/* Most new versions of an operator only add types or optional features. The table lists the others.
 * An adapter rewrites one node from the version before its own, and they apply in order. */
#include "engine/graph/opset.h"

#include "engine/graph/edit.h"
#include "engine/graph/index.h"
#include "engine/graph/pools.h"

#include <float.h>

enum { OLDEST_OPSET = 7, NEWEST_OPSET = 25 };

typedef struct {
    cal_model *model;
    cal_graph *graph;
    cal_node *node;
    const cal_op *op; /* as it was before any adapter ran */
    int opset;        /* that the model is raised to */
    cal_error *err;
} site;

static const char *fresh(const site *at, const char *role)
{
    return cal_model_fresh_name(at->model, "%s/%s", at->node->name ? at->node->name : "", role);
}

static const char *constant(const site *at, const char *role, cal_dtype dtype, cal_shape shape,
                            const void *values)
{
    cal_tensor tensor = {fresh(at, role), dtype, shape, NULL};
    size_t size_bytes = cal_tensor_bytes(&tensor);
    tensor.data = size_bytes ? cal_arena_copy(at->model->arena, values, size_bytes, 1)
                             : cal_arena_alloc(at->model->arena, 1, sizeof(int64_t));
    return cal_graph_add_initializer(at->model, at->graph, &tensor)->name;
}

static const char *integers(const site *at, const char *role, const int64_t *values, size_t count)
{
    return constant(at, role, CAL_I64, (cal_shape){1, {(int64_t)count}}, values);
}

/* A scalar of the type of the node's first input. */
static const char *scalar(const site *at, const char *role, float value)
{
    const cal_value *input = cal_op_input(at->op, 0);
    if (input && input->dtype == CAL_F64)
        return constant(at, role, CAL_F64, (cal_shape){0}, &(double){value});
    return constant(at, role, CAL_F32, (cal_shape){0}, &value);
}

static cal_node *add_node(const site *at, const char *op_type, const char *const *inputs)
{
    return cal_graph_add_node(at->model, at->graph, op_type, inputs, fresh(at, op_type));
}

static const char *apply(const site *at, const char *op_type, const char *const *inputs)
{
    return add_node(at, op_type, inputs)->output[0];
}

static void set_input(const site *at, size_t slot, const char *name)
{
    cal_node_set_input(at->model, at->node, slot, name);
}

static void become_add(const site *at, const char *a, const char *b)
{
    at->node->op_type = "Add";
    at->node->n_input = at->node->n_attribute = 0;
    set_input(at, 0, a);
    set_input(at, 1, b);
}

static void integers_to_input(const site *at, const char *name, size_t slot)
{
    const Onnx__AttributeProto *attribute = cal_attr(at->node, name);
    if (attribute && attribute->n_ints)
        set_input(at, slot, integers(at, name, attribute->ints, attribute->n_ints));
    cal_attr_remove(at->node, name);
}

static void float_to_input(const site *at, const char *name, size_t slot, float fallback)
{
    set_input(at, slot, scalar(at, name, cal_attr_float(at->node, name, fallback)));
    cal_attr_remove(at->node, name);
}

static cal_status refuse(const site *at, const char *reason)
{
    return cal_fail(at->err, CAL_INVALID, "unsupported_model",
                    "the %s node '%s' cannot be raised from opset %d, because %s; export the model "
                    "at opset 13 or later",
                    at->node->op_type, at->node->name ? at->node->name : "",
                    cal_model_opset(at->model), reason);
}

static cal_status batch_norm_9(const site *at)
{
    bool spatial = cal_attr_int(at->node, "spatial", 1);
    cal_attr_remove(at->node, "spatial");
    if (spatial)
        return CAL_OK;
    if (at->node->n_input != 5 || at->node->n_output != 1)
        return refuse(at, "it is in training mode");
    /* Statistics for each activation rather than each channel: plain broadcasting. */
    char *const *in = at->node->input;
    const char *epsilon = scalar(at, "epsilon", cal_attr_float(at->node, "epsilon", 1e-5F));
    const char *spread = apply(at, "Sqrt", CAL_NAMES(apply(at, "Add", CAL_NAMES(in[4], epsilon))));
    const char *gain = apply(at, "Div", CAL_NAMES(in[1], spread));
    const char *centred = apply(at, "Sub", CAL_NAMES(in[0], in[3]));
    become_add(at, apply(at, "Mul", CAL_NAMES(centred, gain)), in[2]);
    return CAL_OK;
}

static cal_status mean_variance_9(const site *at)
{
    bool across = cal_attr_int(at->node, "across_channels", 0);
    const int64_t *axes = across ? (int64_t[]){0, 1, 2, 3} : (int64_t[]){0, 2, 3};
    size_t count = across ? 4 : 3;
    bool divides = cal_attr_int(at->node, "normalize_variance", 1);
    at->node->n_attribute = 0;
    if (divides) {
        cal_attr_set_ints(at->model, at->node, "axes", axes, count);
        return CAL_OK;
    }
    /* Opset 18 changed the reductions, and this node is past their adapter. */
    cal_node *mean = add_node(at, "ReduceMean", CAL_NAMES(at->node->input[0]));
    if (at->opset < 18)
        cal_attr_set_ints(at->model, mean, "axes", axes, count);
    else
        cal_node_set_input(at->model, mean, 1, integers(at, "axes", axes, count));
    at->node->op_type = "Sub";
    set_input(at, 1, mean->output[0]);
    return CAL_OK;
}

static cal_status scan_9(const site *at)
{
    return refuse(at, "later versions have no batch axis");
}

static cal_status upsample_9(const site *at)
{
    const Onnx__AttributeProto *scales = cal_attr(at->node, "scales");
    if (!scales)
        return refuse(at, "it has no scales");
    cal_shape shape = {1, {(int64_t)scales->n_floats}};
    set_input(at, 1, constant(at, "scales", CAL_F32, shape, scales->floats));
    cal_attr_remove(at->node, "scales");
    return CAL_OK;
}

static cal_status affine_10(const site *at)
{
    const char *gain = scalar(at, "alpha", cal_attr_float(at->node, "alpha", 1));
    const char *product = apply(at, "Mul", CAL_NAMES(at->node->input[0], gain));
    become_add(at, product, scalar(at, "beta", cal_attr_float(at->node, "beta", 0)));
    return CAL_OK;
}

static cal_status image_scaler_10(const site *at)
{
    const Onnx__AttributeProto *bias = cal_attr(at->node, "bias");
    if (!bias)
        return refuse(at, "it has no bias");
    const char *gain = scalar(at, "scale", cal_attr_float(at->node, "scale", 1));
    const char *product = apply(at, "Mul", CAL_NAMES(at->node->input[0], gain));
    cal_shape shape = {3, {(int64_t)bias->n_floats, 1, 1}};
    become_add(at, product, constant(at, "bias", CAL_F32, shape, bias->floats));
    return CAL_OK;
}

static cal_status scale_10(const site *at)
{
    at->node->op_type = "Mul";
    float_to_input(at, "scale", 1, 1);
    return CAL_OK;
}

/* alpha * function(beta * x) */
static cal_status become_scaled(const site *at, const char *function)
{
    const char *beta = scalar(at, "beta", cal_attr_float(at->node, "beta", 1));
    const char *argument = apply(at, "Mul", CAL_NAMES(at->node->input[0], beta));
    cal_attr_remove(at->node, "beta");
    at->node->op_type = "Mul";
    set_input(at, 0, apply(at, function, CAL_NAMES(argument)));
    float_to_input(at, "alpha", 1, 1);
    return CAL_OK;
}

static cal_status scaled_tanh_10(const site *at)
{
    return become_scaled(at, "Tanh");
}

static cal_status parametric_softplus_10(const site *at)
{
    return become_scaled(at, "Softplus");
}

/* The border is left, top, right and bottom. A `scale` of height and width replaces the last two.
 */
static cal_status crop_10(const site *at)
{
    const Onnx__AttributeProto *border = cal_attr(at->node, "border");
    const Onnx__AttributeProto *size = cal_attr(at->node, "scale");
    if (!border || border->n_ints != 4)
        return refuse(at, "it has no border of four sides");
    int64_t starts[2], ends[2];
    for (size_t axis = 0; axis < 2; axis++) {
        starts[axis] = border->ints[1 - axis];
        int64_t cut = border->ints[3 - axis];
        if (size && size->n_ints == 2)
            (void)__builtin_add_overflow(starts[axis], size->ints[axis], &ends[axis]);
        else
            ends[axis] = cut > 0 ? -cut : INT64_MAX;
    }
    at->node->op_type = "Slice";
    at->node->n_attribute = 0;
    set_input(at, 1, integers(at, "starts", starts, 2));
    set_input(at, 2, integers(at, "ends", ends, 2));
    set_input(at, 3, integers(at, "axes", (int64_t[]){2, 3}, 2));
    return CAL_OK;
}

static cal_status dynamic_slice_10(const site *at)
{
    at->node->op_type = "Slice";
    return CAL_OK;
}

static cal_status slice_10(const site *at)
{
    integers_to_input(at, "starts", 1);
    integers_to_input(at, "ends", 2);
    integers_to_input(at, "axes", 3);
    return CAL_OK;
}

static cal_status top_k_10(const site *at)
{
    set_input(at, 1, integers(at, "k", &(int64_t){cal_attr_int(at->node, "k", 1)}, 1));
    cal_attr_remove(at->node, "k");
    return CAL_OK;
}

static cal_status clip_11(const site *at)
{
    float_to_input(at, "min", 1, -FLT_MAX);
    float_to_input(at, "max", 2, FLT_MAX);
    return CAL_OK;
}

static cal_status pad_11(const site *at)
{
    integers_to_input(at, "pads", 1);
    if (cal_attr(at->node, "value"))
        float_to_input(at, "value", 2, 0);
    return CAL_OK;
}

static void make_resize(const site *at, cal_node *node, const char *scales, const char *rounding)
{
    node->op_type = "Resize";
    cal_node_set_input(at->model, node, 1, "");
    cal_node_set_input(at->model, node, 2, scales);
    cal_attr_set_text(at->model, node, "coordinate_transformation_mode", "asymmetric");
    cal_attr_set_text(at->model, node, "nearest_mode", rounding);
}

static bool never_shrinks(const site *at)
{
    const cal_value *scales = cal_op_input(at->op, 1);
    if (!scales || !scales->constant || scales->dtype != CAL_F32)
        return false;
    cal_tensor view = cal_initializer_view(scales->constant);
    CAL_EACH (scale, (const float *)view.data, cal_shape_count(&view.shape))
        if (*scale < 1)
            return false;
    return true;
}

/* The old nearest mode rounds down on axes that grow and up on those that shrink. */
static cal_status resize_11(const site *at)
{
    const char *scales = cal_node_input(at->node, 1);
    if (!scales)
        return refuse(at, "it has no scales");
    if (cal_node_is(at->node, "Resize") && !cal_attr_is_text(at->node, "mode", "linear") &&
        !never_shrinks(at)) {
        const char *one = constant(at, "one", CAL_F32, (cal_shape){0}, &(float){1});
        cal_node *shrink = add_node(at, "Resize", CAL_NAMES(at->node->input[0]));
        make_resize(at, shrink, apply(at, "Min", CAL_NAMES(scales, one)), "ceil");
        set_input(at, 0, shrink->output[0]);
        scales = apply(at, "Max", CAL_NAMES(scales, one));
    }
    make_resize(at, at->node, scales, "floor");
    return CAL_OK;
}

static cal_status scatter_11(const site *at)
{
    at->node->op_type = "ScatterElements";
    return CAL_OK;
}

static cal_status dropout_12(const site *at)
{
    cal_attr_remove(at->node, "ratio");
    return CAL_OK;
}

/* The old operator works on all axes from `axis` on, as one. */
static cal_status softmax_13(const site *at)
{
    cal_node *node = at->node;
    const cal_value *input = cal_op_input(at->op, 0);
    int64_t axis = cal_attr_int(node, "axis", 1);
    int rank = input ? input->shape.rank : -1;
    cal_attr_set_int(at->model, node, "axis", -1);
    if (axis == -1 || (rank > 0 && axis == rank - 1))
        return CAL_OK;
    const char *shape = apply(at, "Shape", CAL_NAMES(node->input[0]));
    cal_node *flatten = add_node(at, "Flatten", CAL_NAMES(node->input[0]));
    cal_attr_set_int(at->model, flatten, "axis", axis);
    set_input(at, 0, flatten->output[0]);
    const char *flat = fresh(at, "flat");
    cal_graph_add_node(at->model, at->graph, "Reshape", CAL_NAMES(flat, shape), node->output[0]);
    cal_node_set_output(at->model, node, 0, flat);
    return CAL_OK;
}

/* The default is the same, but ONNX's checker fails on this version unless it is spelled out. */
static cal_status mean_variance_13(const site *at)
{
    if (!cal_attr(at->node, "axes"))
        cal_attr_set_ints(at->model, at->node, "axes", (int64_t[]){0, 2, 3}, 3);
    return CAL_OK;
}

/* The coordinates tf_half_pixel_for_nn are gone. Those of half_pixel are half a pixel less, which
 * another rounding makes up for. */
static cal_status resize_13(const site *at)
{
    static const char coordinates[] = "coordinate_transformation_mode", rounding[] = "nearest_mode";
    cal_node *node = at->node;
    if (!cal_attr_is_text(node, coordinates, "tf_half_pixel_for_nn"))
        return CAL_OK;
    bool nearest = !cal_attr(node, "mode") || cal_attr_is_text(node, "mode", "nearest");
    bool floors = cal_attr_is_text(node, rounding, "floor");
    bool rounds =
        !cal_attr(node, rounding) || cal_attr_is_text(node, rounding, "round_prefer_floor");
    if (!nearest || !(floors || rounds))
        return refuse(at, "later versions have nothing like tf_half_pixel_for_nn in this mode");
    cal_attr_set_text(at->model, node, coordinates, "half_pixel");
    cal_attr_set_text(at->model, node, rounding, floors ? "round_prefer_ceil" : "ceil");
    return CAL_OK;
}

static cal_status axes_to_input(const site *at)
{
    integers_to_input(at, "axes", 1);
    return CAL_OK;
}

static cal_status split_13(const site *at)
{
    integers_to_input(at, "split", 1);
    return CAL_OK;
}

static cal_status batch_norm_14(const site *at)
{
    for (size_t slot = 1; slot < at->node->n_output; slot++)
        if (*at->node->output[slot])
            return refuse(at, "it is in training mode");
    at->node->n_output = 1;
    return CAL_OK;
}

static cal_status roi_align_16(const site *at)
{
    cal_attr_set_text(at->model, at->node, "coordinate_transformation_mode", "output_half_pixel");
    return CAL_OK;
}

static cal_status split_18(const site *at)
{
    if (!cal_node_input(at->node, 1)) {
        at->node->n_input = 1;
        cal_attr_set_int(at->model, at->node, "num_outputs", (int64_t)at->node->n_output);
    }
    return CAL_OK;
}

static cal_status average_pool_19(const site *at)
{
    if (cal_pool_pads_unevenly(at->node))
        cal_pool_count_no_padding(at->model, at->graph, at->node, at->opset);
    return CAL_OK;
}

static cal_status dft_20(const site *at)
{
    int64_t axis = cal_attr_int(at->node, "axis", 1);
    set_input(at, 2, constant(at, "axis", CAL_I64, (cal_shape){0}, &axis));
    cal_attr_remove(at->node, "axis");
    return CAL_OK;
}

static cal_status grid_sample_20(const site *at)
{
    if (cal_attr_is_text(at->node, "mode", "bilinear"))
        cal_attr_set_text(at->model, at->node, "mode", "linear");
    if (cal_attr_is_text(at->node, "mode", "bicubic"))
        cal_attr_set_text(at->model, at->node, "mode", "cubic");
    return CAL_OK;
}

/* Scale and bias were given for each group, and now are for each channel. */
static cal_status group_norm_21(const site *at)
{
    if (at->node->n_input != 3)
        return refuse(at, "it lacks a scale or a bias");
    cal_node *channels = add_node(at, "Shape", CAL_NAMES(at->node->input[0]));
    cal_attr_set_int(at->model, channels, "start", 1);
    cal_attr_set_int(at->model, channels, "end", 2);
    int64_t groups = cal_attr_int(at->node, "num_groups", 1);
    const char *repeats =
        apply(at, "Div", CAL_NAMES(channels->output[0], integers(at, "groups", &groups, 1)));
    const char *column = integers(at, "column", (int64_t[]){-1, 1}, 2);
    for (size_t slot = 1; slot <= 2; slot++) {
        const char *tall = apply(at, "Reshape", CAL_NAMES(at->node->input[slot], column));
        const char *wide = apply(at, "Expand", CAL_NAMES(tall, repeats));
        set_input(at, slot, apply(at, "Reshape", CAL_NAMES(wide, channels->output[0])));
    }
    return CAL_OK;
}

static const struct {
    int version;
    const char *op_type;
    cal_status (*adapt)(const site *at);
} adapters[] = {
    {9, "BatchNormalization", batch_norm_9},
    {9, "MeanVarianceNormalization", mean_variance_9},
    {9, "Scan", scan_9},
    {9, "Upsample", upsample_9},
    {10, "Affine", affine_10},
    {10, "Crop", crop_10},
    {10, "DynamicSlice", dynamic_slice_10},
    {10, "ImageScaler", image_scaler_10},
    {10, "ParametricSoftplus", parametric_softplus_10},
    {10, "Scale", scale_10},
    {10, "ScaledTanh", scaled_tanh_10},
    {10, "Slice", slice_10},
    {10, "TopK", top_k_10},
    {11, "Clip", clip_11},
    {11, "Pad", pad_11},
    {11, "Resize", resize_11},
    {11, "Upsample", resize_11},
    {11, "Scatter", scatter_11},
    {12, "Dropout", dropout_12},
    {13, "Hardmax", softmax_13},
    {13, "LogSoftmax", softmax_13},
    {13, "Softmax", softmax_13},
    {13, "MeanVarianceNormalization", mean_variance_13},
    {13, "ReduceSum", axes_to_input},
    {13, "Resize", resize_13},
    {13, "Squeeze", axes_to_input},
    {13, "Unsqueeze", axes_to_input},
    {13, "Split", split_13},
    {14, "BatchNormalization", batch_norm_14},
    {16, "RoiAlign", roi_align_16},
    {18, "ReduceL1", axes_to_input},
    {18, "ReduceL2", axes_to_input},
    {18, "ReduceLogSum", axes_to_input},
    {18, "ReduceLogSumExp", axes_to_input},
    {18, "ReduceMax", axes_to_input},
    {18, "ReduceMean", axes_to_input},
    {18, "ReduceMin", axes_to_input},
    {18, "ReduceProd", axes_to_input},
    {18, "ReduceSumSquare", axes_to_input},
    {18, "Split", split_18},
    {19, "AveragePool", average_pool_19},
    {20, "DFT", dft_20},
    {20, "GridSample", grid_sample_20},
    {21, "GroupNormalization", group_norm_21},
};

static int ir_version_for(int opset)
{
    static const int first_opset[] = {
        [8] = 15, [9] = 19, [10] = 21, [11] = 23, [12] = 24, [13] = 25, [14] = 28};
    int version = (int)CAL_COUNT(first_opset) - 1;
    while (first_opset[version] > opset)
        version--;
    return version;
}

bool cal_opset_needs_types(const cal_model *model)
{
    int opset = cal_model_opset(model);
    CAL_OWNED(cal_index) index = cal_index_create(model);
    CAL_EACH (op, index->ops, index->op_count) {
        if (opset < 11 && cal_node_is_any(op->node, CAL_NAMES("Clip", "Pad")))
            return true;
        if (opset < 13 && cal_attr_int(op->node, "axis", 1) != -1 &&
            cal_node_is_any(op->node, CAL_NAMES("Softmax", "LogSoftmax", "Hardmax")))
            return true;
    }
    return false;
}

cal_status cal_opset_raise(cal_model *model, int opset, cal_error *err)
{
    opset = CAL_MAX(opset, CAL_LEAST_OPSET);
    cal_model_import(model, "", opset);
    int from = cal_model_opset(model);
    if (from < OLDEST_OPSET || opset > CAL_MAX(from, NEWEST_OPSET))
        return cal_fail(err, CAL_INVALID, "unsupported_model",
                        "a model cannot be raised from opset %d to %d: calibd takes opsets from %d "
                        "and raises them up to %d. Export the model at opset 13 or later",
                        from, opset, OLDEST_OPSET, NEWEST_OPSET);
    model->proto->has_ir_version = true;
    model->proto->ir_version =
        CAL_MAX(model->proto->ir_version, ir_version_for(CAL_MAX(from, opset)));
    if (from >= opset)
        return CAL_OK;

    CAL_OWNED(cal_index) index = cal_index_create(model);
    CAL_EACH (op, index->ops, index->op_count)
        CAL_EACH (adapter, adapters, CAL_COUNT(adapters))
            if (adapter->version > from && adapter->version <= opset && op->node->n_input &&
                op->node->n_output && cal_node_is(op->node, adapter->op_type))
                CAL_TRY(adapter->adapt(&(site){model, op->graph, op->node, op, opset, err}));
    CAL_EACH (import, model->proto->opset_import, model->proto->n_opset_import)
        if (cal_domain_is_default((*import)->domain)) {
            (*import)->domain = "";
            (*import)->version = opset;
        }
    cal_model_tidy(model);
    return CAL_OK;
}
