#include "engine/recipe/recipe.h"

#include "engine/base/text.h"
#include "engine/data/feed/feed.h"
#include "engine/recipe/layers.h"
#include "engine/recipe/patterns.h"
#include "engine/recipe/sides.h"

#include <float.h>
#include <math.h>

const char *const cal_mode_names[] = {"auto", "int8_sym", "int8_mixed", "int8_transformer", NULL};
const char *const cal_elementwise_names[] = {"auto",        "none", "convolutional", "gated", "all",
                                             "whole_graph", NULL};
const char *const cal_bias_correction_names[] = {"auto", "none", "fast", "full", NULL};
const char *const cal_logits_names[] = {"auto", "all", "last", NULL};
const char *const cal_operators_names[] = {"auto", "standard", "onnxruntime", NULL};
const char *const cal_rounding_names[] = {"auto",    "nearest",    "compensated",
                                          "learned", "sequential", NULL};

static const char *const recipe_fields[] = {
    // clang-format off
    "mode", "method", "symmetric", "percentile", "momentum", "eps", "scale_convention", "target",
    "activations", "weights", "overrides", "ranges", "elementwise", "activation_matmuls",
    "ignored_scope", "only_scope", "keep_float", "bias_correction", "smooth_quant", "equalize",
    "rounding", "fuse", "streamline", "with_quantize", "input_compatible",
    "normalized_pixel_outputs", "fold_quantize", "check", "accuracy", "require", "dataset", "fit",
    "revision", "last_fits", "form", "layers", "operators", "simplify", "size", "speed", "tune",
    "frontier", "rotate", "input_shapes", "cache", "logits", "skip_padding", NULL
    // clang-format on
};

static int read_enum(const cal_fields *fields, const char *key, const char *const *names)
{
    int index = 0;
    cal_field_choice(fields, key, names, &index);
    return index;
}

static bool read_flag(const cal_fields *fields, const char *key, bool fallback)
{
    cal_field_bool(fields, key, &fallback);
    return fallback;
}

/* A target without integer activations, and float16 weights, both leave activations in float. */
static void settle_float16(const cal_fields *fields, cal_recipe *recipe)
{
    cal_settings *activations = &recipe->activations;
    bool only_floats = !cal_target_has_form(recipe->target, CAL_FORM_STATIC);
    if (activations->precision == CAL_PRECISION_FLOAT || !(only_floats || recipe->weights.float16))
        return;
    if (activations->precision != CAL_PRECISION_OPEN || cal_settings_shape_grid(activations))
        cal_field_fail(
            fields, "activations",
            "can only be float or float16, with no method or other setting of a scale, %s%s",
            only_floats ? "for the target " : "when weights are float16",
            only_floats ? recipe->target->name : "");
    activations->precision = CAL_PRECISION_FLOAT;
    activations->float16 = only_floats;
}

/* Four bits are chosen there to decode quickly in little memory, and any kernel but MatMulNBits
 * would widen them as it loads. */
static void settle_genai(cal_recipe *recipe)
{
    const cal_qtype *type = recipe->weights.type;
    if (recipe->target->genai && type && type->dtype == CAL_I4 &&
        cal_settings_are_open(&recipe->activations))
        recipe->activations.precision = CAL_PRECISION_FLOAT;
}

static void read_sides(const cal_fields *fields, cal_recipe *recipe)
{
    cal_settings top = cal_settings_read(fields);
    cal_settings_check(fields, &top, recipe->target);
    cal_settings shared = {.full_scale = top.full_scale, .eps = top.eps, .has_eps = top.has_eps};
    recipe->activations = cal_activations_side_read(fields, &top, recipe->target);
    recipe->weights = cal_weights_side_read(fields, &shared, recipe->target);
    settle_float16(fields, recipe);
    settle_genai(recipe);
}

