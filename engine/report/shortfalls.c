#include "engine/report/shortfalls.h"

#include "engine/base/json.h"
#include "engine/base/text.h"
#include "engine/plan/kinds/kinds.h"
#include "engine/rewrite/forms/forms.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_NAMED = 4, LEAST_WEIGHT_VALUES = 4096 };
static const double notable_share = 0.05, notable_speedup = 1.3;
/* Timings of one model differ by a few percent. */
static const double slower_speedup = 0.95;

/* The names with the largest amounts. */
typedef struct {
    const char *names[MOST_NAMED + 1];
    double amounts[MOST_NAMED], sum;
    size_t count;
} ranking;

static void rank(ranking *self, const char *name, double amount)
{
    if (!(amount > 0))
        return;
    self->sum += amount;
    self->count++;
    for (size_t i = 0; i < MOST_NAMED && name; i++) {
        if (self->names[i] && self->amounts[i] >= amount)
            continue;
        const char *moved = self->names[i];
        double moved_amount = self->amounts[i];
        self->names[i] = name;
        self->amounts[i] = amount;
        name = moved;
        amount = moved_amount;
    }
}

static char *listed(const ranking *self)
{
    CAL_AUTO char *names = cal_join_names(self->names);
    return self->count > MOST_NAMED
               ? cal_format("%.900s and %zu more", names, self->count - MOST_NAMED)
               : cal_format("%.900s", names);
}

static void warn_of_size(json_t *warnings, const cal_quantized *outcome)
{
    const cal_index *index = outcome->plan->network->index;
    ranking large = {0}, any = {0};
    double all = 0;
    CAL_EACH (value, index->values, index->value_count) {
        double count = (double)cal_float_constant_values(value);
        all += count;
        if (count == 0 || cal_outcome_replaces(outcome, value))
            continue;
        rank(&any, value->name, count);
        if (count >= LEAST_WEIGHT_VALUES && value->shape.rank > 1)
            rank(&large, value->name, count);
    }
    CAL_AUTO char *names = listed(&large), *others = listed(&any);
    if (large.sum > notable_share * all)
        cal_warn(warnings, "weights_in_float",
                 "%.0f%% of the weights stay in float: %s; the report's layers say why",
                 100 * large.sum / all, names);
    if (outcome->size_bytes < outcome->float_size_bytes)
        return;
    if (8 * any.sum > (double)outcome->size_bytes)
        cal_warn(warnings, "not_smaller",
                 "the file did not shrink: it has %zu bytes, and the float one %zu; these "
                 "constants are still float: %s",
                 outcome->size_bytes, outcome->float_size_bytes, others);
    else
        cal_warn(warnings, "not_smaller",
                 "the file did not shrink: it has %zu bytes, and the float one %zu, because the "
                 "weights are too small to pay for their scales and the added nodes",
                 outcome->size_bytes, outcome->float_size_bytes);
}

static double time_in(const cal_quantized *outcome, const cal_recipe *recipe,
                      const cal_layer *layer, cal_form form, const cal_settings *weights)
{
    cal_form_offer offer = {recipe, outcome->plan->network, layer, weights, 0};
    const cal_form_spec *spec = cal_form_spec_of(layer->obstacle ? CAL_FORM_FLOAT : form);
    return spec->refusal(&offer) ? INFINITY : spec->time_ns(&offer, outcome->workload);
}

static double time_of(const cal_quantized *outcome, const cal_layer *layer)
{
    const cal_layer_choice *choice = cal_plan_choice(outcome->plan, layer);
    return time_in(outcome, &outcome->plan->recipe, layer, choice->form, &choice->weights);
}

/* Blames the layers whose form is priced over float or got no kernel, or else those that gain
 * least. */
static void warn_of_speed(json_t *warnings, const cal_quantized *outcome, const cal_recipe *asked,
                          double speedup)
{
    const cal_plan *plan = outcome->plan;
    ranking slower = {0}, weakest = {0};
    CAL_EACH (layer, plan->network->layers, plan->network->layer_count) {
        const cal_layer_choice *choice = cal_plan_choice(plan, layer);
        if (layer->obstacle || !cal_form_spec_of(choice->form)->promises_kernel)
            continue;
        double own = time_of(outcome, layer),
               in_float = time_in(outcome, &plan->recipe, layer, CAL_FORM_FLOAT, &choice->weights);
        rank(&slower, layer->op->node->name, outcome->kernels[layer->id] ? own - in_float : own);
        rank(&weakest, layer->op->node->name, own / in_float);
    }
    if (!weakest.count) /* it runs the very kernels of the float model */
        return;
    CAL_AUTO char *names = listed(slower.count ? &slower : &weakest);
    const char *remedy =
        !cal_recipe_leaves_forms(asked)
            ? "leave form, activations and method open, so that each layer gets a form that pays"
        : asked->tune ? "give them the form stored in layers"
                      : "set tune to true, or give them the form stored in layers";
    cal_warn(warnings, "slower_than_float",
             "on this machine the quantized model is slower than float: it runs at %.2f times its "
             "speed; integers pay least in %s; %s",
             speedup, names, remedy);
}

static void warn_of_operators(json_t *warnings, const cal_quantized *outcome)
{
    const cal_plan *plan = outcome->plan;
    cal_recipe allowed = plan->recipe;
    allowed.operators = CAL_OPERATORS_ONNXRUNTIME;
    cal_settings bytes = {.type = cal_qtype_of(CAL_I8)};
    ranking saved = {0};
    double now = 0;
    CAL_EACH (layer, plan->network->layers, plan->network->layer_count) {
        double own = time_of(outcome, layer);
        now += own;
        if (cal_plan_quantizes(plan, layer) &&
            isinf(time_in(outcome, &plan->recipe, layer, CAL_FORM_DYNAMIC, &bytes))) {
            double gain = own - time_in(outcome, &allowed, layer, CAL_FORM_DYNAMIC, &bytes);
            if (plan->network->layer_of[layer->op->id] == layer)
                rank(&saved, layer->op->node->name, gain);
            else
                saved.sum += fmax(gain, 0);
        }
    }
    CAL_AUTO char *names = listed(&saved);
    if (now > notable_speedup * (now - saved.sum))
        cal_warn(warnings, "faster_with_operators",
                 "with \"operators\": \"onnxruntime\" the model should be about %.1f times as "
                 "fast, since %s could run in integers; it would then run in ONNX Runtime alone",
                 now / (now - saved.sum), names);
}

void cal_warn_of_shortfalls(json_t *warnings, const cal_quantized *outcome, const cal_recipe *asked,
                            const json_t *latency)
{
    warn_of_size(warnings, outcome);
    if (!asked->target->onnxruntime_cpu)
        return;
    /* A decoder spends its time on decoding, so it is slower only if that is too. */
    double speedup =
        fmax(json_number_value(json_object_get(latency, "speedup")),
             json_number_value(json_object_get(json_object_get(latency, "decode"), "speedup")));
    if (speedup > 0 && speedup < slower_speedup)
        warn_of_speed(warnings, outcome, asked, speedup);
    if (cal_recipe_leaves_forms(asked) || asked->form == CAL_FORM_DYNAMIC)
        warn_of_operators(warnings, outcome);
}
