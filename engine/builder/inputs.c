#include "engine/builder/inputs.h"

#include "engine/base/json.h"
#include "engine/base/text.h"
#include "engine/graph/dimensions.h"
#include "engine/passes/passes.h"
#include "engine/plan/scope.h"
#include "engine/plan/whole_graph.h"
#include "engine/replay/decoder.h"
#include "engine/runtime/session.h"

#include <stdlib.h>
#include <string.h>

static cal_status load_statistics(cal_inputs *inputs, const json_t *calibration, cal_error *err)
{
    const json_t *total = json_object_get(calibration, "total");
    json_array_extend(inputs->fits, json_object_get(calibration, "fits"));
    inputs->has_samples = inputs->asked.dataset;
    for (size_t i = 0; i < json_array_size(inputs->fits); i++)
        inputs->has_samples |=
            cal_json_string_at(json_array_get(inputs->fits, i), "dataset") != NULL;
    return json_array_size(total)
               ? cal_stats_load_series(total, CAL_STATS_WHOLE, &inputs->stats, err)
               : CAL_OK;
}

static void resolve(cal_inputs *inputs, cal_findings *findings)
{
    cal_recipe *recipe = &inputs->asked;
    /* Ranges alone cannot describe the constants and the fused operators of a whole graph. */
    if (cal_whole_graph_resolve(recipe, inputs->has_samples && !inputs->ranges_only))
        cal_findings_decide(findings, "elementwise",
                            json_string(cal_elementwise_names[recipe->elementwise]),
                            "the target is an NPU");
    bool automatic = recipe->mode == CAL_MODE_AUTO;
    /* Fits do not observe the tensors around a gate, so only a replay can give their ranges. */
    if (recipe->elementwise == CAL_ELEMENTWISE_AUTO && automatic && !inputs->has_samples)
        recipe->elementwise = CAL_ELEMENTWISE_CONVOLUTIONAL;
    cal_placement_resolve(inputs->network, recipe);
    if (automatic)
        cal_findings_decide(findings, "mode", json_string(cal_mode_names[recipe->mode]),
                            "the model has %s attention",
                            recipe->mode == CAL_MODE_MIXED ? "no" : "softmax");
    if (recipe->operators == CAL_OPERATORS_AUTO)
        recipe->operators =
            inputs->prepared_network->has_runtime_operators && recipe->target->onnxruntime_cpu
                ? CAL_OPERATORS_ONNXRUNTIME
                : CAL_OPERATORS_STANDARD;
}

/* The rewrite fixes the sizes last, when the search is over. */
static cal_status check_input_shapes(const cal_inputs *inputs, cal_error *err)
{
    CAL_OWNED(cal_model) fixed = cal_model_clone(inputs->prepared->model);
    CAL_TRY(cal_model_fix_dimensions(fixed, inputs->asked.input_shapes, err));
    CAL_OWNED(cal_session) session = NULL;
    cal_session_options options = {.optimization = CAL_OPTIMIZE_NONE};
    cal_status status = cal_session_create(inputs->context, fixed, &options, &session, err);
    return status != CAL_INVALID
               ? status
               : cal_fail(err, CAL_INVALID, "invalid_field",
                          "the model does not take the sizes in input_shapes: %s", err->detail);
}

static bool reads_encoder(const cal_model *model)
{
    size_t count = 0;
    CAL_AUTO cal_port *ports = cal_model_inputs(model, &count);
    CAL_EACH (port, ports, count)
        if (strstr(port->name, "encoder") || strstr(port->name, "decoder_input"))
            return true;
    return false;
}

static bool is_language(const cal_inputs *inputs)
{
    return inputs->generates && !reads_encoder(inputs->prepared->model);
}

cal_status cal_inputs_simplify(const cal_inputs *inputs, const cal_map *dropped, json_t *record,
                               cal_model **out, cal_error *err)
{
    *out = cal_model_clone(inputs->prepared->model);
    cal_pass_job job = {&inputs->asked,
                        &inputs->scopes,
                        dropped,
                        is_language(inputs),
                        .context = inputs->context,
                        .stats = inputs->stats};
    return cal_passes_run(CAL_FLOAT_PASSES, &job, *out, record, err);
}

static cal_status run_float_passes(cal_inputs *inputs, const cal_map *dropped, cal_error *err)
{
    CAL_OWNED(cal_model) model = NULL;
    CAL_TRY(cal_inputs_simplify(inputs, dropped, inputs->passes, &model, err));
    bool skipped = false;
    const char *name = NULL;
    for (size_t nth = 0; (name = cal_passes_fired(inputs->passes, nth)); nth++)
        skipped |= cal_equal(name, "skip_padding");
    inputs->asked.skip_padding = cal_choice_or(inputs->asked.skip_padding, skipped);
    if (cal_passes_fired(inputs->passes, 0)) {
        inputs->simplified = CAL_TAKE(model);
        inputs->network = cal_network_create(inputs->simplified);
    }
    return CAL_OK;
}

