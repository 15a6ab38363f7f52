#include "engine/half/half.h"

#include "engine/base/json.h"
#include "engine/graph/edit.h"
#include "engine/graph/opset.h"
#include "engine/half/order.h"
#include "engine/half/survey.h"

#include <math.h>

enum { FLOAT16_SCALES_OPSET = 19 };

typedef struct {
    cal_model *model;
    const cal_half_choices *choices;
    const cal_order *orders;                /* by value */
    void **halves;                          /* as the survey has them */
    const char *(*names)[CAL_WIDTH_32 + 1]; /* by value and width; NULL until it is made */
    size_t casts;                           /* of tensors that are computed in each run */
    int opset;                              /* the least that the changed nodes need */
} narrower;

static void narrower_clear(narrower *self)
{
    free(self->names);
}

static const char *fresh_name(const narrower *self, const char *stem, cal_width width)
{
    return cal_model_fresh_name(self->model, "%s_f%d", stem, width == CAL_WIDTH_16 ? 16 : 32);
}

static const char *add_cast(narrower *self, const cal_value *value, cal_graph *graph,
                            const char *from, cal_width width, const char *to)
{
    to = to ? to : fresh_name(self, value->name, width);
    cal_node *cast = cal_graph_add_node(self->model, graph, "Cast", CAL_NAMES(from), to);
    cal_attr_set_int(self->model, cast, "to", width == CAL_WIDTH_16 ? CAL_F16 : CAL_F32);
    self->casts += !self->choices->magnitudes[value->id].fixed;
    return to;
}

/* The value in this width, behind a cast if it is made in the other. */
static const char *name_in(narrower *self, const cal_value *value, cal_width width)
{
    cal_width made = cal_half_made_in(self->choices, value);
    const char **names = self->names[value->id];
    width = width == CAL_WIDTH_OPEN ? made : width;
    if (!names[width])
        names[width] = add_cast(self, value, value->graph, names[made], width, NULL);
    return names[width];
}

static bool is_read_in_float16(const cal_half_choices *choices, const cal_value *value)
{
    CAL_EACH (use, value->uses, value->use_count)
        if (cal_half_read_in(choices, use->op, use->slot) == CAL_WIDTH_16)
            return true;
    return false;
}

/* The constant's values in this type and their new order; NULL if there is no memory for them. */
static void *convert(const narrower *self, const cal_value *value, cal_dtype dtype,
                     cal_arena *arena, cal_error *err)
{
    cal_tensor tensor = cal_initializer_view(value->constant);
    size_t count = cal_shape_count(&tensor.shape);
    void *data = cal_arena_try_alloc(arena, count + 1, cal_dtype_bytes(dtype), err);
    for (size_t i = 0; data && i < count; i++) {
        float number = ((const float *)tensor.data)[cal_order_source(&self->orders[value->id], i)];
        if (dtype == CAL_F16)
            ((uint16_t *)data)[i] = cal_float_to_half(number);
        else
            ((float *)data)[i] = number;
    }
    cal_model_page_out(self->model);
    return data;
}

static cal_status copy_constant(narrower *self, const cal_value *value, cal_width width,
                                cal_error *err)
{
    cal_tensor tensor = {fresh_name(self, value->name, width),
                         width == CAL_WIDTH_16 ? CAL_F16 : CAL_F32, value->shape, NULL};
    void **data = self->halves && width == CAL_WIDTH_16 ? &self->halves[value->id] : &tensor.data;
    cal_arena *arena = data == &tensor.data ? self->model->arena : self->choices->plan->arena;
    tensor.data = *data = *data ? *data : convert(self, value, tensor.dtype, arena, err);
    if (!tensor.data)
        return CAL_NO_MEMORY;
    self->names[value->id][width] = tensor.name;
    cal_graph_add_initializer(self->model, value->graph, &tensor);
    return CAL_OK;
}

static cal_status name_constant(narrower *self, const cal_value *value, cal_error *err)
{
    bool is_stored = self->choices->stored[value->id];
    if (is_stored || is_read_in_float16(self->choices, value))
        CAL_TRY(copy_constant(self, value, CAL_WIDTH_16, err));
    if (!is_stored && cal_order_moves(&self->orders[value->id]))
        return copy_constant(self, value, CAL_WIDTH_32, err);
    self->names[value->id][CAL_WIDTH_32] = is_stored ? NULL : value->name;
    return CAL_OK;
}

