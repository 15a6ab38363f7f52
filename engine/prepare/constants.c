/* Brings every way of storing a constant to one: a dense initializer that is not an input. */
#include "engine/prepare/passes.h"

#include <string.h>

static bool flat_position(const cal_tensor *indices, size_t nth, const cal_shape *shape,
                          size_t *out)
{
    const int64_t *values = indices->data;
    if (indices->shape.rank == 1) {
        *out = (size_t)values[nth];
        return *out < cal_shape_count(shape);
    }
    *out = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t coordinate = values[nth * (size_t)shape->rank + (size_t)axis];
        if (coordinate < 0 || coordinate >= shape->dims[axis])
            return false;
        *out = *out * (size_t)shape->dims[axis] + (size_t)coordinate;
    }
    return true;
}

static bool read_dense_shape(const Onnx__SparseTensorProto *sparse, cal_shape *shape)
{
    int64_t count = 1;
    if (sparse->n_dims > CAL_MAX_RANK)
        return false;
    CAL_EACH (dim, sparse->dims, sparse->n_dims) {
        if (*dim < 0 || __builtin_mul_overflow(count, *dim, &count) || count > INT32_MAX)
            return false;
        shape->dims[shape->rank++] = *dim;
    }
    return true;
}

static cal_status add_dense(cal_model *model, cal_graph *graph,
                            const Onnx__SparseTensorProto *sparse, const char *name, cal_error *err)
{
    cal_tensor values = cal_initializer_view(sparse->values), indices = {0};
    cal_tensor dense = {.name = name ? name : "", .dtype = values.dtype};
    size_t count = cal_shape_count(&values.shape), item_bytes = cal_dtype_bytes(values.dtype);
    if (sparse->indices)
        indices = cal_initializer_view(sparse->indices);
    bool valid =
        item_bytes && indices.dtype == CAL_I64 && read_dense_shape(sparse, &dense.shape) &&
        cal_shape_count(&indices.shape) == count * (indices.shape.rank == 1 ? 1 : sparse->n_dims);
    if (valid) {
        dense.data = cal_arena_try_alloc(model->arena, cal_tensor_bytes(&dense) + 1, 1, err);
        if (!dense.data)
            return CAL_NO_MEMORY;
    }
    for (size_t i = 0, at = 0; valid && i < count; i++) {
        valid = flat_position(&indices, i, &dense.shape, &at);
        if (valid)
            memcpy((char *)dense.data + at * item_bytes, (char *)values.data + i * item_bytes,
                   item_bytes);
    }
    if (!valid)
        return cal_fail(err, CAL_INVALID, "unsupported_model",
                        "the sparse tensor '%s' needs a sound shape and int64 indices within it; "
                        "store it densely",
                        dense.name);
    cal_graph_add_initializer(model, graph, &dense);
    return CAL_OK;
}

/* The value of a Constant that is given as numbers. Its dtype is undefined for any other. */
static cal_tensor listed_value(Onnx__AttributeProto *value)
{
    if (cal_equal(value->name, "value_float"))
        return (cal_tensor){.dtype = CAL_F32, .data = &value->f};
    if (cal_equal(value->name, "value_int"))
        return (cal_tensor){.dtype = CAL_I64, .data = &value->i};
    if (cal_equal(value->name, "value_floats"))
        return (cal_tensor){NULL, CAL_F32, {1, {(int64_t)value->n_floats}}, value->floats};
    if (cal_equal(value->name, "value_ints"))
        return (cal_tensor){NULL, CAL_I64, {1, {(int64_t)value->n_ints}}, value->ints};
    return (cal_tensor){0};
}

static bool is_output(const cal_graph *graph, const char *name)
{
    CAL_EACH (output, graph->output, graph->n_output)
        if (cal_equal((*output)->name, name))
            return true;
    return false;
}

/* Clears *keep if the node is no longer needed. */
static cal_status store_constant(cal_model *model, cal_graph *graph, cal_node *node, bool *keep,
                                 cal_error *err)
{
    Onnx__AttributeProto *value = node->attribute[0];
    cal_tensor listed = listed_value(value);
    if (!value->t && !value->sparse_tensor && listed.dtype == CAL_UNDEFINED)
        return CAL_OK;
    char *name = node->output[0];
    *keep = is_output(graph, name);
    if (*keep) {
        name = cal_model_fresh_name(model, "%s/value", name);
        node->op_type = "Identity";
        node->n_attribute = 0;
        cal_node_set_input(model, node, 0, name);
    }
    if (value->sparse_tensor)
        return add_dense(model, graph, value->sparse_tensor, name, err);
    if (value->t) {
        value->t->name = name;
        CAL_APPEND(model, graph, initializer, value->t);
    } else {
        listed.name = name;
        cal_graph_add_initializer(model, graph, &listed);
    }
    return CAL_OK;
}

static void drop_stored_inputs(cal_graph *graph, const cal_map *optional)
{
    CAL_SCOPED(cal_map) stored = {0};
    CAL_EACH (initializer, graph->initializer, graph->n_initializer)
        cal_map_put(&stored, (*initializer)->name, *initializer);
    size_t kept = 0;
    CAL_EACH (input, graph->input, graph->n_input)
        if (!cal_map_has(&stored, (*input)->name) || cal_map_has(optional, (*input)->name))
            graph->input[kept++] = *input;
    graph->n_input = kept;

    /* Of two initializers with one name, the runtime takes the later. */
    kept = 0;
    CAL_EACH (initializer, graph->initializer, graph->n_initializer)
        if (cal_map_get(&stored, (*initializer)->name) == *initializer)
            graph->initializer[kept++] = *initializer;
    graph->n_initializer = kept;
}

static cal_status gather(cal_model *model, cal_graph *graph, const cal_map *optional,
                         cal_error *err)
{
    CAL_EACH (sparse, graph->sparse_initializer, graph->n_sparse_initializer)
        CAL_TRY(add_dense(model, graph, *sparse, (*sparse)->values->name, err));
    graph->n_sparse_initializer = 0;
    drop_stored_inputs(graph, optional);
    size_t kept = 0;
    CAL_EACH (node, graph->node, graph->n_node) {
        bool keep = true;
        if (cal_node_is(*node, "Constant") && (*node)->n_attribute == 1 && (*node)->n_output == 1)
            CAL_TRY(store_constant(model, graph, *node, &keep, err));
        if (keep)
            graph->node[kept++] = *node;
    }
    graph->n_node = kept;
    return CAL_OK;
}

cal_status cal_gather_constants(cal_model *model, const cal_map *optional, cal_error *err)
{
    size_t count = 0;
    CAL_AUTO cal_graph **graphs = cal_model_graphs(model, &count);
    CAL_EACH (graph, graphs, count)
        CAL_TRY(gather(model, *graph, graph == graphs ? optional : &(cal_map){0}, err));
    /* Before IR version 4 an initializer had to be an input. */
    model->proto->ir_version = CAL_MAX(model->proto->ir_version, 4);
    return CAL_OK;
}