static json_t *read_overrides(const cal_fields *recipe, const cal_target *target)
{
    cal_fields overrides = cal_fields_enter(recipe, "overrides", NULL);
    const char *name;
    json_t *value;
    json_object_foreach (overrides.object, name, value) {
        cal_fields fields = cal_fields_enter(&overrides, name, cal_settings_fields);
        cal_settings settings = cal_settings_read(&fields);
        cal_settings_check(&fields, &settings, target);
        if (settings.precision == CAL_PRECISION_DYNAMIC || settings.float16)
            cal_field_fail(&fields, "dtype", "can be %s only for all activations at once",
                           settings.float16 ? "float16" : "dynamic");
    }
    return overrides.object;
}

static bool is_interval(const json_t *low, const json_t *high)
{
    return json_is_number(low) && json_is_number(high) && json_number_value(low) >= -FLT_MAX &&
           json_number_value(low) <= json_number_value(high) && json_number_value(high) <= FLT_MAX;
}

static bool is_range(const json_t *range)
{
    const json_t *low = json_array_get(range, 0), *high = json_array_get(range, 1);
    size_t channels = json_array_size(low);
    if (json_array_size(range) != 2 || channels != json_array_size(high))
        return false;
    for (size_t i = 0; i < channels; i++)
        if (!is_interval(json_array_get(low, i), json_array_get(high, i)))
            return false;
    return channels || is_interval(low, high);
}

static json_t *read_ranges(const cal_fields *recipe)
{
    cal_fields ranges = cal_fields_enter(recipe, "ranges", NULL);
    const char *name;
    json_t *range;
    json_object_foreach (ranges.object, name, range)
        if (!is_range(range))
            cal_field_fail(&ranges, name,
                           "must be [low, high] with low <= high: two float32 numbers, or two "
                           "arrays with one for each channel");
    return ranges.object;
}

static json_t *read_scope(const cal_fields *recipe, const char *key)
{
    cal_fields scope = cal_fields_enter(
        recipe, key, CAL_NAMES("names", "patterns", "types", "subgraphs", "validate"));
    json_t *names = NULL, *patterns = NULL, *subgraphs = NULL;
    read_flag(&scope, "validate", true);
    cal_field_strings(&scope, "names", &names);
    cal_field_strings(&scope, "types", &names);
    cal_field_strings(&scope, "patterns", &patterns);
    for (size_t i = 0; i < json_array_size(patterns) && scope.err->status == CAL_OK; i++)
        cal_pattern_free(
            cal_pattern_compile(json_string_value(json_array_get(patterns, i)), scope.err));
    cal_field_array(&scope, "subgraphs", &subgraphs);
    for (size_t i = 0; i < json_array_size(subgraphs); i++) {
        const char *const *ends = CAL_NAMES("inputs", "outputs");
        cal_fields subgraph = cal_fields_enter_item(&scope, "subgraphs", i, ends);
        for (; *ends; ends++)
            if (!cal_field_strings(&subgraph, *ends, &names) || json_array_size(names) == 0)
                cal_field_fail(&subgraph, *ends, "must name at least one node");
    }
    return scope.object;
}

static void read_smoothing(const cal_fields *fields, cal_recipe *recipe)
{
    recipe->equalize = cal_choice_read(fields, "equalize");
    if (!json_is_object(cal_field(fields, "smooth_quant"))) {
        recipe->smooth_quant = cal_choice_read(fields, "smooth_quant");
        return;
    }
    cal_fields smoothing = cal_fields_enter(fields, "smooth_quant", CAL_NAMES("alpha"));
    cal_field_number(&smoothing, "alpha", 0, 1, &recipe->alpha);
    recipe->smooth_quant = CAL_YES;
}

static void read_fuse(const cal_fields *fields, cal_recipe *recipe)
{
    json_t *fuse = cal_field(fields, "fuse"), *group;
    bool valid = !fuse || json_is_boolean(fuse) || json_is_array(fuse);
    size_t index;
    json_array_foreach (fuse, index, group) {
        valid &= json_array_size(group) >= 2;
        for (size_t i = 0; i < json_array_size(group); i++)
            valid &= json_is_string(json_array_get(group, i));
    }
    if (!valid)
        cal_field_fail(fields, "fuse",
                       "must be true, false, or groups of two or more node names, such as "
                       "[[\"conv1\", \"bn1\", \"relu1\"]]");
    recipe->fuse = !json_is_false(fuse);
    recipe->fuse_groups = json_is_array(fuse) ? fuse : NULL;
}

