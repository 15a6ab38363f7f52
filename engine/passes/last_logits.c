/* `logits: last`. To generate, only the last token's logits are needed. The head is a fifth of a
 * small decoder's arithmetic, and its result for a long prompt can be larger than the model. */
#include "engine/passes/pieces.h"
#include "engine/plan/kinds/kinds.h"
#include "engine/replay/decoder.h"

/* onnxruntime-genai pads a batch's prompts on the right, and takes these logits for those of each
 * prompt's own last token. The mask covers the cache too. */
static const char *last_unmasked(cal_editor *self, const char *rows)
{
    const char *mask = "attention_mask";
    const char *padding = cal_edit_apply(
        self, "Sub", CAL_NAMES(cal_edit_length(self, mask, 1), cal_edit_count_tokens(self)));
    const char *last = cal_edit_apply(
        self, "Sub", CAL_NAMES(cal_edit_length(self, rows, 1), cal_edit_ints(self, CAL_INTS(1))));
    const char *place =
        cal_edit_apply(self, "Max",
                       CAL_NAMES(cal_edit_apply(self, "Sub", CAL_NAMES(last, padding)),
                                 cal_edit_ints(self, CAL_INTS(0))));
    return cal_edit_apply(self, "Reshape",
                          CAL_NAMES(place, cal_edit_ints(self, CAL_INTS(-1, 1, 1))));
}

/* Adds a node that takes one token of each sample from [samples, tokens, channels]. */
static cal_node *pick(cal_editor *self, const char *rows)
{
    self->rewrites++;
    if (self->job->recipe->target->genai) {
        cal_node *node =
            cal_edit_node(self, "GatherND", CAL_NAMES(rows, last_unmasked(self, rows)));
        cal_attr_set_int(self->model, node, "batch_dims", 1);
        return node;
    }
    return cal_edit_node(self, "Slice",
                         CAL_NAMES(rows, cal_edit_ints(self, CAL_INTS(-1)),
                                   cal_edit_ints(self, CAL_INTS(INT64_MAX)),
                                   cal_edit_ints(self, CAL_INTS(1))));
}

/* The input of the dense layer that makes these logits of the float model, if nothing else reads
 * that or what lies between. Otherwise NULL. */
static const cal_value *find_head_input(const cal_network *network, const cal_value *logits)
{
    cal_match match;
    while (cal_formula_gives("Identity(x) | Cast(x) | Tanh(x) | Add(x, constant(_)) |"
                             "Mul(x, number(_)) | Div(x, number(_))",
                             logits, &match) &&
           cal_value_sole_reader(cal_match_value(&match, "x")))
        logits = cal_match_value(&match, "x");
    const cal_op *op = logits && logits->use_count <= 1 ? logits->producer : NULL;
    const cal_layer *head = op ? network->layer_of[op->id] : NULL;
    return head && head->kind == &cal_kind_dense && head->plain && !head->obstacle &&
                   cal_value_sole_reader(head->input) == op && head->input->graph == op->graph
               ? head->input
               : NULL;
}

/* What is declared of the tensors after the pick no longer holds. */
static void forget_shapes(cal_editor *self, const cal_value *value, bool *seen)
{
    CAL_EACH (use, value->uses, value->use_count)
        CAL_EACH (output, use->op->outputs, use->op->node->n_output)
            if (*output && !seen[(*output)->id] && !(*output)->is_output) {
                seen[(*output)->id] = true;
                cal_edit_declare(self, (*output)->name, (*output)->dtype, NULL);
                forget_shapes(self, *output, seen);
            }
}

static void shorten(cal_editor *self, cal_graph *graph, Onnx__ValueInfoProto *output);

/* A merged decoder has a head in each branch. */
static void shorten_branches(cal_editor *self, const cal_value *logits)
{
    const cal_op *op = logits->producer;
    size_t slot = 0;
    while (op->outputs[slot] != logits)
        slot++;
    CAL_EACH (attribute, op->node->attribute, op->node->n_attribute)
        if ((*attribute)->g)
            shorten(self, (*attribute)->g, (*attribute)->g->output[slot]);
}

static void shorten(cal_editor *self, cal_graph *graph, Onnx__ValueInfoProto *output)
{
    const cal_network *network = self->job->plan->network;
    const cal_value *logits = cal_index_find(self->index, output->name);
    const cal_value *planned =
        find_head_input(network, cal_index_find(network->index, output->name));
    const cal_value *input = planned ? cal_index_find(self->index, planned->name) : NULL;
    self->graph = graph;
    cal_edit_declare(self, logits->name, logits->dtype, NULL);
    if (cal_node_is(logits->producer->node, "If")) {
        shorten_branches(self, logits);
    } else if (input) {
        CAL_AUTO bool *seen = cal_alloc(self->index->value_count, sizeof *seen);
        cal_edit_replace(self, input, pick(self, input->name)->output[0]);
        forget_shapes(self, input, seen);
    } else {
        const char *all = cal_model_fresh_name(self->model, "%s_all", logits->name);
        cal_edit_rename_output(self, logits, all);
        CAL_EACH (use, logits->uses, logits->use_count)
            cal_node_set_input(self->model, use->op->node, use->slot, all);
        cal_node_set_output(self->model, pick(self, all), 0, logits->name);
    }
    if (cal_port_of(output).shape.rank == 3) {
        Onnx__TensorShapeProto__Dimension *tokens = output->type->tensor_type->shape->dim[1];
        tokens->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
        tokens->dim_value = 1;
    }
}

static cal_status run(cal_editor *self, cal_error *err)
{
    cal_graph *graph = self->graph;
    if (!cal_model_is_decoder(self->model) || !cal_index_find(self->index, "logits")->producer)
        return cal_fail(err, CAL_INVALID, "invalid_field",
                        "logits can be last only for a decoder, which reads input_ids and has an "
                        "output called logits; this model is none");
    CAL_EACH (output, graph->output, graph->n_output)
        if (cal_equal((*output)->name, "logits"))
            shorten(self, graph, *output);
    return CAL_OK;
}

static const char *refusal(const cal_pass_job *job)
{
    return job->recipe->logits != CAL_LOGITS_LAST ? "logits is all"
           : job->float_interface                 ? "the model is for comparing with the float one"
                                                  : NULL;
}

const cal_pass cal_pass_last_logits = {.refusal = refusal, .run = run};
