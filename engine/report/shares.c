#include "engine/report/shares.h"

#include "engine/graph/quantizers.h"
#include "engine/graph/store.h"
#include "engine/plan/kinds/kinds.h"

double cal_outcome_multiply_adds(const cal_quantized *outcome, const cal_op *op)
{
    const cal_network *network = outcome->plan->network;
    double sum = 0;
    CAL_EACH (layer, network->layer_of[op->id], cal_network_layer_count(network, op))
        sum += layer->kind->multiply_adds(layer, outcome->workload);
    return sum / outcome->workload->samples;
}

size_t cal_float_constant_values(const cal_value *value)
{
    return value->constant && cal_dtype_is_float(value->dtype) ? cal_shape_count(&value->shape) : 0;
}

/* The widest type in which a reader gets the constant; 32 bits for float. */
static int stored_bits(const cal_plan *plan, const cal_value *constant)
{
    int widest = constant->use_count && plan->recipe.fold_quantize ? 0 : 32;
    CAL_EACH (use, constant->uses, constant->use_count) {
        int bits =
            cal_recipe_has_float16(&plan->recipe) && !plan->choices[use->op->id].excluded ? 16 : 32;
        CAL_EACH (layer, plan->network->layer_of[use->op->id],
                  cal_network_layer_count(plan->network, use->op))
            if (layer->weight == constant && plan->layers[layer->id].weights)
                bits = cal_qtype_stored_bits(plan->layers[layer->id].weights->spec.grid.type);
        widest = CAL_MAX(widest, bits);
    }
    return widest;
}

bool cal_outcome_replaces(const cal_quantized *outcome, const cal_value *constant)
{
    return stored_bits(outcome->plan, constant) < 32;
}

static double weight_share(const cal_quantized *outcome)
{
    const cal_index *index = outcome->plan->network->index;
    double all = 0, under_16_bits = 0, under_32_bits = 0;
    CAL_EACH (value, index->values, index->value_count) {
        double count = (double)cal_float_constant_values(value);
        int bits = count > 0 ? stored_bits(outcome->plan, value) : 32;
        if (value->constant && value->use_count && value->uses->slot == 0 &&
            cal_node_dequantizes(value->uses->op->node)) {
            count = (double)cal_shape_count(&value->shape);
            bits = (int)cal_dtype_bits(value->dtype);
        }
        all += count;
        under_16_bits += bits < 16 ? count : 0;
        under_32_bits += bits < 32 ? count : 0;
    }
    bool came_in_16_bits = (double)outcome->float_size_bytes < 3 * all;
    return all > 0 ? (came_in_16_bits ? under_16_bits : under_32_bits) / all : 0;
}

json_t *cal_shares(const cal_quantized *outcome)
{
    const cal_plan *plan = outcome->plan;
    double all = 0, in_integers = 0;
    json_int_t operators = 0, quantized_operators = 0;
    CAL_EACH (layer, plan->network->layers, plan->network->layer_count) {
        double count = layer->kind->multiply_adds(layer, outcome->workload);
        bool first = plan->network->layer_of[layer->op->id] == layer;
        all += count;
        in_integers += outcome->kernels[layer->id] ? count : 0;
        operators += first;
        quantized_operators += first && cal_plan_quantizes(plan, layer);
    }
    return json_pack("{s:{s:I, s:I}, s:f, s:f}", "layers", "quantized", quantized_operators,
                     "total", operators, "integer_kernel_share", all > 0 ? in_integers / all : 0,
                     "weight_share", weight_share(outcome));
}
