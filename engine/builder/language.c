#include "engine/builder/language.h"

#include "engine/replay/decoder.h"

#include <string.h>

bool cal_is_language_model(const cal_model *model)
{
    size_t input_count = 0, output_count = 0;
    CAL_AUTO cal_port *inputs = cal_model_inputs(model, &input_count);
    CAL_AUTO cal_port *outputs = cal_model_outputs(model, &output_count);
    CAL_AUTO cal_tensor *declared = cal_alloc(input_count + 1, sizeof *declared);
    for (size_t i = 0; i < input_count; i++) {
        if (strstr(inputs[i].name, "encoder") || strstr(inputs[i].name, "decoder_input"))
            return false;
        declared[i] = (cal_tensor){inputs[i].name, inputs[i].dtype, inputs[i].shape, NULL};
    }
    CAL_EACH (port, outputs, output_count)
        if (cal_decoder_is_logits(&(cal_tensors){declared, input_count},
                                  &(cal_tensor){port->name, port->dtype, port->shape, NULL}))
            return true;
    return false;
}

/* At eight bits, rounding to the nearest level leaves less error than the inputs' own rounding. */
static bool has_few_bits(const cal_recipe *recipe)
{
    const cal_qtype *type = recipe->weights.type;
    return type ? cal_qtype_stored_bits(type) < 8
                : recipe->form == CAL_FORM_BLOCKED || cal_recipe_has_budget(recipe) ||
                      recipe->layers;
}

void cal_language_resolve(cal_inputs *inputs, cal_findings *findings)
{
    static const char why[] = "the model is a language model";
    cal_recipe *recipe = &inputs->asked;
    if (recipe->rotate == CAL_OPEN) {
        bool gains = inputs->has_samples && !inputs->ranges_only && recipe->target->chooses_forms &&
                     recipe->form != CAL_FORM_STATIC &&
                     cal_is_language_model(inputs->network->model);
        recipe->rotate = cal_choice_of(gains);
        if (gains)
            cal_findings_decide(findings, "rotate", json_true(), why);
    }
    if (recipe->rotate != CAL_YES || recipe->form == CAL_FORM_STATIC)
        return;
    recipe->smooth_quant = cal_choice_or(recipe->smooth_quant, false);
    recipe->equalize = cal_choice_or(recipe->equalize, false);
    if (recipe->bias_correction == CAL_BIAS_AUTO)
        recipe->bias_correction = CAL_BIAS_NONE;
    if (recipe->rounding != CAL_ROUNDING_AUTO)
        return;
    recipe->rounding = has_few_bits(recipe) ? CAL_ROUNDING_SEQUENTIAL : CAL_ROUNDING_NEAREST;
    cal_findings_decide(findings, "rounding", json_string(cal_rounding_names[recipe->rounding]),
                        "the weights are rotated, and %s",
                        has_few_bits(recipe) ? "may have under eight bits" : "have eight bits");
}