/* The stored weight of this name, if it is still the layer's own matrix; else NULL. */
static const cal_value *stored_matrix(const narrower *self, const cal_layer *layer)
{
    const cal_value *weight = cal_index_find(self->choices->index, layer->weight->name);
    return weight && self->choices->stored[weight->id] && weight->shape.rank == 2 &&
                   !cal_order_moves(&self->orders[weight->id])
               ? weight
               : NULL;
}

/* Exporters write a tied table a second time, transposed. The runtime does that as it loads. */
static void store_ties_once(narrower *self)
{
    const cal_network *network = self->choices->plan->network;
    CAL_EACH (layer, network->layers, network->layer_count) {
        const cal_value *first = layer->transposed ? stored_matrix(self, layer->first_tied) : NULL;
        const cal_value *copy = first ? stored_matrix(self, layer) : NULL;
        if (!copy || copy == first || first->graph != self->model->proto->graph)
            continue;
        const char *name = self->names[copy->id][CAL_WIDTH_16] =
            fresh_name(self, copy->name, CAL_WIDTH_16);
        cal_graph_add_node(self->model, copy->graph, "Transpose",
                           CAL_NAMES(self->names[first->id][CAL_WIDTH_16]), name);
    }
}

static void rename_output(narrower *self, const cal_value *value, const char *name)
{
    const cal_op *op = value->producer;
    for (size_t slot = 0; slot < op->node->n_output; slot++)
        if (op->outputs[slot] == value)
            cal_node_set_output(self->model, op->node, slot, name);
}

/* A tensor keeps its name in the width that it is made in, or, as an output, in its port's. One
 * that is reordered has other values now, and loses it. */
static void name_tensor(narrower *self, const cal_value *value)
{
    const char **names = self->names[value->id];
    cal_width made = cal_half_made_in(self->choices, value);
    cal_width port = value->is_output ? cal_half_port_width(self->choices, value) : made;
    names[port] = value->name;
    const cal_op *maker = value->producer;
    if (port != made || cal_order_moves(&self->orders[value->id])) {
        names[made] = fresh_name(self, value->name, made);
        rename_output(self, value, names[made]);
    } else if (maker && cal_node_is(maker->node, "Cast") && maker->inputs[0]->dtype == CAL_F16) {
        names[CAL_WIDTH_16] = maker->inputs[0]->name; /* it was only widened */
    }
    if (port != made)
        add_cast(self, value, value->graph, names[made], port, value->name);
}

static const char *add_scaling(narrower *self, cal_graph *graph, const char *input, cal_width width,
                               int exponent, const char *output)
{
    float factor = ldexpf(1, exponent);
    uint16_t half = cal_float_to_half(factor);
    bool is_half = width == CAL_WIDTH_16;
    cal_tensor tensor = {.name = cal_model_fresh_name(self->model, "%s_factor", input),
                         .dtype = is_half ? CAL_F16 : CAL_F32};
    tensor.data = cal_arena_copy(self->model->arena, is_half ? (void *)&half : &factor, 1,
                                 cal_dtype_bytes(tensor.dtype));
    cal_graph_add_initializer(self->model, graph, &tensor);
    output = output ? output : cal_model_fresh_name(self->model, "%s_scaled", input);
    cal_graph_add_node(self->model, graph, "Mul", CAL_NAMES(input, tensor.name), output);
    return output;
}

static void rewrite_op(narrower *self, const cal_op *op)
{
    const cal_half_choice *choice = &self->choices->ops[op->id];
    for (size_t slot = 0; slot < op->node->n_input; slot++) {
        const cal_value *input = op->inputs[slot];
        if (!input || input->dtype != CAL_F32)
            continue;
        cal_width width = cal_half_read_in(self->choices, op, slot);
        const char *name = name_in(self, input, width);
        if (cal_half_is_scaled(choice, slot)) {
            name = add_scaling(self, op->graph, name, width, -choice->exponent, NULL);
            if (width == CAL_WIDTH_32)
                name = add_cast(self, input, op->graph, name, CAL_WIDTH_16, NULL);
        }
        cal_node_set_input(self->model, op->node, slot, name);
    }
    if (choice->width == CAL_WIDTH_16 && cal_node_is(op->node, "Cast"))
        cal_attr_set_int(self->model, op->node, "to", CAL_F16);
    if (choice->width == CAL_WIDTH_16 && cal_node_is(op->node, "DequantizeLinear"))
        self->opset = FLOAT16_SCALES_OPSET;
    if (!choice->exponent)
        return;
    const cal_value *output = op->outputs[0];
    const char *result = op->node->output[0], *scaled = fresh_name(self, result, CAL_WIDTH_16);
    rename_output(self, output, scaled);
    add_scaling(self, op->graph, add_cast(self, output, op->graph, scaled, CAL_WIDTH_32, NULL),
                CAL_WIDTH_32, choice->exponent, result);
}