static json_t *read_input_shapes(const cal_fields *recipe)
{
    cal_fields shapes = cal_fields_enter(recipe, "input_shapes", NULL);
    const char *name;
    json_t *sizes;
    json_object_foreach (shapes.object, name, sizes) {
        bool valid = json_is_array(sizes);
        for (size_t i = 0; i < json_array_size(sizes); i++) {
            json_int_t size = json_integer_value(json_array_get(sizes, i));
            valid &= size > 0 && size <= INT32_MAX;
        }
        if (!valid)
            cal_field_fail(&shapes, name,
                           "must list a positive size for each axis, such as [1, 128]");
    }
    return shapes.object;
}

static void read_interface(const cal_fields *fields, cal_recipe *recipe)
{
    recipe->input_compatible = read_flag(fields, "input_compatible", true);
    recipe->with_quantize = read_flag(fields, "with_quantize", recipe->input_compatible);
    if (recipe->with_quantize && !recipe->input_compatible)
        cal_field_fail(
            fields, "with_quantize",
            "cannot be true when input_compatible is false, which makes inputs integers");
    if (!recipe->with_quantize && recipe->activations.precision > CAL_PRECISION_STATIC)
        cal_field_fail(fields, recipe->input_compatible ? "with_quantize" : "input_compatible",
                       "can be false only when activations have stored scales");

    recipe->float16_cache = read_enum(fields, "cache", CAL_NAMES("float", "float16"));
    if (recipe->float16_cache && !recipe->activations.float16)
        cal_field_fail(fields, "cache", "can be float16 only when activations are");
    recipe->input_shapes = read_input_shapes(fields);
    cal_field_array(fields, "normalized_pixel_outputs", &recipe->pixel_outputs);
    size_t index;
    json_t *output;
    json_array_foreach (recipe->pixel_outputs, index, output)
        if (!json_is_integer(output) || json_integer_value(output) < 0)
            cal_field_fail(fields, "normalized_pixel_outputs",
                           "must hold indices of outputs, from 0");
}

/* Fit options for a data set that the recipe names. */
static const json_t *read_fit_options(const cal_fields *fields)
{
    const json_t *options = cal_field(fields, "fit");
    if (options && cal_field_require(fields, "dataset"))
        cal_fit_options_check(options, fields->err);
    return options;
}

static cal_accuracy read_accuracy(const cal_fields *recipe)
{
    cal_accuracy accuracy = {.metric.threshold = NAN, .max_drop = 0.01};
    cal_fields fields = cal_fields_enter(
        recipe, "accuracy",
        CAL_NAMES("dataset", "metric", "labels", "max_drop", "output", "threshold", "fit"));
    if (!fields.object)
        return accuracy;
    cal_field_require(&fields, "dataset");
    cal_field_string(&fields, "dataset", &accuracy.dataset);
    cal_field_string(&fields, "labels", &accuracy.labels);
    cal_field_number(&fields, "max_drop", 0, INFINITY, &accuracy.max_drop);
    int metric = 0;
    if (cal_field_choice(&fields, "metric", cal_metric_names, &metric))
        accuracy.metric.name = cal_metric_names[metric];
    cal_field_string(&fields, "output", &accuracy.metric.output);
    cal_field_number(&fields, "threshold", -INFINITY, INFINITY, &accuracy.metric.threshold);
    accuracy.options = read_fit_options(&fields);
    return accuracy;
}

