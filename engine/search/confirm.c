#include "engine/search/confirm.h"

#include "engine/base/file.h"
#include "engine/base/text.h"
#include "engine/graph/edit.h"
#include "engine/passes/passes.h"
#include "engine/rewrite/forms/forms.h"
#include "engine/runtime/library.h"
#include "engine/runtime/session.h"

#include <stdlib.h>

static bool is_ordinary(const cal_plan *plan)
{
    CAL_EACH (layer, plan->network->layers, plan->network->layer_count)
        if (plan->layers[layer->id].weights &&
            plan->layers[layer->id].weights->spec.grid.type->dtype != CAL_I8)
            return false;
    CAL_EACH (quantizer, plan->scales->quantizers, plan->network->index->value_count)
        if (*quantizer && (*quantizer)->request.grid.type->dtype != CAL_U8 &&
            (*quantizer)->request.grid.type->dtype != CAL_I8)
            return false;
    return true;
}

/* What the runtime takes of the rarer types differs between its versions, so it is asked. */
static cal_status check_loads(const cal_context *context, const cal_plan *plan,
                              const cal_model *model, cal_error *err)
{
    CAL_OWNED(cal_session) session = NULL;
    cal_session_options options = {.optimization = plan->recipe.target->onnxruntime_cpu
                                                       ? CAL_OPTIMIZE_ALL
                                                       : CAL_OPTIMIZE_BASIC};
    cal_status status = cal_session_create(context, model, &options, &session, err);
    if (status == CAL_OK || status == CAL_NO_MEMORY)
        return status;
    return cal_fail(err, CAL_INVALID, "unsupported_export",
                    "ONNX Runtime %s cannot run a model with these types (compute_ranges still "
                    "gives their parameters): %s",
                    cal_runtime_version(), err->detail);
}

static cal_status load_optimized(const cal_context *context, const cal_model *model,
                                 cal_model **out, cal_error *err)
{
    CAL_AUTO char *path = cal_format("%s/confirmed.onnx", context->scratch);
    CAL_AUTO char *weights = cal_format("%s/" CAL_SAVED_WEIGHTS, context->scratch);
    cal_session *session = NULL;
    cal_status status = cal_session_create(
        context, model, &(cal_session_options){.save_path = path}, &session, err);
    cal_session_free(session);
    if (status == CAL_OK)
        status = cal_model_load(path, true, &CAL_DEFAULT_LIMITS, out, err);
    cal_remove_tree(path);
    cal_remove_tree(weights);
    return status;
}

/* Each node of the model, by its name. */
static cal_map list_nodes(const cal_model *model)
{
    size_t count = 0;
    CAL_AUTO cal_graph **graphs = cal_model_graphs(model, &count);
    cal_map nodes = {0};
    CAL_EACH (graph, graphs, count)
        CAL_EACH (node, (*graph)->node, (*graph)->n_node)
            if ((*node)->name)
                cal_map_put(&nodes, (*node)->name, *node);
    return nodes;
}

cal_status cal_confirm_kernels(const cal_context *context, const cal_plan *plan,
                               const cal_finished *finished, bool run, bool **out, cal_error *err)
{
    const cal_network *network = plan->network;
    const cal_model *model = finished->model;
    const char *const *witnesses = finished->witnesses;
    bool *kernels = *out = cal_alloc(network->layer_count, sizeof *kernels), doubtful = false;
    CAL_EACH (layer, network->layers, network->layer_count) {
        kernels[layer->id] = cal_plan_promises_kernel(plan, layer);
        doubtful |= kernels[layer->id] && witnesses[layer->id];
    }
    CAL_OWNED(cal_model) optimized = NULL;
    /* The runtime cannot save every graph that it can run. The promises then stand. */
    if (!doubtful || !plan->recipe.target->onnxruntime_cpu ||
        load_optimized(context, model, &optimized, err) != CAL_OK)
        return run || is_ordinary(plan) ? CAL_OK : check_loads(context, plan, model, err);

    CAL_SCOPED(cal_map) written = list_nodes(model);
    CAL_SCOPED(cal_map) running = list_nodes(optimized);
    for (size_t id = 0; id < network->layer_count; id++) {
        if (!witnesses[id])
            continue;
        /* A witness that a pass removed without an heir shows nothing. */
        const char *witness = cal_passes_heir(finished->record, witnesses[id]);
        const cal_node *left = cal_map_get(&running, witness);
        kernels[id] &=
            cal_map_has(&written, witness) &&
            !(left && cal_node_is_any(left, CAL_NAMES("DequantizeLinear", "MatMul", "Gemm")));
    }
    return CAL_OK;
}