static void declare_types(const narrower *self)
{
    size_t count = 0;
    CAL_AUTO Onnx__ValueInfoProto **infos =
        cal_message_collect(self->model->proto->graph, &onnx__value_info_proto__descriptor, &count);
    CAL_EACH (info, infos, count) {
        const cal_value *value = cal_index_find(self->choices->index, (*info)->name);
        if (value && cal_port_of(*info).dtype == CAL_F32 &&
            cal_equal(self->names[value->id][CAL_WIDTH_16], value->name))
            (*info)->type->tensor_type->elem_type = CAL_F16;
    }
}

static json_t *describe(const narrower *self)
{
    const cal_half_choices *choices = self->choices;
    json_t *rescaled = json_array(), *kept = json_array();
    int products = 0, narrowed = 0;
    CAL_EACH (op, choices->index->ops, choices->index->op_count) {
        const cal_half_choice *choice = &choices->ops[op->id];
        bool is_product = choice->row && choice->row->role >= CAL_HALF_ATTENDS;
        products += is_product;
        narrowed += is_product && choice->width == CAL_WIDTH_16;
        if (!choice->reason)
            continue;
        json_array_append_new(
            choice->exponent ? rescaled : kept,
            json_pack("{s:o, s:o, s:o, s:s, s:o*}", "node", cal_json_text(op->node->name), "tensor",
                      cal_json_text(choice->culprit->name), "peak",
                      cal_json_float(choices->magnitudes[choice->culprit->id].peak), "reason",
                      choice->reason, "factor",
                      choice->exponent ? json_real(ldexp(1, -choice->exponent)) : NULL));
    }
    return json_pack("{s:b, s:b, s:i, s:i, s:I, s:o, s:o}", "arithmetic",
                     cal_half_computes(choices->plan), "cache", choices->cache, "products",
                     products, "float16_products", narrowed, "casts", (json_int_t)self->casts,
                     "rescaled", rescaled, "float32", kept);
}

void cal_half_prepare(cal_plan *plan, const cal_context *context, const cal_samples *samples)
{
    if (!cal_recipe_has_float16(&plan->recipe))
        return;
    plan->arena = cal_arena_create();
    plan->float16 = cal_arena_copy(plan->arena, &(struct cal_half_job){context, samples, NULL}, 1,
                                   sizeof *plan->float16);
}

bool cal_half_computes(const cal_plan *plan)
{
    return plan->float16 && plan->float16->samples;
}

cal_status cal_half_narrow(const cal_plan *plan, bool float_interface, cal_model *model,
                           json_t **report, cal_error *err)
{
    if (!plan->float16)
        return CAL_OK;
    CAL_OWNED(cal_index) index = cal_index_create(model);
    const cal_half_survey *survey = NULL;
    CAL_TRY(cal_half_survey_model(plan, model, index, &survey, err));
    CAL_SCOPED(cal_half_choices)
    choices = {plan, index, survey->magnitudes,
               .cache = plan->recipe.float16_cache && !float_interface};
    cal_half_choose(&choices);

    CAL_SCOPED(narrower)
    self = {model, &choices, cal_orders_choose(&choices, index->arena), survey->halves,
            .names = cal_alloc(index->value_count + 1, sizeof *self.names)};
    CAL_EACH (value, index->values, index->value_count)
        if (value->dtype == CAL_F32 && value->constant)
            CAL_TRY(name_constant(&self, value, err));
        else if (value->dtype == CAL_F32)
            name_tensor(&self, value);
    store_ties_once(&self);
    CAL_EACH (op, index->ops, index->op_count)
        rewrite_op(&self, op);
    declare_types(&self);
    if (report)
        *report = describe(&self);
    cal_model_tidy(model);
    return cal_opset_raise(model, self.opset, err);
}