static void read_budgets(const cal_fields *fields, cal_recipe *recipe)
{
    cal_fields size = cal_fields_enter(fields, "size", CAL_NAMES("max_bytes", "max_ratio"));
    cal_field_integer(&size, "max_bytes", 1, INT64_MAX, &recipe->max_bytes);
    cal_field_number(&size, "max_ratio", 0.001, 1000, &recipe->max_ratio);
    if (size.object && !recipe->max_bytes && !(recipe->max_ratio > 0))
        cal_field_fail(fields, "size", "must have max_bytes or max_ratio");
    cal_fields speed = cal_fields_enter(fields, "speed", CAL_NAMES("min_speedup"));
    if (speed.object && cal_field_require(&speed, "min_speedup"))
        cal_field_number(&speed, "min_speedup", 0.01, 1e6, &recipe->min_speedup);
    if (speed.object && !recipe->target->onnxruntime_cpu)
        cal_field_fail(fields, "speed",
                       "is timed on this machine's CPU, where the target %s does not run",
                       recipe->target->name);
}

static void read_requirements(const cal_fields *fields, cal_recipe *recipe)
{
    cal_requirements *required = &recipe->require;
    *required = (cal_requirements){NAN, NAN, NAN, NAN, NAN};
    cal_fields require = cal_fields_enter(
        fields, "require",
        CAL_NAMES("max_drop", "min_integer_share", "min_speedup", "max_size_ratio", "min_sqnr_db"));
    cal_field_number(&require, "min_integer_share", 0, 1, &required->min_integer_share);
    cal_field_number(&require, "max_size_ratio", 0, INFINITY, &required->max_size_ratio);
    static const char unchecked[] = "is measured by the check, so check cannot be false";
    if (cal_field_number(&require, "max_drop", 0, INFINITY, &required->max_drop) &&
        !recipe->check && !recipe->accuracy.dataset)
        cal_field_fail(&require, "max_drop", unchecked);
    if (cal_field_number(&require, "min_speedup", 0, INFINITY, &required->min_speedup) &&
        !recipe->check)
        cal_field_fail(&require, "min_speedup", unchecked);
    if (cal_field_number(&require, "min_sqnr_db", -100, 200, &required->min_sqnr_db) &&
        !recipe->check)
        cal_field_fail(&require, "min_sqnr_db", unchecked);
}

/* The first field that has a meaning only where activations get stored scales, or NULL. */
static const char *field_needing_scales(const cal_recipe *recipe)
{
    const struct {
        const char *field;
        bool given;
    } fields[] = {
        {"mode", recipe->mode != CAL_MODE_AUTO},
        {"method", recipe->activations.method != CAL_METHOD_AUTO},
        {"activations", cal_settings_shape_grid(&recipe->activations)},
        {"ranges", recipe->ranges != NULL},
        {"overrides", json_object_size(recipe->overrides) > 0},
        {"elementwise", recipe->elementwise != CAL_ELEMENTWISE_AUTO},
        {"activation_matmuls", recipe->activation_matmuls == CAL_YES},
        {"smooth_quant", recipe->smooth_quant == CAL_YES},
        {"equalize", recipe->equalize == CAL_YES},
        {"fuse", !recipe->fuse || recipe->fuse_groups},
        {"streamline", !recipe->streamline},
        {"with_quantize", !recipe->with_quantize},
    };
    for (size_t i = 0; i < CAL_COUNT(fields); i++)
        if (fields[i].given)
            return fields[i].field;
    return NULL;
}

static cal_form implied_form(const cal_recipe *recipe)
{
    if (recipe->activations.precision == CAL_PRECISION_DYNAMIC)
        return CAL_FORM_DYNAMIC;
    if (recipe->weights.float16)
        return CAL_FORM_FLOAT;
    if (!recipe->fold_quantize || recipe->target->prefers_qdq)
        return CAL_FORM_STATIC;
    if (recipe->activations.precision == CAL_PRECISION_FLOAT)
        return CAL_FORM_AUTO;
    return field_needing_scales(recipe) || !recipe->target->chooses_forms ? CAL_FORM_STATIC
                                                                          : CAL_FORM_AUTO;
}

