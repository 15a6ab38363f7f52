/* Exporters name a tensor after every module or operator that it came through, and each reader
 * repeats the name. Where that is a notable part of the file, long names become short ones. */
#include "engine/graph/short_names.h"
#include "engine/passes/pass.h"
#include "engine/prepare/passes.h"

static const double notable_share = 0.01;

static cal_status run(cal_editor *self, cal_error *err)
{
    (void)err;
    const cal_network *network = self->job->plan->network;
    /* The interface stays, and so do the layers that the report names. A DequantizeLinear is the
     * witness that a layer got its kernel, and a random operator draws by its output's name. */
    CAL_SCOPED(cal_map) kept = {0};
    CAL_EACH (value, self->index->values, self->index->value_count)
        if (value->graph == self->graph && (value->is_input || value->is_output))
            cal_map_put(&kept, value->name, NULL);
    CAL_EACH (layer, network->layers, network->layer_count)
        cal_map_put(&kept, layer->op->node->name, NULL);
    CAL_EACH (op, self->index->ops, self->index->op_count) {
        if (op->node->name && cal_node_is(op->node, "DequantizeLinear"))
            cal_map_put(&kept, op->node->name, NULL);
        CAL_EACH (output, op->node->output, cal_node_is_random(op->node) ? op->node->n_output : 0)
            cal_map_put(&kept, *output, NULL);
    }
    double least_bytes = notable_share * (double)cal_model_size_bytes(self->model);
    self->rewrites = cal_names_shorten(self->model, &kept, (size_t)least_bytes);
    self->reason = "they are a negligible part of the file";
    return CAL_OK;
}

const cal_pass cal_pass_long_names = {.run = run, .only_sheds = true};
