/* Some models spend real time on tensors that depend only on the shapes of their inputs, as when a
 * vision transformer resizes its table of positions. That work goes into an If. One branch does it
 * for the sizes that the samples had, as constants, so the runtime folds it as it loads. The other
 * does it as before, for any other sizes. */
#include "engine/passes/refusals.h"

#include "engine/data/formats/cast.h"
#include "engine/runtime/session.h"
#include "engine/stats/record.h"

enum { MOST_KEY_VALUES = 16, LEAST_RESULT_VALUES = 16384 };

/* The operators that make one costly result. All that they read from outside is constants and keys,
 * which are short lists of sizes. */
typedef struct {
    const cal_value *result;
    const bool *is_key; /* by value */
    const cal_op **ops; /* each after those that it reads */
    size_t op_count;
    const cal_value **keys;
    size_t key_count;
    cal_map seen;
    size_t own_costs, shared_costs; /* its costly operators that only it needs, and the others */
} cone;

static void cone_clear(cone *self)
{
    free(self->ops);
    free(self->keys);
    cal_map_clear(&self->seen);
}

/* By value. What follows from the shape of a table inside a cone is no key, since the table would
 * have to be made outside the If as well. The caller frees the array. */
static bool *find_keys(const cal_index *index, const bool *from_data)
{
    bool *is_key = cal_alloc(index->value_count, sizeof *is_key);
    CAL_AUTO bool *needs_table = cal_alloc(index->value_count, sizeof *needs_table);
    CAL_EACH (op, index->ops, index->op_count)
        CAL_EACH (output, op->outputs, op->node->n_output) {
            const cal_value *value = *output;
            if (!value || from_data[value->id])
                continue;
            const cal_shape *shape = &value->shape;
            needs_table[value->id] = shape->rank > 1;
            CAL_EACH (input, op->inputs, op->node->n_input)
                needs_table[value->id] |= *input && needs_table[(*input)->id];
            bool is_short = shape->rank == 0 || (shape->rank == 1 && shape->dims[0] > 0 &&
                                                 shape->dims[0] <= MOST_KEY_VALUES);
            is_key[value->id] = value->dtype == CAL_I64 && !needs_table[value->id] &&
                                (is_short || cal_role_of(op) == CAL_ROLE_SHAPE);
        }
    return is_key;
}

/* Anything else only moves or adds values, which takes about as long as leaving an If. */
static bool is_costly(const cal_op *op)
{
    return cal_node_is_any(op->node, CAL_NAMES("Resize", "GridSample", "Sin", "Cos", "MatMul",
                                               "Gemm", "Einsum", "Conv"));
}

/* `is_own` says that nothing outside the cone needs the value. */
static void gather(cone *self, const cal_value *value, bool is_own)
{
    if (!value || value->constant || cal_map_has(&self->seen, value->name))
        return;
    cal_map_put(&self->seen, value->name, NULL);
    if (self->is_key[value->id]) {
        CAL_PUSH(self->keys, self->key_count, value);
        return;
    }
    const cal_op *op = value->producer;
    CAL_EACH (output, op->outputs, op->node->n_output)
        if (*output)
            cal_map_put(&self->seen, (*output)->name, NULL);
    CAL_EACH (input, op->inputs, op->node->n_input)
        gather(self, *input, is_own && cal_value_sole_reader(*input));
    *(is_own ? &self->own_costs : &self->shared_costs) += is_costly(op);
    CAL_PUSH(self->ops, self->op_count, op);
}

/* Spreading a result over the batch stays outside, so that the If serves batches of any size. */
static bool may_join(const cal_editor *self, const bool *from_data, const cal_op *op)
{
    return op->graph == self->graph && op->outputs[0] && !from_data[op->outputs[0]->id] &&
           !cal_node_is_any(op->node, CAL_NAMES("Expand", "Tile"));
}

static bool is_result(const cal_editor *self, const bool *from_data, const cal_value *value)
{
    if (!cal_is_activation(value) || !value->producer || value->is_output ||
        !may_join(self, from_data, value->producer))
        return false;
    CAL_EACH (use, value->uses, value->use_count)
        if (!may_join(self, from_data, use->op))
            return true;
    return false;
}