static void read_forms(const cal_fields *fields, cal_recipe *recipe)
{
    const cal_target *target = recipe->target;
    recipe->form = cal_form_read(fields, target);
    cal_form_check(fields, recipe->form, &recipe->activations);
    if (recipe->form == CAL_FORM_AUTO)
        recipe->form = implied_form(recipe);
    if (recipe->weights.float16 && recipe->form != CAL_FORM_FLOAT)
        cal_field_fail(fields, "form", "cannot be %s when weights are float16",
                       cal_form_names[recipe->form]);
    if (!recipe->fold_quantize &&
        (recipe->weights.float16 || !cal_target_has_form(target, CAL_FORM_STATIC)))
        cal_field_fail(fields, "fold_quantize", "can be false only for layers of the form static");
    recipe->operators = read_enum(fields, "operators", cal_operators_names);
    if (target->provider && recipe->operators == CAL_OPERATORS_AUTO)
        recipe->operators = CAL_OPERATORS_ONNXRUNTIME;
    if (!target->onnxruntime_cpu &&
        recipe->operators ==
            (target->provider ? CAL_OPERATORS_STANDARD : CAL_OPERATORS_ONNXRUNTIME))
        cal_field_fail(fields, "operators", "cannot be %s for the target %s",
                       cal_operators_names[recipe->operators], target->name);
    recipe->simplify = cal_choice_read(fields, "simplify");
    recipe->skip_padding = cal_choice_read(fields, "skip_padding");
    if (recipe->skip_padding == CAL_YES && !target->onnxruntime_cpu)
        cal_field_fail(fields, "skip_padding",
                       "can be true only for ONNX Runtime's CPU provider, since it makes sizes "
                       "depend on the mask's values");

    cal_fields layers = cal_fields_enter(fields, "layers", NULL);
    bool any_static = recipe->form <= CAL_FORM_STATIC;
    const char *node;
    json_t *unused;
    json_object_foreach (layers.object, node, unused) {
        cal_layer_entry entry = cal_layer_entry_read(&layers, node, target);
        cal_fields own = cal_fields_enter(&layers, node, NULL);
        cal_form_check(&own, entry.form == CAL_FORM_STATIC ? entry.form : CAL_FORM_AUTO,
                       &recipe->activations);
        if (entry.form == CAL_FORM_STATIC && recipe->activations.precision == CAL_PRECISION_FLOAT &&
            entry.activations.precision == CAL_PRECISION_STATIC)
            cal_field_fail(&own, "activations",
                           "cannot have stored scales when the recipe's are float; use the form "
                           "stored for the other layers");
        any_static |= entry.form == CAL_FORM_STATIC;
    }
    if (recipe->rotate == CAL_YES && recipe->form == CAL_FORM_STATIC && !layers.object)
        cal_field_fail(fields, "rotate",
                       "applies to layers without stored scales, and this recipe's form is static");
    recipe->layers = layers.object;
    recipe->calibrated = any_static && recipe->activations.precision <= CAL_PRECISION_STATIC;
    const char *idle = any_static || recipe->activations.precision > CAL_PRECISION_STATIC
                           ? NULL
                           : field_needing_scales(recipe);
    if (idle && !cal_is_one_of(idle, CAL_NAMES("mode", "elementwise", "overrides")))
        cal_field_fail(fields, idle,
                       "sets how activations get stored scales, which the form %s has not",
                       cal_form_names[recipe->form]);
}

/* onnxruntime-genai runs only what the finishing passes make, with the runtime's own operators. */
static void read_logits(const cal_fields *fields, cal_recipe *recipe)
{
    bool genai = recipe->target->genai;
    recipe->logits = read_enum(fields, "logits", cal_logits_names);
    if (recipe->logits == CAL_LOGITS_AUTO)
        recipe->logits = genai ? CAL_LOGITS_LAST : CAL_LOGITS_ALL;
    if (!genai)
        return;
    if (recipe->simplify == CAL_NO)
        cal_field_fail(fields, "simplify", "cannot be false for the target genai");
    if (recipe->operators == CAL_OPERATORS_STANDARD)
        cal_field_fail(fields, "operators", "cannot be standard for the target genai");
    recipe->simplify = CAL_YES;
    recipe->operators = CAL_OPERATORS_ONNXRUNTIME;
}

