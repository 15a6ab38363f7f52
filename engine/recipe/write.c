/* Writes a recipe back as JSON that parses to the same recipe. */
#include "engine/recipe/recipe.h"

#include "engine/base/text.h"

#include <math.h>

static json_t *choice_json(cal_choice choice)
{
    return choice == CAL_OPEN ? json_string("auto") : json_boolean(choice == CAL_YES);
}

static json_t *settings_json(const cal_settings *settings)
{
    json_t *object = json_object();
    cal_settings_write(settings, object);
    return object;
}

/* The method and its settings stand at the top, where users write them. */
static void add_sides(const cal_recipe *recipe, json_t *json)
{
    json_t *activations = settings_json(&recipe->activations);
    for (const char *const *key = CAL_NAMES("method", "symmetric", "percentile", "momentum"); *key;
         key++)
        if (json_object_set(json, *key, json_object_get(activations, *key)) == 0)
            json_object_del(activations, *key);
    json_object_set_new(json, "activations", activations);
    json_object_set_new(json, "weights", settings_json(&recipe->weights));
}

json_t *cal_recipe_json(const cal_recipe *recipe)
{
    json_t *json = json_pack("{s:s, s:s, s:s, s:o}", "target", recipe->target->name, "mode",
                             cal_mode_names[recipe->mode], "elementwise",
                             cal_elementwise_names[recipe->elementwise], "activation_matmuls",
                             choice_json(recipe->activation_matmuls));
    json_object_update_new(
        json, json_pack("{s:s, s:s, s:o, s:O*}", "form", cal_form_names[recipe->form], "operators",
                        cal_operators_names[recipe->operators], "simplify",
                        choice_json(recipe->simplify), "layers", recipe->layers));
    json_object_set_new(json, "rotate", choice_json(recipe->rotate));
    json_object_set_new(json, "skip_padding", choice_json(recipe->skip_padding));
    json_object_set_new(json, "logits", json_string(cal_logits_names[recipe->logits]));
    add_sides(recipe, json);
    json_t *smoothing = isnan(recipe->alpha) ? choice_json(recipe->smooth_quant)
                                             : json_pack("{s:f}", "alpha", recipe->alpha);
    json_t *fuse =
        recipe->fuse_groups ? json_incref(recipe->fuse_groups) : json_boolean(recipe->fuse);
    json_object_update_new(
        json,
        json_pack("{s:s, s:s, s:o, s:o, s:o, s:b, s:b, s:b, s:b, s:b, s:O*}", "rounding",
                  cal_rounding_names[recipe->rounding], "bias_correction",
                  cal_bias_correction_names[recipe->bias_correction], "smooth_quant", smoothing,
                  "equalize", choice_json(recipe->equalize), "fuse", fuse, "streamline",
                  recipe->streamline, "with_quantize", recipe->with_quantize, "input_compatible",
                  recipe->input_compatible, "fold_quantize", recipe->fold_quantize, "check",
                  recipe->check, "overrides", recipe->overrides));
    for (const char *const *key =
             CAL_NAMES("ranges", "ignored_scope", "only_scope", "normalized_pixel_outputs",
                       "input_shapes", "cache", "accuracy", "size", "speed", "require", "dataset",
                       "fit", "revision", "last_fits");
         *key; key++)
        json_object_set(json, *key, json_object_get(recipe->source, *key));
    return json;
}