/* Inputs in the samples' shapes, which must all have been alike but for the size of their batch.
 * They hold the samples' greatest value, since a model may divide by a length that it is given. */
static cal_status make_inputs(const cal_editor *self, cal_tensors *out, cal_error *err)
{
    size_t count = 0;
    CAL_AUTO cal_port *ports = cal_model_inputs(self->model, &count);
    CAL_EACH (port, ports, count) {
        const cal_input_stats *seen = cal_stats_find_input(self->job->stats, port->name);
        cal_shape shape = seen ? seen->shape : (cal_shape){.rank = -1};
        bool alike = shape.rank >= 0 && cal_dtype_is_castable(port->dtype);
        for (int axis = 1; axis < shape.rank; axis++)
            alike &= shape.dims[axis] >= 0;
        if (!alike)
            return CAL_INVALID;
        shape.dims[0] = shape.dims[0] < 0 ? 1 : shape.dims[0];
        cal_tensor *input = NULL;
        CAL_TRY(cal_tensors_add(out, port->name, port->dtype, &shape, &input, err));
        for (size_t at = 0; at < cal_tensor_bytes(input); at += cal_dtype_bytes(port->dtype))
            cal_cast(CAL_F32, &seen->range.high, port->dtype, (char *)input->data + at, 1,
                     &(double){0});
    }
    return CAL_OK;
}

/* Runs as much of the model as the cones' keys and results need. */
static cal_status evaluate(const cal_editor *self, const cone *cones, size_t count,
                           cal_tensors *out, cal_error *err)
{
    CAL_SCOPED(cal_tensors) inputs = {0};
    CAL_TRY(make_inputs(self, &inputs, err));
    CAL_OWNED(cal_model) part = cal_model_clone(self->model);
    cal_graph *graph = part->proto->graph;
    CAL_SCOPED(cal_map) listed = {0};
    graph->n_output = 0;
    CAL_EACH (it, cones, count)
        for (size_t i = 0; i <= it->key_count; i++) {
            const cal_value *value = i < it->key_count ? it->keys[i] : it->result;
            if (!cal_map_has(&listed, value->name))
                CAL_APPEND(part, graph, output,
                           cal_value_info_create(part, value->name, value->dtype, NULL));
            cal_map_put(&listed, value->name, NULL);
        }
    cal_model_tidy(part);
    CAL_OWNED(cal_session) session = NULL;
    cal_session_options options = {.optimization = CAL_OPTIMIZE_NONE};
    CAL_TRY(cal_session_create(self->job->context, part, &options, &session, err));
    return cal_session_run(session, &inputs, NULL, out, err);
}

/* Both branches read a weight through one Reshape outside them, which is then its only layer. */
static const char *share_weight(cal_editor *self, const cal_value *weight)
{
    if (!cal_map_has(&self->constants, weight->name)) {
        const char *name = cal_model_fresh_name(self->model, "%s_shared", weight->name);
        cal_graph_add_reshape(self->model, self->graph, weight->name, &weight->shape, name);
        cal_edit_declare(self, name, CAL_F32, &weight->shape);
        cal_map_put(&self->constants, weight->name, (void *)name);
    }
    return cal_map_get(&self->constants, weight->name);
}

/* Copies the cone into a branch. `names` says what to read in place of the keys, and is cleared. */
static void fill(cal_editor *self, const cone *it, cal_graph *branch, cal_map names)
{
    cal_model *model = self->model;
    CAL_EACH (own, it->ops, it->op_count) {
        const cal_op *op = *own;
        cal_node *node = cal_message_clone(model->arena, op->node);
        node->name = cal_model_fresh_name(model, "%s", node->op_type);
        CAL_APPEND(model, branch, node, node);
        for (size_t slot = 0; slot < node->n_input; slot++) {
            const cal_value *input = op->inputs[slot];
            if (cal_is_parameter(input) && input->shape.rank > 1)
                cal_node_set_input(model, node, slot, share_weight(self, input));
            else if (input && cal_map_has(&names, input->name))
                cal_node_set_input(model, node, slot, cal_map_get(&names, input->name));
        }
        for (size_t slot = 0; slot < node->n_output; slot++) {
            if (!op->outputs[slot])
                continue;
            node->output[slot] = cal_model_fresh_name(model, "%s", node->name);
            cal_map_put(&names, op->outputs[slot]->name, node->output[slot]);
        }
    }
    CAL_APPEND(model, branch, output,
               cal_value_info_create(model, cal_map_get(&names, it->result->name), CAL_F32, NULL));
    cal_map_clear(&names);
}

