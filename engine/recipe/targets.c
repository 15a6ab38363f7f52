#include "engine/recipe/targets.h"

#include "engine/runtime/provider.h"

static const cal_target targets[] = {
    /* Without VNNI, x86 adds pairs of uint8 x int8 products in 16 bits, which overflows unless one
     * side gives up a bit. */
    {.name = "cpu",
     .chooses_forms = true,
     .prices = &cal_prices_any,
     .reduce_weights = true,
     .conv_needs_output = true,
     .onnxruntime_cpu = true},
    {.name = "vnni",
     .chooses_forms = true,
     .prices = &cal_prices_vnni,
     .conv_needs_output = true,
     .onnxruntime_cpu = true},
    {.name = "genai",
     .chooses_forms = true,
     .prices = &cal_prices_any,
     .reduce_weights = true,
     .conv_needs_output = true,
     .onnxruntime_cpu = true,
     .genai = true},
    {.name = "fbgemm",
     .prices = &cal_prices_any,
     .unsigned_activations = true,
     .reduce_activations = true,
     .full_scale = true,
     .conv_needs_output = true,
     .onnxruntime_cpu = true},
    {.name = "qnnpack",
     .prices = &cal_prices_any,
     .unsigned_activations = true,
     .full_scale = true,
     .per_tensor_conv = true,
     .per_tensor_dense = true,
     .conv_needs_output = true,
     .onnxruntime_cpu = true},
    {.name = "openvino",
     .reduce_weights = true,
     .lacked_forms = CAL_FORM_BIT(BLOCKED),
     .prefers_qdq = true,
     .keeps_cast_bytes = true,
     .prices = &cal_prices_vnni,
     .float_bias = true},
    {.name = "tensorrt",
     .lacked_forms = CAL_FORM_BIT(BLOCKED) | CAL_FORM_BIT(TABLE) | CAL_FORM_BIT(DYNAMIC),
     .prefers_qdq = true,
     .only_qdq = true,
     .prices = &cal_prices_vnni,
     .signed_symmetric = true,
     .plain_activations = true,
     .float_bias = true,
     .types = {CAL_I8, CAL_I4, CAL_F8E4M3FN}},
    {.name = "webgpu",
     .lacked_forms = CAL_FORM_BIT(STATIC) | CAL_FORM_BIT(DYNAMIC) | CAL_FORM_BIT(ROWWISE),
     .chooses_forms = true,
     .prices = &cal_prices_any,
     .provider = &cal_provider_webgpu_on_cpu,
     .types = {CAL_I8, CAL_U8, CAL_I4, CAL_U4}},
    {.name = "qnn",
     .lacked_forms = CAL_FORM_BIT(BLOCKED) | CAL_FORM_BIT(DYNAMIC),
     .prefers_qdq = true,
     .prices = &cal_prices_vnni,
     .unsigned_activations = true,
     .per_tensor_dense = true,
     .conv_needs_output = true,
     .quantizes_outputs = true,
     .npu = true,
     .plain_activations = true,
     .types = {CAL_U8, CAL_I8, CAL_U16, CAL_I16, CAL_I4}},
};

const cal_target *cal_target_read(const cal_fields *recipe)
{
    const char *names[CAL_COUNT(targets) + 1] = {0};
    for (size_t i = 0; i < CAL_COUNT(targets); i++)
        names[i] = targets[i].name;
    int index = 0;
    cal_field_choice(recipe, "target", names, &index);
    return &targets[index];
}

bool cal_target_has_form(const cal_target *target, cal_form form)
{
    return !(target->lacked_forms & 1U << form);
}

bool cal_target_takes(const cal_target *target, cal_dtype dtype)
{
    for (size_t i = 0; i < CAL_COUNT(target->types); i++)
        if (target->types[i] == dtype)
            return true;
    return target->types[0] == CAL_UNDEFINED;
}

bool cal_target_takes_activation(const cal_target *target, const cal_settings *settings)
{
    bool plain = settings->per_channel != CAL_YES && !(settings->type && settings->type->bits < 8);
    return plain || !target->plain_activations;
}
