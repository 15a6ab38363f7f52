#include "engine/graph/edit.h"
#include "engine/graph/private.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

cal_model *cal_model_allocate(void)
{
    cal_model *model = cal_alloc(1, sizeof *model);
    model->arena = cal_arena_create();
    model->private = cal_arena_alloc(model->arena, 1, sizeof *model->private);
    return model;
}

cal_model *cal_model_create_like(const cal_model *like)
{
    cal_model *model = cal_model_allocate();
    model->private->origin = like;
    model->proto = CAL_MESSAGE(model, model_proto);
    model->proto->has_ir_version = true;
    model->proto->ir_version = like->proto->ir_version;
    CAL_EACH (import, like->proto->opset_import, like->proto->n_opset_import)
        cal_model_import(model, (*import)->domain, (int)(*import)->version);
    model->proto->graph = CAL_MESSAGE(model, graph_proto);
    model->proto->graph->name = "main";
    return model;
}

cal_model *cal_model_clone(const cal_model *model)
{
    cal_model *copy = cal_model_allocate();
    copy->private->origin = model;
    copy->proto = cal_message_clone(copy->arena, model->proto);
    return copy;
}

void cal_model_free(cal_model *model)
{
    if (!model)
        return;
    struct cal_model_private *private = model->private;
    CAL_EACH (file, private->files, private->file_count)
        cal_mapping_clear(&file->mapping);
    CAL_EACH (block, private->blocks, private->block_count)
        free(*block);
    free(private->files);
    free(private->blocks);
    free(private->arrays);
    cal_map_clear(&private->names);
    cal_arena_free(model->arena);
    free(model);
}

void cal_model_adopt(cal_model *model, void *block)
{
    CAL_PUSH(model->private->blocks, model->private->block_count, block);
}

/* protobuf-c arrays record no capacity, so the model remembers it for the few long ones. */
void *cal_model_grow(cal_model *model, void *items, size_t count)
{
    enum { SHORT_ARRAY = 16 };
    struct cal_model_private *private = model->private;
    for (size_t i = private->array_count; i-- > 0;)
        if (private->arrays[i].items == items && count < private->arrays[i].capacity)
            return items;
    size_t capacity = count < SHORT_ARRAY ? count + 1 : 2 * count;
    void *larger = cal_arena_alloc(model->arena, capacity, sizeof(void *));
    if (count)
        memcpy(larger, items, count * sizeof(void *));
    if (count >= SHORT_ARRAY)
        CAL_PUSH(private->arrays, private->array_count, (cal_roomy_array){larger, capacity});
    return larger;
}

bool cal_domain_is_default(const char *domain)
{
    return !domain || !*domain || cal_equal(domain, "ai.onnx");
}

static const Onnx__OperatorSetIdProto *find_import(const cal_model *model, const char *domain)
{
    CAL_EACH (import, model->proto->opset_import, model->proto->n_opset_import)
        if (cal_domain_is_default(domain) ? cal_domain_is_default((*import)->domain)
                                          : cal_equal((*import)->domain, domain))
            return *import;
    return NULL;
}

int cal_model_opset(const cal_model *model)
{
    const Onnx__OperatorSetIdProto *import = find_import(model, "");
    return import ? (int)import->version : 0;
}

void cal_model_import(cal_model *model, const char *domain, int version)
{
    if (find_import(model, domain))
        return;
    Onnx__OperatorSetIdProto *import = CAL_MESSAGE(model, operator_set_id_proto);
    import->domain = cal_arena_format(model->arena, "%s", domain ? domain : "");
    import->has_version = true;
    import->version = version;
    CAL_APPEND(model, model->proto, opset_import, import);
}

cal_graph **cal_model_graphs(const cal_model *model, size_t *count)
{
    return cal_message_collect(model->proto->graph, &onnx__graph_proto__descriptor, count);
}

cal_port cal_port_of(const Onnx__ValueInfoProto *info)
{
    cal_port port = {.name = info->name, .shape.rank = -1};
    if (!info->type || info->type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
        return port;
    port.dtype = (cal_dtype)info->type->tensor_type->elem_type;
    const Onnx__TensorShapeProto *shape = info->type->tensor_type->shape;
    if (!shape || shape->n_dim > CAL_MAX_RANK)
        return port;
    port.shape.rank = (int)shape->n_dim;
    for (size_t i = 0; i < shape->n_dim; i++) {
        const Onnx__TensorShapeProto__Dimension *dim = shape->dim[i];
        bool fixed = dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
        port.shape.dims[i] = fixed && dim->dim_value >= 0 ? dim->dim_value : -1;
    }
    return port;
}

cal_port *cal_model_inputs(const cal_model *model, size_t *count)
{
    const cal_graph *graph = model->proto->graph;
    CAL_SCOPED(cal_map) stored = {0};
    CAL_EACH (initializer, graph->initializer, graph->n_initializer)
        cal_map_put(&stored, (*initializer)->name, *initializer);
    cal_port *ports = cal_alloc(graph->n_input + 1, sizeof *ports);
    *count = 0;
    CAL_EACH (input, graph->input, graph->n_input)
        if (!cal_map_has(&stored, (*input)->name))
            ports[(*count)++] = cal_port_of(*input);
    return ports;
}

cal_port *cal_model_outputs(const cal_model *model, size_t *count)
{
    const cal_graph *graph = model->proto->graph;
    cal_port *ports = cal_alloc(graph->n_output + 1, sizeof *ports);
    for (size_t i = 0; i < graph->n_output; i++)
        ports[i] = cal_port_of(graph->output[i]);
    *count = graph->n_output;
    return ports;
}

static void note_name(cal_map *names, const char *name)
{
    if (name && !cal_map_has(names, name))
        cal_map_put(names, name, NULL);
}

static bool note_names(void *names, ProtobufCMessage *message)
{
    if (message->descriptor == &onnx__node_proto__descriptor) {
        const cal_node *node = (cal_node *)message;
        note_name(names, node->name);
        CAL_EACH (output, node->output, node->n_output)
            note_name(names, *output);
    } else if (message->descriptor == &onnx__tensor_proto__descriptor) {
        note_name(names, ((cal_initializer *)message)->name);
    } else if (message->descriptor == &onnx__value_info_proto__descriptor) {
        note_name(names, ((Onnx__ValueInfoProto *)message)->name);
    }
    return true;
}

char *cal_model_keep_name(cal_model *model, const char *name)
{
    char *copy = cal_arena_copy(model->arena, name, strlen(name) + 1, 1);
    if (model->private->names.count)
        note_name(&model->private->names, copy);
    return copy;
}

char *cal_model_fresh_name(cal_model *model, const char *format, ...)
{
    cal_map *names = &model->private->names;
    if (!names->count) {
        note_name(names, "");
        cal_message_walk(model->proto->graph, note_names, names);
    }
    CAL_AUTO char *wanted = NULL;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&wanted, format, arguments) < 0)
        exit(CAL_EXIT_NO_MEMORY);
    va_end(arguments);
    if (!cal_map_has(names, wanted))
        return cal_model_keep_name(model, wanted);

    /* A taken name maps to the last suffix that was tried for it. */
    size_t *suffix = cal_map_get(names, wanted);
    if (!suffix) {
        suffix = cal_arena_alloc(model->arena, 1, sizeof *suffix);
        cal_map_put(names, cal_model_keep_name(model, wanted), suffix);
    }
    for (;;) {
        CAL_AUTO char *name = cal_format("%s_%zu", wanted, ++*suffix);
        if (!cal_map_has(names, name))
            return cal_model_keep_name(model, name);
    }
}