/* Returns whether the keys have their usual values, and maps each to a constant of that value. */
static const char *compare_keys(cal_editor *self, const cone *it, const cal_tensors *usual,
                                cal_map *constants)
{
    const char *all = NULL;
    CAL_EACH (key, it->keys, it->key_count) {
        cal_tensor tensor = *cal_tensors_find(usual, (*key)->name);
        tensor.name = cal_model_fresh_name(self->model, "usual");
        tensor.data = cal_arena_copy(self->model->arena, tensor.data, cal_tensor_bytes(&tensor), 1);
        cal_graph_add_initializer(self->model, self->graph, &tensor);
        cal_map_put(constants, (*key)->name, (void *)tensor.name);
        const char *gaps = cal_edit_apply(self, "Sub", CAL_NAMES((*key)->name, tensor.name));
        cal_node *sum = cal_edit_node(self, "ReduceSum",
                                      CAL_NAMES(cal_edit_apply(self, "Abs", CAL_NAMES(gaps))));
        cal_attr_set_int(self->model, sum, "keepdims", 0);
        all = all ? cal_edit_apply(self, "Add", CAL_NAMES(all, sum->output[0])) : sum->output[0];
    }
    return cal_edit_apply(self, "Equal", CAL_NAMES(all, cal_edit_scalar(self, 0)));
}

static void branch(cal_editor *self, const cone *it, const cal_tensors *usual)
{
    cal_map constants = {0};
    cal_node *choice =
        cal_edit_node(self, "If", CAL_NAMES(compare_keys(self, it, usual, &constants)));
    fill(self, it, cal_attr_set_graph(self->model, choice, "then_branch"), constants);
    fill(self, it, cal_attr_set_graph(self->model, choice, "else_branch"), (cal_map){0});
    cal_edit_rename_output(self, it->result, cal_model_fresh_name(self->model, "unused"));
    cal_node_set_output(self->model, choice, 0, it->result->name);
    CAL_EACH (op, it->ops, it->op_count)
        cal_edit_record(self, (*op)->node, choice);
    self->rewrites++;
}

static cal_status run(cal_editor *self, cal_error *err)
{
    const cal_index *index = self->index;
    CAL_AUTO bool *from_data = cal_alloc(index->value_count, sizeof *from_data);
    CAL_EACH (value, index->values, index->value_count)
        from_data[value->id] = value->is_input;
    cal_trace_data(index, from_data);
    CAL_AUTO bool *is_key = find_keys(index, from_data);
    CAL_AUTO cone *cones = NULL;
    size_t count = 0;
    CAL_EACH (value, index->values, index->value_count) {
        cone found = {.result = value, .is_key = is_key};
        if (is_result(self, from_data, value))
            gather(&found, value, true);
        if (found.key_count && found.own_costs && !found.shared_costs)
            CAL_PUSH(cones, count, found);
        else
            cone_clear(&found);
    }
    CAL_SCOPED(cal_tensors) usual = {0};
    cal_status status = count ? evaluate(self, cones, count, &usual, err) : CAL_OK;
    self->reason = status == CAL_OK ? "nothing costly depends on the inputs' shapes alone"
                                    : "the samples have no one shape that the model runs on";
    CAL_EACH (it, cones, count) {
        const cal_tensor *result = cal_tensors_find(&usual, it->result->name);
        if (status == CAL_OK && cal_shape_count(&result->shape) >= LEAST_RESULT_VALUES)
            branch(self, it, &usual);
        cone_clear(it);
    }
    return status == CAL_INVALID ? CAL_OK : status;
}

static const char *refusal(const cal_pass_job *job)
{
    if (job->recipe->input_shapes)
        return "input_shapes fixes the sizes, so the runtime folds what depends on them";
    if (job->is_language)
        return "the model generates text";
    return job->stats ? cal_unless_for_cpu(job) : "there are no samples";
}

const cal_pass cal_pass_usual_shapes = {.refusal = refusal, .run = run};
