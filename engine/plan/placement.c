/* Layers are quantized for speed. Everything else follows from them, in three sweeps:
 *
 *   backward  which values lead on to a quantized layer;
 *   forward   cheap operators and data movers go integer between quantized layers;
 *   backward  quantizers move up through operators that only move data.
 *
 * A normalisation, an activation function, a softmax, a mask or a decoding tail, spelled out or
 * not, has some operator with no integer kernel between it and a layer, so no sweep enters it. */
#include "engine/plan/placement.h"

#include "engine/graph/edit.h"
#include "engine/plan/chains.h"
#include "engine/plan/habits.h"
#include "engine/plan/whole_graph.h"

/* A last Conv keeps a float output, which makes ONNX Runtime run it in float. From this many
 * weights on, that costs more than the output's rounding does. */
enum { LARGE_CONV_WEIGHTS = 65536 };

const char cal_reason_unseen[] = "no sample reached it";

typedef struct {
    bool wanted;   /* a quantized layer reads it, perhaps through operators with integer kernels */
    bool leads_on; /* a layer that could be quantized reads it, perhaps through any operator that is
                      in scope */
    bool tail;     /* no layer reads it, however far on */
    bool offered;  /* it comes from a quantized layer, and may be quantized for a cheap operator */
    bool solitary; /* it has a scale for each channel, which only a layer can take */
} value_facts;

typedef struct {
    const cal_network *network;
    const cal_recipe *recipe;
    const cal_layer_choice *choices;
    cal_op_place *ops;
    cal_value_place *values;
    const char **excluded; /* by operator */
    const cal_op **next;   /* by operator: the one fused after it */
    bool *fused;           /* by operator: it follows another in a chain */
    value_facts *facts;
} placer;

static void placer_clear(placer *self)
{
    free(self->excluded);
    free(self->next);
    free(self->fused);
    free(self->facts);
}

void cal_placement_resolve(const cal_network *network, cal_recipe *recipe)
{
    bool attention = false, weights = false;
    CAL_EACH (layer, network->layers, network->layer_count) {
        if (!cal_network_qdq_layer(network, layer->op))
            continue;
        attention |= cal_layer_weighs_values(layer);
        weights |= layer->weight && !layer->obstacle;
    }
    bool automatic = recipe->mode == CAL_MODE_AUTO, searched = cal_recipe_leaves_forms(recipe);
    recipe->activation_matmuls = cal_choice_or(recipe->activation_matmuls, !automatic || !weights);
    if (recipe->elementwise == CAL_ELEMENTWISE_AUTO)
        recipe->elementwise = searched                               ? CAL_ELEMENTWISE_GATED
                              : automatic                            ? CAL_ELEMENTWISE_CONVOLUTIONAL
                              : recipe->mode == CAL_MODE_TRANSFORMER ? CAL_ELEMENTWISE_NONE
                                                                     : CAL_ELEMENTWISE_ALL;
    if (automatic)
        recipe->mode = attention ? CAL_MODE_TRANSFORMER : CAL_MODE_MIXED;
}

static size_t group_of(const cal_value_place *values, size_t id)
{
    while (values[id].group != id)
        id = values[id].group;
    return id;
}

void cal_placement_share_scale(cal_value_place *values, const cal_value *a, const cal_value *b)
{
    size_t first = group_of(values, a->id), second = group_of(values, b->id);
    values[CAL_MAX(first, second)].group = CAL_MIN(first, second);
}

static void quantize_at_source(placer *self, const cal_value *value)
{
    self->values[value->id].quantized = self->values[value->id].at_source = true;
}

static void quantize_op(placer *self, const cal_op *op, const char *reason)
{
    self->ops[op->id].quantized = true;
    self->ops[op->id].reason = reason;
    CAL_EACH (input, op->inputs, cal_data_input_count(op))
        if (cal_is_activation(*input))
            self->values[(*input)->id].quantized = true;
}

static void quantize_mover(placer *self, const cal_op *op)
{
    quantize_op(self, op, "it only moves data, so it keeps its input's scale");
    CAL_EACH (input, op->inputs, cal_data_input_count(op))
        cal_placement_share_scale(self->values, *input, op->outputs[0]);
    CAL_EACH (output, op->outputs, op->node->n_output) {
        quantize_at_source(self, *output);
        cal_placement_share_scale(self->values, *output, op->outputs[0]);
    }
}

