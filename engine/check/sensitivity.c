#include "engine/check/sensitivity.h"

#include "engine/base/json.h"
#include "engine/check/graft.h"
#include "engine/graph/edit.h"
#include "engine/graph/opset.h"
#include "engine/plan/network.h"

#include <string.h>

typedef struct {
    const cal_op *layer;     /* in the candidate */
    const cal_value *result; /* there too, if the layer was merged with others */
    const cal_node *twin;    /* in the reference */
    double noise;
    json_t *entry;
} finding;

typedef struct {
    const cal_sensitivity_request *request;
    const cal_model *reference;
    cal_graft_pair pair;
    cal_judge *judge;       /* of all the outputs */
    bool needs_all_outputs; /* since some are carried, or come from a nested graph */
} study;

static void study_clear(study *self)
{
    cal_judge_free(self->judge);
    cal_graft_pair_clear(&self->pair);
}

/* The names of the outputs that the layer reaches, and of the one that is scored. */
static cal_map list_reached(const study *self, const cal_op *layer)
{
    const cal_index *index = self->pair.floating;
    cal_map reached = {0};
    cal_map_put(&reached, self->request->scored, NULL);
    CAL_AUTO bool *changed = cal_alloc(index->op_count, sizeof *changed);
    changed[layer->id] = true;
    CAL_EACH (op, layer, index->op_count - layer->id)
        CAL_EACH (output, op->outputs, changed[op->id] ? op->node->n_output : 0) {
            if (*output && (*output)->is_output)
                cal_map_put(&reached, (*output)->name, NULL);
            CAL_EACH (use, *output ? (*output)->uses : NULL, (*output)->use_count)
                changed[use->op->id] = true;
        }
    return reached;
}

static cal_model *clone_with_outputs(const cal_model *model, const cal_map *kept)
{
    cal_model *clone = cal_model_clone(model);
    cal_graph *graph = clone->proto->graph;
    size_t count = 0;
    CAL_EACH (output, graph->output, graph->n_output)
        if (cal_map_has(kept, (*output)->name))
            graph->output[count++] = *output;
    graph->n_output = count;
    cal_model_tidy(clone);
    return clone;
}

/* Batches that borrow their inputs, and own the outputs that a judge gives them. */
typedef struct {
    cal_samples samples;
} borrowed;

static void borrowed_clear(borrowed *self)
{
    CAL_EACH (batch, self->samples.batches, self->samples.count)
        cal_tensors_clear(&batch->outputs);
    free(self->samples.batches);
}

/* Even its basic optimisations make the runtime quantize what stands beside a graft. */
static const cal_optimization as_grafted = CAL_OPTIMIZE_NONE;

static cal_model *graft(const study *self, const cal_model *floating, const finding *found)
{
    return found->result ? cal_graft_result(&self->pair, floating, found->result)
                         : cal_graft(&self->pair, floating, found->layer);
}

/* In a model with many heads, a layer of one head is tried without the others. */
static cal_status score_reached(const study *self, const cal_map *reached, const finding *found,
                                cal_verdict *out, cal_error *err)
{
    const cal_sensitivity_request *request = self->request;
    CAL_SCOPED(borrowed) own = {0};
    CAL_EACH (batch, request->samples->batches, request->samples->count) {
        CAL_PUSH(own.samples.batches, own.samples.count, *batch);
        own.samples.batches[own.samples.count - 1].outputs = (cal_tensors){0};
    }
    CAL_OWNED(cal_model) part = clone_with_outputs(self->reference, reached);
    CAL_OWNED(cal_model) grafted = graft(self, part, found);
    CAL_OWNED(cal_judge) judge = NULL;
    CAL_TRY(cal_judge_create(request->context, part, &own.samples, request->metric, &judge, err));
    return cal_judge_score(judge, grafted, as_grafted, 0, out, err);
}

