#include "engine/recipe/check.h"

#include "engine/recipe/recipe.h"

#include <math.h>

static const char *option_needing_samples(const cal_recipe *recipe, bool exporting)
{
    if (recipe->smooth_quant == CAL_YES)
        return "smooth_quant";
    if (recipe->equalize == CAL_YES)
        return "equalize";
    if (!exporting)
        return NULL;
    if (recipe->rotate == CAL_YES)
        return "rotate";
    if (recipe->rounding > CAL_ROUNDING_NEAREST)
        return "rounding";
    if (recipe->bias_correction == CAL_BIAS_FULL)
        return "bias_correction";
    if (!isnan(recipe->require.max_drop) && !recipe->accuracy.dataset)
        return "require.max_drop";
    if (!isnan(recipe->require.min_speedup))
        return "require.min_speedup";
    if (!isnan(recipe->require.min_sqnr_db))
        return "require.min_sqnr_db";
    if (recipe->min_speedup > 0)
        return "speed";
    if (recipe->tune)
        return "tune";
    return NULL;
}

/* ONNX's QuantizeLinear gives no int32, and ONNX Runtime runs none that gives two bits. */
static cal_status check_exportable(const cal_recipe *recipe, cal_error *err)
{
    const cal_qtype *activations = recipe->activations.type, *weights = recipe->weights.type;
    const cal_qtype *refused = NULL;
    if (activations && (activations->bits > 16 || activations->bits < 4))
        refused = activations;
    else if (weights && weights->bits > 16)
        refused = weights;
    if (!refused)
        return CAL_OK;
    return cal_fail(err, CAL_INVALID, "unsupported_export",
                    "a QDQ model cannot have %s %s; compute_ranges gives their parameters",
                    refused->name, refused == activations ? "activations" : "weights");
}

cal_status cal_recipe_check(const json_t *json, bool exporting, cal_recipe_needs *out,
                            cal_error *err)
{
    cal_recipe recipe;
    CAL_TRY(cal_recipe_parse(json, &recipe, err));
    if (exporting)
        CAL_TRY(check_exportable(&recipe, err));
    bool ranged = !recipe.calibrated || json_object_size(recipe.ranges) > 0 ||
                  recipe.activations.method == CAL_METHOD_IDENTITY;
    *out = (cal_recipe_needs){.statistics = !ranged,
                              .samples_for = option_needing_samples(&recipe, exporting)};
    return CAL_OK;
}
