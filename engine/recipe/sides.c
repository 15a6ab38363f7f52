#include "engine/recipe/sides.h"

#include "engine/base/text.h"

static bool is_widened(const cal_qtype *type)
{
    return type && cal_qtype_stored_bits(type) < type->bits;
}

void cal_settings_check(const cal_fields *fields, const cal_settings *settings,
                        const cal_target *target)
{
    const cal_qtype *type = settings->type;
    if (type &&
        (!cal_target_takes(target, type->dtype) || (is_widened(type) && !target->onnxruntime_cpu)))
        cal_field_fail(fields, "dtype", "cannot be %s for the target %s", type->name, target->name);
    if (settings->float16 && target->npu)
        cal_field_fail(fields, "dtype", "cannot be float16 for the target %s", target->name);
    if (settings->float16 && (cal_settings_shape_grid(settings) || settings->group_size))
        cal_field_fail(fields, "dtype",
                       "is float16, which has no scales; leave out the settings for them");
    if (!cal_target_has_form(target, CAL_FORM_DYNAMIC) &&
        settings->precision == CAL_PRECISION_DYNAMIC)
        cal_field_fail(fields, "dtype", "cannot be dynamic for the target %s", target->name);
    if (settings->symmetric == CAL_NO && target->signed_symmetric)
        cal_field_fail(fields, "symmetric", "cannot be false for the target %s", target->name);
    if (type && type->is_float && settings->symmetric == CAL_NO)
        cal_field_fail(fields, "symmetric", "cannot be false for %s", type->name);
    if (type && (type->is_float || type->bits < 4 || is_widened(type)) &&
        settings->reduce_range == CAL_YES)
        cal_field_fail(fields, "reduce_range", "does not apply to %s", type->name);
    if (settings->group_size && settings->per_channel == CAL_NO)
        cal_field_fail(fields, "group_size", "divides channels, so per_channel cannot be false");
    if (settings->precision == CAL_PRECISION_DYNAMIC &&
        (settings->per_channel == CAL_YES || settings->reduce_range == CAL_YES ||
         settings->symmetric == CAL_YES || settings->method != CAL_METHOD_AUTO))
        cal_field_fail(fields, "dtype",
                       "is dynamic, which is always the full uint8 range of each tensor's minimum "
                       "and maximum; leave out method, symmetric, per_channel and reduce_range");
}

/* `"weights": "int4"` is short for `"weights": {"dtype": "int4"}`. */
static cal_settings read_side(const cal_fields *recipe, const char *key, const char *const *known,
                              const cal_settings *wider, const cal_target *target)
{
    json_t *given = cal_field(recipe, key);
    json_auto_t *spelled =
        json_is_string(given) ? json_pack("{s:{s:O}}", key, "dtype", given) : NULL;
    cal_fields parent = *recipe;
    if (spelled)
        parent.object = spelled;
    cal_fields fields = cal_fields_enter(&parent, key, known);
    cal_settings settings = cal_settings_read(&fields);
    cal_settings_fill(&settings, wider);
    cal_settings_check(&fields, &settings, target);
    return settings;
}

cal_settings cal_activations_side_read(const cal_fields *parent, const cal_settings *wider,
                                       const cal_target *target)
{
    cal_settings settings = read_side(parent, "activations", cal_settings_fields, wider, target);
    if (!cal_target_takes_activation(target, &settings))
        cal_field_fail(parent, "activations",
                       "must have at least 8 bits and one scale each for the target %s",
                       target->name);
    if (is_widened(settings.type))
        cal_field_fail(parent, "activations", "cannot be %s, which is for weights",
                       settings.type->name);
    if (settings.group_size)
        cal_field_fail(parent, "activations.group_size", "applies to weights only");
    return settings;
}

cal_settings cal_weights_side_read(const cal_fields *parent, const cal_settings *wider,
                                   const cal_target *target)
{
    cal_settings settings =
        read_side(parent, "weights",
                  CAL_NAMES("dtype", "per_channel", "reduce_range", "group_size", "symmetric",
                            "eps", "scale_convention"),
                  wider, target);
    if (settings.precision > CAL_PRECISION_STATIC && !settings.float16)
        cal_field_fail(
            parent, "weights.dtype",
            "must be a quantized type or float16; use ignored_scope to keep layers in float");
    return settings;
}