static void read_pipeline(const cal_fields *fields, cal_recipe *recipe)
{
    recipe->check = read_flag(fields, "check", true);
    recipe->accuracy = read_accuracy(fields);
    read_budgets(fields, recipe);
    recipe->tune = read_flag(fields, "tune", false);
    recipe->frontier = read_flag(fields, "frontier", cal_recipe_has_budget(recipe));
    if (recipe->tune && !cal_recipe_leaves_forms(recipe))
        cal_field_fail(fields, "tune",
                       "chooses among forms, so the recipe must leave form and activations open");
    read_requirements(fields, recipe);

    int64_t revision = 0; /* the daemon compares it */
    cal_field_integer(fields, "revision", 0, INT64_MAX, &revision);
    cal_field_integer(fields, "last_fits", 1, INT64_MAX, &recipe->last_fits);
    cal_field_string(fields, "dataset", &recipe->dataset);
    recipe->dataset_options = read_fit_options(fields);
}

cal_status cal_recipe_parse(const json_t *json, cal_recipe *out, cal_error *err)
{
    cal_fields fields = cal_fields_open(json, "recipe", recipe_fields, err);
    cal_recipe recipe = {.source = json, .alpha = NAN};
    recipe.target = cal_target_read(&fields);
    recipe.mode = read_enum(&fields, "mode", cal_mode_names);
    recipe.elementwise = read_enum(&fields, "elementwise", cal_elementwise_names);
    if (recipe.elementwise == CAL_ELEMENTWISE_WHOLE_GRAPH && !recipe.target->npu)
        cal_field_fail(&fields, "elementwise", "can be whole_graph only for the target qnn");
    recipe.activation_matmuls = cal_choice_read(&fields, "activation_matmuls");
    read_sides(&fields, &recipe);
    recipe.overrides = read_overrides(&fields, recipe.target);
    recipe.ranges = read_ranges(&fields);
    recipe.ignored_scope = read_scope(&fields, "ignored_scope");
    recipe.only_scope = read_scope(&fields, "only_scope");
    cal_field_strings(&fields, "keep_float", &recipe.keep_float);
    recipe.bias_correction = read_enum(&fields, "bias_correction", cal_bias_correction_names);
    recipe.rounding = read_enum(&fields, "rounding", cal_rounding_names);
    read_smoothing(&fields, &recipe);
    recipe.rotate = cal_choice_read(&fields, "rotate");
    read_fuse(&fields, &recipe);
    recipe.streamline = read_flag(&fields, "streamline", !recipe.target->quantizes_outputs);
    recipe.fold_quantize = read_flag(&fields, "fold_quantize", true);
    read_interface(&fields, &recipe);
    read_forms(&fields, &recipe);
    read_logits(&fields, &recipe);
    read_pipeline(&fields, &recipe);
    if (recipe.weights.float16 && !recipe.layers) { /* there is no rounding to refine */
        recipe.rounding = recipe.rounding ? recipe.rounding : CAL_ROUNDING_NEAREST;
        recipe.bias_correction = recipe.bias_correction ? recipe.bias_correction : CAL_BIAS_NONE;
        recipe.rotate = cal_choice_or(recipe.rotate, false);
    }
    if (err->status == CAL_OK)
        *out = recipe;
    return err->status;
}

cal_settings cal_recipe_override(const cal_recipe *recipe, const char *tensor)
{
    const json_t *override = json_object_get(recipe->overrides, tensor);
    if (!override)
        return (cal_settings){0};
    cal_error unused; /* parsing has checked it */
    cal_fields fields = cal_fields_open(override, "", NULL, &unused);
    return cal_settings_read(&fields);
}

bool cal_recipe_leaves_forms(const cal_recipe *recipe)
{
    return recipe->form == CAL_FORM_AUTO && recipe->calibrated;
}

bool cal_recipe_has_float16(const cal_recipe *recipe)
{
    return recipe->weights.float16 || recipe->activations.float16;
}

bool cal_recipe_has_budget(const cal_recipe *recipe)
{
    return recipe->accuracy.dataset || recipe->max_bytes || recipe->max_ratio > 0 ||
           recipe->min_speedup > 0;
}