static cal_status try_layer(const study *self, finding *found, cal_error *err)
{
    const cal_graph *graph = self->reference->proto->graph;
    const cal_op *twin = cal_map_get(&self->pair.operators, found->twin->name);
    CAL_SCOPED(cal_map) reached = list_reached(self, twin);
    CAL_SCOPED(cal_verdict) verdict = {0};
    if (4 * reached.count < graph->n_output && !self->needs_all_outputs) {
        CAL_TRY(score_reached(self, &reached, found, &verdict, err));
    } else {
        CAL_OWNED(cal_model) grafted = graft(self, self->reference, found);
        CAL_TRY(cal_judge_score(self->judge, grafted, as_grafted, 0, &verdict, err));
    }
    found->noise = verdict.noise;
    found->entry = json_pack("{so so}", "node", cal_json_text(found->twin->name), "type",
                             cal_json_text(found->twin->op_type));
    for (const char *const *key = CAL_NAMES("sqnr_db", "rare_sqnr_db", "score", "drop"); *key;
         key++)
        json_object_set(found->entry, *key, json_object_get(verdict.details, *key));
    return CAL_OK;
}

/* The layer's result in the candidate, if a node that the reference lacks makes it. */
static const cal_value *merged_result(const cal_graft_pair *pair, const cal_layer *layer)
{
    const cal_value *result = cal_index_find(pair->quantized, layer->op->outputs[0]->name);
    if (!result)
        result = cal_index_find(pair->quantized, layer->result->name);
    const cal_op *maker = result ? result->producer : NULL;
    return maker && !(maker->node->name && cal_map_has(&pair->operators, maker->node->name)) &&
                   cal_graft_is_quantized(pair, maker)
               ? result
               : NULL;
}

static finding *pair_layers(const cal_network *reference, const cal_graft_pair *pair, size_t *count)
{
    finding *findings = NULL;
    CAL_SCOPED(cal_map) paired = {0};
    CAL_EACH (op, pair->quantized->ops, pair->quantized->op_count) {
        const cal_op *twin = op->node->name ? cal_map_get(&pair->operators, op->node->name) : NULL;
        if (twin)
            cal_map_put(&paired, twin->node->name, NULL);
        if (twin && reference->layer_of[twin->id] && cal_graft_is_quantized(pair, op))
            CAL_PUSH(findings, *count, (finding){.layer = op, .twin = twin->node});
    }
    CAL_EACH (layer, reference->layers, reference->layer_count) {
        const cal_node *twin = layer->op->node;
        bool merges =
            layer->weight && cal_node_is(twin, "MatMul") && !cal_map_has(&paired, twin->name);
        const cal_value *result = merges ? merged_result(pair, layer) : NULL;
        if (result)
            CAL_PUSH(findings, *count, (finding){result->producer, result, .twin = twin});
    }
    return findings;
}

static int worst_first(const void *left, const void *right)
{
    const finding *a = left, *b = right;
    if (a->noise != b->noise)
        return a->noise < b->noise ? 1 : -1;
    if (a->layer == b->layer)
        return strcmp(a->twin->name, b->twin->name);
    return a->layer->id < b->layer->id ? -1 : 1;
}

cal_status cal_sensitivity_measure(const cal_sensitivity_request *request, json_t **out,
                                   cal_error *err)
{
    CAL_OWNED(cal_model) reference = cal_model_clone(request->reference);
    CAL_TRY(cal_opset_raise(reference, cal_model_opset(request->candidate), err));
    const Onnx__ModelProto *proto = request->candidate->proto;
    CAL_EACH (import, proto->opset_import, proto->n_opset_import)
        cal_model_import(reference, (*import)->domain, (int)(*import)->version);
    CAL_OWNED(cal_index) candidate = cal_index_create(request->candidate);
    CAL_OWNED(cal_network) network = cal_network_create(reference);
    size_t graph_count = 0;
    free((void *)cal_model_graphs(reference, &graph_count));
    CAL_SCOPED(study)
    self = {.request = request,
            .reference = reference,
            .pair = cal_graft_pair_create(network->index, candidate)};
    CAL_TRY(cal_judge_create(request->context, request->reference, request->samples,
                             request->metric, &self.judge, err));
    self.needs_all_outputs = graph_count > 1 || request->samples->batches->sequence;
    size_t count = 0;
    CAL_AUTO finding *findings = pair_layers(network, &self.pair, &count);

    cal_status status = CAL_OK;
    for (size_t i = 0; i < count && status == CAL_OK; i++) {
        cal_progress(request->context, "sensitivity", i, count);
        status = try_layer(&self, &findings[i], err);
    }
    if (count)
        qsort(findings, count, sizeof *findings, worst_first);
    json_auto_t *entries = json_array();
    CAL_EACH (found, findings, count)
        json_array_append_new(entries, found->entry);
    if (status == CAL_OK)
        *out = json_incref(entries);
    return status;
}