static bool touches(const placer *self, const cal_op *op, const bool *marked)
{
    CAL_EACH (input, op->inputs, cal_data_input_count(op))
        if (*input && marked[(*input)->id])
            return true;
    const cal_value *end = self->ops[op->id].end;
    return end && marked[end->id];
}

static void gather_facts(placer *self, const bool *unseen)
{
    const cal_index *index = self->network->index;
    CAL_EACH (value, index->values, index->value_count) {
        cal_settings settings = cal_recipe_override(self->recipe, value->name);
        cal_settings_fill(&settings, &self->recipe->activations);
        self->facts[value->id].solitary = settings.per_channel == CAL_YES;
        self->values[value->id].group = value->id;
    }
    for (size_t id = index->op_count; id-- > 0;) {
        const cal_op *op = &index->ops[id], *next = self->next[id];
        self->ops[id].end = next                 ? self->ops[next->id].end
                            : op->node->n_output ? op->outputs[0]
                                                 : NULL;
        if (next)
            self->fused[next->id] = true;
        self->excluded[id] = self->choices[id].excluded;
        bool placed = cal_network_qdq_layer(self->network, op) ? self->choices[id].calibrated
                                                               : !self->network->layer_of[id];
        if (unseen && placed && !self->excluded[id] && touches(self, op, unseen))
            self->excluded[id] = cal_reason_unseen;
        self->ops[id].reason = self->excluded[id];
        self->ops[id].data_inputs = cal_data_input_count(op);
        self->ops[id].moves = cal_role_moves_data(self->network->roles[id]);
    }
}

static const char *reason_against(const placer *self, const cal_layer *layer)
{
    const cal_recipe *recipe = self->recipe;
    if (self->excluded[layer->op->id] || layer->weight)
        return self->excluded[layer->op->id];
    if (recipe->activations.per_channel == CAL_YES)
        return "it has no weight";
    if (recipe->mode == CAL_MODE_TRANSFORMER && cal_layer_weighs_values(layer))
        return "it multiplies attention probabilities, which need more than 8 bits";
    if (recipe->activation_matmuls == CAL_NO)
        return "it multiplies two activations, and activation_matmuls is false";
    return NULL;
}

static void place_layer(placer *self, const cal_layer *layer)
{
    if (!self->choices[layer->op->id].calibrated)
        return;
    const char *against = reason_against(self, layer);
    if (against) {
        self->ops[layer->op->id].reason = against;
        return;
    }
    quantize_op(self, layer->op,
                layer->weight ? "it multiplies by a weight" : "it multiplies two activations");
    if (!layer->weight && self->recipe->mode == CAL_MODE_TRANSFORMER)
        CAL_EACH (input, layer->op->inputs, 2)
            self->values[(*input)->id].symmetric = true;
    if (layer->weight && layer->input_axis)
        self->values[layer->input->id].axis = layer->input_axis;
    self->values[self->ops[layer->op->id].end->id].axis = layer->output_axis;
}

/* Whether an operator that is not a layer may run on integers. */
static bool may_join(const placer *self, const cal_op *op)
{
    cal_role role = self->network->roles[op->id];
    cal_elementwise elementwise = self->recipe->elementwise;
    bool joins = role == CAL_ROLE_CHEAP   ? elementwise != CAL_ELEMENTWISE_NONE
                 : role == CAL_ROLE_GATED ? elementwise == CAL_ELEMENTWISE_GATED
                                          : cal_role_moves_data(role);
    if (!joins || self->excluded[op->id] || self->fused[op->id] ||
        self->choices[op->id].form == CAL_FORM_FLOAT)
        return false;
    CAL_EACH (input, op->inputs, cal_data_input_count(op))
        if (self->facts[(*input)->id].solitary)
            return false;
    CAL_EACH (output, op->outputs, op->node->n_output)
        if (self->facts[(*output)->id].solitary)
            return false;
    return !self->facts[self->ops[op->id].end->id].solitary;
}

