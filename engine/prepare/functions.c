#include "engine/graph/store.h"
#include "engine/prepare/passes.h"

#include <string.h>

/* Fields that are newer than the schema which calibd is built with. */
enum { NODE_OVERLOAD = 8, FUNCTION_ATTRIBUTE_DEFAULT = 11, FUNCTION_OVERLOAD = 13 };

/* Functions that call each other can multiply a small file into any number of nodes. */
enum { MAX_CALL_DEPTH = 64, MAX_INLINED_NODES = 1000000 };

typedef struct {
    cal_model *model;
    const cal_limits *limits;
    size_t node_count;
    cal_error *err;
} inliner;

typedef struct {
    cal_model *model;
    const char *prefix;
    cal_map names; /* the function's to the graph's */
} call_frame;

static bool same_bytes(ProtobufCBinaryData a, ProtobufCBinaryData b)
{
    return a.len == b.len && (!a.len || !memcmp(a.data, b.data, a.len));
}

static const Onnx__FunctionProto *find_function(const cal_model *model, const cal_node *node)
{
    CAL_EACH (item, model->proto->functions, model->proto->n_functions) {
        const Onnx__FunctionProto *function = *item;
        if (cal_equal(function->name, node->op_type) &&
            (cal_domain_is_default(node->domain) ? cal_domain_is_default(function->domain)
                                                 : cal_equal(function->domain, node->domain)) &&
            same_bytes(cal_message_unknown(function, FUNCTION_OVERLOAD, 0),
                       cal_message_unknown(node, NODE_OVERLOAD, 0)))
            return function;
    }
    return NULL;
}

static void translate(call_frame *frame, char **name)
{
    if (!*name || !**name)
        return;
    if (!cal_map_has(&frame->names, *name))
        cal_map_put(&frame->names, *name,
                    cal_model_fresh_name(frame->model, "%s/%s", frame->prefix, *name));
    *name = cal_map_get(&frame->names, *name);
}

static bool translate_message(void *user, ProtobufCMessage *message)
{
    call_frame *frame = user;
    if (message->descriptor == &onnx__node_proto__descriptor) {
        cal_node *node = (cal_node *)message;
        CAL_EACH (name, node->input, node->n_input)
            translate(frame, name);
        CAL_EACH (name, node->output, node->n_output)
            translate(frame, name);
        node->name = cal_model_fresh_name(frame->model, "%s/%s", frame->prefix,
                                          node->name && *node->name ? node->name : node->op_type);
    } else if (message->descriptor == &onnx__value_info_proto__descriptor) {
        translate(frame, &((Onnx__ValueInfoProto *)message)->name);
    } else if (message->descriptor == &onnx__tensor_proto__descriptor) {
        translate(frame, &((cal_initializer *)message)->name);
    }
    return true;
}

static cal_status find_default(inliner *work, const Onnx__FunctionProto *function, const char *name,
                               Onnx__AttributeProto **out)
{
    for (size_t nth = 0;; nth++) {
        ProtobufCBinaryData field = cal_message_unknown(function, FUNCTION_ATTRIBUTE_DEFAULT, nth);
        if (!field.data)
            return CAL_OK;
        void *attribute = NULL;
        CAL_TRY(cal_message_parse(&onnx__attribute_proto__descriptor, field.data, field.len,
                                  work->limits->protobuf_depth, work->model->arena, &attribute,
                                  work->err));
        if (cal_equal(((Onnx__AttributeProto *)attribute)->name, name)) {
            *out = attribute;
            return cal_model_admit(work->model, attribute, work->err);
        }
    }
}

static cal_status bind_attributes(inliner *work, const Onnx__FunctionProto *function,
                                  const cal_node *call, cal_node *node)
{
    size_t kept = 0;
    CAL_EACH (slot, node->attribute, node->n_attribute) {
        Onnx__AttributeProto *attribute = *slot;
        const char *parameter = attribute->ref_attr_name;
        if (parameter && *parameter) {
            Onnx__AttributeProto *value = cal_attr(call, parameter);
            if (!value)
                CAL_TRY(find_default(work, function, parameter, &value));
            if (!value)
                continue;
            attribute = cal_message_clone(work->model->arena, value);
            attribute->name = (*slot)->name;
        }
        node->attribute[kept++] = attribute;
    }
    node->n_attribute = kept;
    return CAL_OK;
}

