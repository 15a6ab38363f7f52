/* Removes what does nothing, and what can be computed once. The runtime does the computing. */
#include "engine/graph/quantizers.h"
#include "engine/prepare/passes.h"
#include "engine/runtime/session.h"

/* A result may have this many more elements than the constants that it was made from. */
enum { GROWTH_ALLOWANCE = 1 << 16 };

static bool is_read(const cal_value *value)
{
    return value && (value->use_count || value->is_output);
}

static bool is_training_dropout(const cal_op *op)
{
    const cal_value *training = cal_op_input(op, 2);
    if (!training)
        return false;
    return !training->constant || !training->constant->raw_data.len ||
           training->constant->raw_data.data[0];
}

static bool does_nothing(const cal_op *op)
{
    const cal_value *input = cal_op_input(op, 0);
    if (!input || !op->outputs[0])
        return false;
    if (cal_node_is(op->node, "Dropout"))
        return !is_training_dropout(op) && !is_read(op->outputs[1]);
    if (cal_node_is(op->node, "Cast"))
        return input->dtype != CAL_UNDEFINED && cal_attr_int(op->node, "to", 0) == input->dtype;
    return cal_node_is(op->node, "Identity");
}

void cal_bypass_no_ops(cal_model *model)
{
    CAL_OWNED(cal_index) index = cal_index_create(model);
    CAL_EACH (op, index->ops, index->op_count) {
        if (!does_nothing(op))
            continue;
        cal_node *node = op->node;
        CAL_EACH (use, op->outputs[0]->uses, op->outputs[0]->use_count)
            use->op->node->input[use->slot] = node->input[0];
        /* The node stays if it gives a graph output its name. */
        node->op_type = "Identity";
        node->n_input = node->n_output = 1;
        node->n_attribute = 0;
    }
    cal_model_tidy(model);
}

bool cal_settle_cast_likes(cal_model *model)
{
    CAL_OWNED(cal_index) index = cal_index_create(model);
    bool settled = false;
    CAL_EACH (op, index->ops, index->op_count) {
        const cal_value *like = cal_op_input(op, 1);
        if (!cal_node_is(op->node, "CastLike") || !like || like->dtype == CAL_UNDEFINED)
            continue;
        op->node->op_type = "Cast";
        op->node->n_input = 1;
        cal_attr_set_int(model, op->node, "to", like->dtype);
        settled = true;
    }
    return settled;
}

bool cal_node_is_random(const cal_node *node)
{
    return cal_node_is_any(node, CAL_NAMES("RandomNormal", "RandomNormalLike", "RandomUniform",
                                           "RandomUniformLike", "Multinomial", "Bernoulli")) ||
           (cal_node_is(node, "Dropout") && cal_node_input(node, 2));
}

/* One attempt to fold all that can be. */
typedef struct {
    cal_model *model;
    cal_map *refused; /* names of the nodes that are to stay */
    cal_index *index;
    bool *chosen;         /* by op id */
    size_t *source_count; /* by op id: the elements of the constants behind it */
    size_t chosen_count;
    cal_model *part; /* the chosen nodes, as a model with no inputs */
    cal_tensors results;
} wave;

static void wave_clear(wave *work)
{
    cal_index_free(work->index);
    free(work->chosen);
    free(work->source_count);
    cal_model_free(work->part);
    cal_tensors_clear(&work->results);
}

static bool may_fold(const wave *work, const cal_op *op)
{
    const cal_node *node = op->node;
    /* A trained weight folds as far as its integers. */
    if (!(cal_domain_is_default(node->domain) || cal_node_quantizes(node)) ||
        cal_node_dequantizes(node) || cal_node_is_random(node) ||
        cal_map_has(work->refused, node->name))
        return false;
    CAL_EACH (attribute, node->attribute, node->n_attribute)
        if ((*attribute)->g)
            return false;
    CAL_EACH (output, op->outputs, node->n_output)
        if (*output && (*output)->is_output)
            return false;
    return true;
}

static bool is_chosen(const wave *work, const cal_op *op)
{
    return op && work->chosen[op->id];
}

static void consider(wave *work, const cal_op *op)
{
    size_t count = 0;
    for (size_t slot = 0; slot < op->node->n_input; slot++) {
        const cal_value *input = op->inputs[slot];
        if (input && input->constant)
            count += cal_shape_count(&input->shape);
        else if (input && is_chosen(work, input->producer))
            count += work->source_count[input->producer->id];
        else if (cal_node_input(op->node, slot))
            return;
    }
    work->chosen[op->id] = true;
    work->source_count[op->id] = CAL_MIN(count, (size_t)1 << 40);
    work->chosen_count++;
}

static bool has_reader(const wave *work, const cal_value *value, bool chosen)
{
    CAL_EACH (use, value->uses, value->use_count)
        if (is_chosen(work, use->op) == chosen)
            return true;
    return false;
}