/* Rotation takes the place of smoothing, so a recipe that asks for that gets none unasked. */
bool cal_inputs_may_rotate(const cal_inputs *inputs)
{
    const cal_recipe *asked = &inputs->asked;
    bool suits = asked->target->chooses_forms && asked->form != CAL_FORM_STATIC &&
                 asked->smooth_quant != CAL_YES && asked->equalize != CAL_YES;
    return inputs->has_samples && cal_choice_or(asked->rotate, suits) == CAL_YES;
}

/* Each name in `keep_float` stands for an entry of `layers`, unless that gives the node a form. */
static cal_status lower_keep_float(cal_inputs *inputs, cal_error *err)
{
    cal_recipe *recipe = &inputs->asked;
    if (!json_array_size(recipe->keep_float))
        return CAL_OK;
    recipe->layers = inputs->layers = recipe->layers ? json_copy(recipe->layers) : json_object();
    for (size_t i = 0; i < json_array_size(recipe->keep_float); i++) {
        const char *name = json_string_value(json_array_get(recipe->keep_float, i));
        CAL_TRY(cal_scope_find_node(inputs->prepared_network, inputs->prepared->folded,
                                    "keep_float", name, &(const cal_op *){NULL}, err));
        if (!json_object_get(json_object_get(recipe->layers, name), "form"))
            json_object_set_new(recipe->layers, name, json_pack("{s:s}", "form", "float"));
    }
    return CAL_OK;
}

static const cal_provider *target_provider(const cal_context *context, const cal_recipe *recipe)
{
    const cal_provider *stand_in = recipe->target->provider;
    if (stand_in)
        return cal_equal(context->provider->name, stand_in->stands_in_for) ? context->provider
                                                                           : stand_in;
    return recipe->activations.float16 ? &cal_provider_rounding_cpu : &cal_provider_cpu;
}

static cal_status load_model(cal_inputs *inputs, const char *path, const cal_map *dropped,
                             cal_findings *findings, cal_error *err)
{
    CAL_TRY(cal_prepared_load(path, &inputs->prepared, err));
    const cal_prepared *prepared = inputs->prepared;
    cal_recipe *recipe = &inputs->asked;
    if (recipe->input_shapes)
        CAL_TRY(check_input_shapes(inputs, err));
    inputs->network = inputs->prepared_network = cal_network_create(prepared->model);
    CAL_TRY(cal_scope_exclude(inputs->network, prepared->folded, recipe, &inputs->scopes, err));
    CAL_TRY(lower_keep_float(inputs, err));
    inputs->generates = cal_model_is_decoder(prepared->model);
    bool open =
        cal_recipe_leaves_forms(recipe) || (is_language(inputs) && recipe->form != CAL_FORM_STATIC);
    recipe->simplify =
        cal_choice_or(recipe->simplify, open && !recipe->only_scope && inputs->has_samples);
    /* No samples stand for all that a language model will read, so it is rotated whatever they
     * show. */
    if (recipe->rotate == CAL_OPEN && is_language(inputs) && !inputs->ranges_only &&
        cal_inputs_may_rotate(inputs)) {
        recipe->rotate = CAL_YES;
        cal_findings_decide(findings, "rotate", json_true(), "the model is a language model");
    }
    if (!inputs->ranges_only)
        CAL_TRY(run_float_passes(inputs, dropped, err));
    resolve(inputs, findings);
    return CAL_OK;
}

cal_status cal_inputs_load(cal_context *context, const json_t *request, bool exporting,
                           const cal_map *dropped, cal_findings *findings, cal_inputs **out,
                           cal_error *err)
{
    CAL_OWNED(cal_inputs) inputs = cal_alloc(1, sizeof *inputs);
    *inputs = (cal_inputs){
        .context = context, .request = request, .fits = json_array(), .passes = json_array()};
    CAL_TRY(cal_recipe_parse(json_object_get(request, "recipe"), &inputs->asked, err));
    context->target_provider = target_provider(context, &inputs->asked);
    inputs->ranges_only = !exporting && !inputs->asked.layers;
    if (!exporting && cal_recipe_leaves_forms(&inputs->asked))
        inputs->asked.form = CAL_FORM_STATIC;
    const json_t *calibration = json_object_get(request, "calibration");
    CAL_TRY(load_statistics(inputs, calibration, err));
    const char *prepared = cal_json_string_at(calibration, "prepared");
    if (prepared)
        CAL_TRY(load_model(inputs, prepared, dropped, findings, err));
    *out = CAL_TAKE(inputs);
    return CAL_OK;
}

void cal_inputs_free(cal_inputs *inputs)
{
    if (!inputs)
        return;
    if (inputs->simplified)
        cal_network_free(inputs->network);
    cal_model_free(inputs->simplified);
    cal_map_clear(&inputs->scopes);
    cal_network_free(inputs->prepared_network);
    cal_prepared_free(inputs->prepared);
    cal_stats_free(inputs->stats);
    json_decref(inputs->fits);
    json_decref(inputs->passes);
    json_decref(inputs->layers);
    free(inputs);
}