static void bind_operands(call_frame *frame, const Onnx__FunctionProto *function,
                          const cal_node *call, cal_graph *body)
{
    for (size_t i = 0; i < function->n_input; i++)
        cal_map_put(&frame->names, function->input[i], i < call->n_input ? call->input[i] : "");
    for (size_t i = 0; i < CAL_MIN(function->n_output, call->n_output); i++) {
        const char *bound = cal_map_get(&frame->names, function->output[i]);
        if (*call->output[i] && bound)
            cal_graph_add_node(frame->model, body, "Identity", CAL_NAMES(bound), call->output[i]);
        else if (*call->output[i])
            cal_map_put(&frame->names, function->output[i], call->output[i]);
    }
}

/* Fills `body` with the function's nodes as this call runs them. */
static cal_status instantiate(inliner *work, const Onnx__FunctionProto *function,
                              const cal_node *call, cal_graph *body)
{
    cal_model *model = work->model;
    call_frame frame = {.model = model, .prefix = call->name};
    if (!call->name || !*call->name)
        frame.prefix = cal_model_fresh_name(model, "%s", call->op_type);
    bind_operands(&frame, function, call, body);
    CAL_EACH (original, function->node, function->n_node) {
        cal_node *node = cal_message_clone(model->arena, *original);
        cal_message_walk(node, translate_message, &frame);
        CAL_APPEND(model, body, node, node);
    }
    cal_map_clear(&frame.names);
    CAL_EACH (import, function->opset_import, function->n_opset_import)
        cal_model_import(model, (*import)->domain, (int)(*import)->version);

    size_t count = 0;
    CAL_AUTO cal_node **nodes = cal_message_collect(body, &onnx__node_proto__descriptor, &count);
    work->node_count += count + 1;
    CAL_EACH (node, nodes, count)
        CAL_TRY(bind_attributes(work, function, call, *node));
    return CAL_OK;
}

/* Appends the nodes to `graph`, with every call replaced by its body. */
static cal_status expand(inliner *work, cal_node **nodes, size_t count, cal_graph *graph, int depth)
{
    if (depth > MAX_CALL_DEPTH || work->node_count > MAX_INLINED_NODES)
        return cal_fail(work->err, CAL_TOO_LARGE, "model_too_large",
                        "the model's functions call themselves, nest over %d deep or expand to "
                        "over %d nodes; export it without functions",
                        MAX_CALL_DEPTH, MAX_INLINED_NODES);
    CAL_EACH (node, nodes, count) {
        const Onnx__FunctionProto *function = find_function(work->model, *node);
        if (function) {
            cal_graph body = ONNX__GRAPH_PROTO__INIT;
            CAL_TRY(instantiate(work, function, *node, &body));
            CAL_TRY(expand(work, body.node, body.n_node, graph, depth + 1));
            continue;
        }
        CAL_APPEND(work->model, graph, node, *node);
        CAL_EACH (attribute, (*node)->attribute, (*node)->n_attribute) {
            cal_graph *inner = (*attribute)->g;
            if (!inner)
                continue;
            cal_graph before = *inner;
            inner->n_node = 0;
            inner->node = NULL;
            CAL_TRY(expand(work, before.node, before.n_node, inner, depth + 1));
        }
    }
    return CAL_OK;
}

cal_status cal_inline_functions(cal_model *model, const cal_limits *limits, cal_error *err)
{
    if (!model->proto->n_functions)
        return CAL_OK;
    /* Asking for a name makes the model note those in use, while its nodes are still in place. */
    cal_model_fresh_name(model, "inlined");
    inliner work = {.model = model, .limits = limits, .err = err};
    cal_graph *graph = model->proto->graph, before = *graph;
    graph->n_node = 0;
    graph->node = NULL;
    CAL_TRY(expand(&work, before.node, before.n_node, graph, 0));
    model->proto->n_functions = 0;
    return CAL_OK;
}