/* The type of a QuantizeLinear's result if it has four bits and leaves the wave; else undefined. */
static cal_dtype packed_type(const wave *work, const cal_op *op)
{
    if (!cal_node_quantizes(op->node) || !op->outputs[0] || has_reader(work, op->outputs[0], true))
        return CAL_UNDEFINED;
    const cal_value *zero = cal_op_input(op, 2);
    cal_dtype dtype = zero ? zero->dtype : (cal_dtype)cal_attr_int(op->node, "output_dtype", 0);
    return dtype == CAL_I4 || dtype == CAL_U4 ? dtype : CAL_UNDEFINED;
}

/* A session returns only whole bytes, so such a result is cast to int8, and packed afterwards. */
static void add_unpacked(cal_model *part, const cal_node *quantizer)
{
    cal_graph *graph = part->proto->graph;
    cal_node *copy = cal_message_clone(part->arena, quantizer);
    cal_node_set_output(part, copy, 0, cal_model_fresh_name(part, "%s/packed", copy->output[0]));
    CAL_APPEND(part, graph, node, copy);
    cal_node *cast =
        cal_graph_add_node(part, graph, "Cast", CAL_NAMES(copy->output[0]), quantizer->output[0]);
    cal_attr_set_int(part, cast, "to", CAL_I8);
}

static void pack(cal_tensor *levels, cal_dtype dtype)
{
    uint8_t *bytes = levels->data;
    for (size_t i = 0; i < cal_shape_count(&levels->shape); i++)
        bytes[i / 2] = (uint8_t)(i % 2 ? bytes[i / 2] | bytes[i] << 4 : bytes[i] & 0xf);
    levels->dtype = dtype;
}

static void assemble_part(wave *work)
{
    cal_model *part = work->part = cal_model_create_like(work->model);
    cal_graph *graph = part->proto->graph;
    CAL_EACH (op, work->index->ops, work->index->op_count)
        if (is_chosen(work, op) && packed_type(work, op))
            add_unpacked(part, op->node);
        else if (is_chosen(work, op))
            CAL_APPEND(part, graph, node, op->node);
    CAL_EACH (value, work->index->values, work->index->value_count) {
        if (value->constant && has_reader(work, value, true))
            CAL_APPEND(part, graph, initializer, value->constant);
        if (is_chosen(work, value->producer) && has_reader(work, value, false))
            CAL_APPEND(part, graph, output,
                       cal_value_info_create(part, value->name, CAL_UNDEFINED, NULL));
    }
}

static cal_status compute(const cal_context *context, wave *work, cal_error *err)
{
    CAL_OWNED(cal_session) session = NULL;
    cal_session_options options = {.optimization = CAL_OPTIMIZE_NONE};
    CAL_TRY(cal_session_create(context, work->part, &options, &session, err));
    return cal_session_run(session, &(cal_tensors){0}, NULL, &work->results, err);
}

/* Turns the results into initializers. Returns false if a node had to be refused instead, in which
 * case what it reads is for the next wave. */
static bool keep_results(wave *work)
{
    bool complete = true;
    const cal_graph *graph = work->part->proto->graph;
    CAL_EACH (output, graph->output, graph->n_output) {
        const cal_value *value = cal_index_find(work->index, (*output)->name);
        cal_tensor *result = cal_tensors_find(&work->results, value->name);
        cal_node *node = value->producer->node;
        if (!result || cal_shape_count(&result->shape) >
                           work->source_count[value->producer->id] + GROWTH_ALLOWANCE) {
            cal_map_put(work->refused, node->name, NULL);
            complete = false;
            continue;
        }
        if (packed_type(work, value->producer))
            pack(result, packed_type(work, value->producer));
        CAL_EACH (name, node->output, node->n_output)
            if (cal_equal(*name, value->name))
                *name = cal_model_fresh_name(work->model, "%s/unused", value->name);
        cal_graph_add_initializer(work->model, value->graph, result);
        cal_model_adopt(work->model, CAL_TAKE(result->data));
    }
    cal_model_tidy(work->model);
    return complete;
}

static void choose(wave *work, size_t most)
{
    cal_index *index = work->index = cal_index_create(work->model);
    work->chosen = cal_alloc(index->op_count + 1, sizeof *work->chosen);
    work->source_count = cal_alloc(index->op_count + 1, sizeof *work->source_count);
    CAL_EACH (op, index->ops, index->op_count)
        if (work->chosen_count < most && may_fold(work, op))
            consider(work, op);
}

cal_status cal_fold_constants(const cal_context *context, cal_model *model, cal_error *err)
{
    CAL_SCOPED(cal_map) refused = {0};
    /* A node may fail here and never run in earnest, as in a branch that is not taken. Halving the
     * wave finds it, and it is left in the graph. */
    for (size_t most = SIZE_MAX;;) {
        CAL_SCOPED(wave) work = {.model = model, .refused = &refused};
        choose(&work, most);
        if (!work.chosen_count)
            return CAL_OK;
        assemble_part(&work);
        cal_status status = compute(context, &work, err);
        if (status == CAL_OK) {
            if (keep_results(&work) && work.chosen_count < most)
                return CAL_OK;
        } else if (status != CAL_INVALID) {
            return status;
        } else if (work.chosen_count > 1) {
            most = work.chosen_count / 2;
        } else {
            cal_map_put(&refused, work.part->proto->graph->node[0]->name, NULL);
            most = SIZE_MAX;
        }
    }
}