/* What holds for any of an operator's outputs; `tail` holds for all. */
static value_facts facts_after(const placer *self, const cal_op *op)
{
    value_facts after = {.tail = true};
    CAL_EACH (output, op->outputs, op->node->n_output) {
        if (!*output)
            continue;
        const cal_value *value = self->next[op->id] ? self->ops[op->id].end : *output;
        after.wanted |= self->facts[value->id].wanted;
        after.leads_on |= self->facts[value->id].leads_on;
        after.tail &= self->facts[value->id].tail;
    }
    return after;
}

static void trace_demand(placer *self)
{
    const cal_index *index = self->network->index;
    CAL_EACH (facts, self->facts, index->value_count)
        facts->tail = true;
    for (size_t id = index->op_count; id-- > 0;) {
        const cal_op *op = &index->ops[id];
        cal_role role = self->network->roles[id];
        value_facts after = facts_after(self, op);
        const cal_layer *layer = cal_network_qdq_layer(self->network, op);
        bool barred = self->excluded[id] && !(layer && layer->weight);
        if (layer)
            after = (value_facts){.wanted = self->ops[id].quantized,
                                  .leads_on = self->ops[id].quantized ||
                                              (layer->weight && !layer->obstacle)};
        else if (!may_join(self, op))
            after.wanted = false;
        for (size_t slot = 0; slot < op->node->n_input && role != CAL_ROLE_SHAPE; slot++) {
            if (!op->inputs[slot])
                continue;
            value_facts *facts = &self->facts[op->inputs[slot]->id];
            facts->wanted |= after.wanted && slot < cal_data_input_count(op);
            facts->leads_on |= after.leads_on && !barred;
            facts->tail &= after.tail && !self->excluded[id];
        }
    }
}

static void place_layer_output(placer *self, const cal_layer *layer)
{
    const cal_recipe *recipe = self->recipe;
    const cal_value *end = self->ops[layer->op->id].end;
    value_facts *facts = &self->facts[end->id];
    if (!cal_is_activation(end) ||
        cal_recipe_override(recipe, end->name).precision == CAL_PRECISION_FLOAT)
        return;
    bool worth_it =
        facts->leads_on || (facts->tail && layer->rows * layer->columns >= LARGE_CONV_WEIGHTS);
    bool for_speed = cal_node_is(layer->op->node, "Conv") && recipe->target->conv_needs_output &&
                     worth_it && !facts->solitary;
    const cal_op *reader = cal_value_sole_reader(end);
    bool unfused = !recipe->fuse && reader && cal_is_clamp(reader) && !self->excluded[reader->id];
    if (!recipe->streamline || for_speed || unfused)
        quantize_at_source(self, end);
    facts->offered = layer->is_conv || recipe->elementwise == CAL_ELEMENTWISE_ALL;
}

static void extend_forward(placer *self, const cal_op *op)
{
    if (!may_join(self, op) || !facts_after(self, op).wanted)
        return;
    bool at_source = true, offered = true, any_offered = false;
    CAL_EACH (input, op->inputs, cal_data_input_count(op)) {
        if (!cal_is_activation(*input))
            continue;
        const cal_value_place *place = &self->values[(*input)->id];
        at_source &= place->at_source;
        offered &= place->quantized || self->facts[(*input)->id].offered;
        any_offered |= self->facts[(*input)->id].offered;
    }
    if (!offered || !any_offered)
        return;
    const cal_value *end = self->ops[op->id].end;
    if (cal_role_computes(self->network->roles[op->id])) {
        quantize_op(self, op, "it lies between quantized layers and has an integer kernel");
        quantize_at_source(self, end);
        if (!self->values[end->id].axis)
            self->values[end->id].axis =
                self->values[op->inputs[!cal_is_activation(op->inputs[0])]->id].axis;
        self->facts[end->id].offered = true;
        return;
    }
    if (at_source)
        quantize_mover(self, op);
    CAL_EACH (output, op->outputs, op->node->n_output)
        self->facts[(*output)->id].offered = true;
}

static bool only_integer_readers(const placer *self, const cal_value *value)
{
    CAL_EACH (use, value->uses, value->use_count)
        if (!self->ops[use->op->id].quantized &&
            self->network->roles[use->op->id] != CAL_ROLE_SHAPE)
            return false;
    return !value->is_output;
}

