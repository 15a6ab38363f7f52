#include "engine/runtime/unknown.h"

#include "engine/graph/edit.h"
#include "engine/graph/index.h"
#include "engine/runtime/library.h"

#include <string.h>

static bool is_foreign(const cal_model *model, const char *domain)
{
    if (cal_domain_is_default(domain) || cal_equal(domain, CAL_DOMAIN))
        return false;
    for (const char *const *own =
             CAL_NAMES("ai.onnx.ml", "ai.onnx.preview", "com.microsoft", "com.ms.");
         *own; own++)
        if (!strncmp(domain, *own, strlen(*own)))
            return cal_equal(domain, "com.microsoft.extensions");
    CAL_EACH (function, model->proto->functions, model->proto->n_functions)
        if (cal_equal((*function)->domain, domain))
            return false;
    return true;
}

const cal_node *cal_find_unknown_operator(const cal_model *model)
{
    bool imports = false;
    CAL_EACH (import, model->proto->opset_import, model->proto->n_opset_import)
        imports |= is_foreign(model, (*import)->domain);
    if (!imports || cal_library_path(CAL_CUSTOM_OPERATORS_VARIABLE))
        return NULL;
    size_t count = 0;
    CAL_AUTO cal_node **nodes =
        cal_message_collect(model->proto->graph, &onnx__node_proto__descriptor, &count);
    CAL_EACH (node, nodes, count)
        if (is_foreign(model, (*node)->domain))
            return *node;
    return NULL;
}

cal_status cal_fail_unknown_operator(const cal_node *node, const char *need, cal_error *err)
{
    return cal_fail(err, CAL_INVALID, "custom_operator",
                    "the model has the custom operator %.100s of '%.100s', whose library is needed "
                    "%s; start calibd with --custom-operators naming it",
                    node->op_type, node->domain, need);
}

/* How many of the operator's first inputs have the type of its first output. */
static size_t inputs_of_one_type(const cal_node *node)
{
    if (cal_node_is_any(node, CAL_NAMES("Add", "Sub", "Mul", "Div", "Sum", "Min", "Max", "Concat",
                                        "MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose", "Clip",
                                        "PRelu", "LayerNormalization", "InstanceNormalization")))
        return node->n_input;
    if (cal_node_is_any(node, CAL_NAMES("LSTM", "GRU", "RNN")))
        return CAL_MIN(node->n_input, 2);
    bool keeps_type =
        !strncmp(node->op_type, "Reduce", strlen("Reduce")) || strstr(node->op_type, "Pool") ||
        cal_node_is_any(node, CAL_NAMES("Identity", "Reshape", "Transpose", "Flatten", "Squeeze",
                                        "Unsqueeze", "Expand", "Slice", "Split", "Gather", "Pad",
                                        "Resize", "Dropout", "BatchNormalization", "Relu",
                                        "LeakyRelu", "Gelu", "Sigmoid", "Tanh", "Softmax",
                                        "LogSoftmax", "Pow", "Sqrt", "Erf", "Exp", "Neg"));
    return keeps_type ? CAL_MIN(node->n_input, 1) : 0;
}

/* Passes types from readers back to what they read. A guess would not do, because the runtime would
 * take a wrong one for a fact, and so might the result. */
static void deduce_types(const cal_index *index)
{
    for (size_t id = index->op_count; id-- > 0;) {
        const cal_op *op = &index->ops[id];
        size_t count = inputs_of_one_type(op->node);
        cal_dtype dtype = op->outputs[0] ? op->outputs[0]->dtype : CAL_UNDEFINED;
        CAL_EACH (input, op->inputs, count)
            dtype = *input && (*input)->dtype != CAL_UNDEFINED ? (*input)->dtype : dtype;
        CAL_EACH (input, op->inputs, count)
            if (*input)
                (*input)->dtype = dtype;
    }
}

static cal_status make_input(cal_model *model, const cal_value *value, cal_error *err)
{
    bool typed = value->dtype != CAL_UNDEFINED;
    bool needs_type = value->is_output;
    CAL_EACH (use, value->uses, value->use_count) {
        const cal_node *reader = use->op->node;
        if (!cal_equal(reader->domain, CAL_DOMAIN))
            needs_type |= !is_foreign(model, reader->domain) && !cal_node_is(reader, "Shape");
        else if (!typed) /* a probe would report the stand-in below */
            cal_graph_remove_node(use->op->graph, reader);
    }
    if (!typed && needs_type)
        return cal_fail_unknown_operator(
            value->producer->node, "to tell its result's type, which the model leaves out", err);
    CAL_APPEND(
        model, model->proto->graph, input,
        cal_value_info_create(model, value->name, typed ? value->dtype : CAL_F32, &value->shape));
    return CAL_OK;
}

cal_status cal_cut_unknown_operators(cal_model *model, cal_error *err)
{
    if (!cal_find_unknown_operator(model))
        return CAL_OK;
    CAL_OWNED(cal_index) index = cal_index_create(model);
    deduce_types(index);
    CAL_EACH (op, index->ops, index->op_count) {
        if (!is_foreign(model, op->node->domain))
            continue;
        CAL_EACH (output, op->outputs, op->node->n_output)
            if (*output)
                CAL_TRY(make_input(model, *output, err));
        cal_graph_remove_node(op->graph, op->node);
    }
    return CAL_OK;
}