static void move_upward(placer *self, const cal_op *op)
{
    cal_role role = self->network->roles[op->id];
    if ((role == CAL_ROLE_RESHAPE || role == CAL_ROLE_SELECT) && !self->ops[op->id].quantized &&
        may_join(self, op) && !cal_habit_needs_channels_last(self->recipe, op) &&
        self->values[op->outputs[0]->id].quantized && only_integer_readers(self, op->outputs[0]))
        quantize_mover(self, op);
}

/* An integer input is one that was going to be quantized first thing. If there is none, it is
 * every float input. */
static void place_interface(placer *self)
{
    const cal_index *index = self->network->index;
    const cal_graph *main_graph = self->network->model->proto->graph;
    bool any = false;
    CAL_EACH (value, index->values, index->value_count)
        any |= value->graph == main_graph && value->is_input && self->values[value->id].quantized;
    CAL_EACH (value, index->values, index->value_count) {
        if (value->graph != main_graph || !cal_is_activation(value))
            continue;
        bool input = value->is_input && !self->recipe->with_quantize &&
                     (!any || self->values[value->id].quantized);
        if (input || (value->is_output && !self->recipe->input_compatible)) {
            quantize_at_source(self, value);
            self->values[value->id].deciding |= value->is_output;
        }
    }
}

static void settle_groups(placer *self)
{
    const cal_index *index = self->network->index;
    CAL_EACH (value, index->values, index->value_count) {
        cal_value_place *place = &self->values[value->id];
        place->group = group_of(self->values, value->id);
        if (!place->quantized)
            continue;
        place->deciding |= (place->at_source && value->is_output) || value->use_count == 0;
        CAL_EACH (use, value->uses, value->use_count) {
            cal_role role = self->network->roles[use->op->id];
            bool integer = self->ops[use->op->id].quantized;
            place->deciding |= integer ? !self->ops[use->op->id].moves
                                       : place->at_source && role != CAL_ROLE_SHAPE;
        }
    }
}

static void place(placer *self)
{
    const cal_network *network = self->network;
    const cal_index *index = network->index;
    CAL_EACH (layer, network->layers, network->layer_count)
        place_layer(self, layer);
    if (self->recipe->calibrated) {
        trace_demand(self);
        CAL_EACH (op, index->ops, index->op_count) {
            if (!cal_network_qdq_layer(network, op))
                extend_forward(self, op);
            else if (self->ops[op->id].quantized)
                place_layer_output(self, network->layer_of[op->id]);
        }
        for (size_t id = index->op_count; id-- > 0;)
            move_upward(self, &index->ops[id]);
        if (self->recipe->elementwise == CAL_ELEMENTWISE_WHOLE_GRAPH)
            cal_whole_graph_place(network, self->choices, self->excluded,
                                  &(cal_placement){self->ops, self->values});
        place_interface(self);
    }
    settle_groups(self);
}

cal_status cal_placement_create(const cal_network *network, const json_t *folded,
                                const cal_recipe *recipe, const cal_layer_choice *choices,
                                const bool *unseen, cal_placement **out, cal_error *err)
{
    size_t ops = network->index->op_count, values = network->index->value_count;
    CAL_OWNED(cal_placement) placement = cal_alloc(1, sizeof *placement);
    placement->ops = cal_alloc(ops, sizeof *placement->ops);
    placement->values = cal_alloc(values, sizeof *placement->values);
    CAL_SCOPED(placer)
    self = {network,
            recipe,
            choices,
            placement->ops,
            placement->values,
            cal_alloc(ops, sizeof(char *)),
            cal_alloc(ops, sizeof(cal_op *)),
            cal_alloc(ops, sizeof(bool)),
            cal_alloc(values, sizeof(value_facts))};
    CAL_TRY(cal_chains_link(network, folded, recipe, choices, self.next, err));
    gather_facts(&self, unseen);
    place(&self);
    *out = CAL_TAKE(placement);
    return CAL_OK;
}

void cal_placement_free(cal_placement *placement)
{
    if (!placement)
        return;
    free(placement->ops);
    free(placement->values);
    free(placement);
}

bool cal_placement_dequantizes(const cal_placement *placement, const cal_value *value,
                               const cal_use *use)
{
    const cal_value_place *place = &placement->values[value->id];
    return place->at_source || (place->quantized && placement->ops[use->op->id].quantized &&
                                use->slot < placement->ops[use->op->id].data_inputs);
}
