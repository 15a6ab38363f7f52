#include "engine/data/feed/roles.h"

#include "engine/base/text.h"
#include "engine/data/feed/constants.h"
#include "engine/data/feed/shapes.h"
#include "engine/data/formats/cast.h"

#include <string.h>

static cal_input_role role_named(const char *name)
{
    static const struct {
        cal_input_role role;
        const char *names[5];
    } roles[] = {
        {CAL_ROLE_IDS, {"input_ids", "input_word_ids", "token_ids"}},
        {CAL_ROLE_MASK, {"attention_mask", "input_mask"}},
        {CAL_ROLE_TYPES, {"token_type_ids", "segment_ids", "input_type_ids"}},
        {CAL_ROLE_POSITIONS, {"position_ids", "cache_position"}},
        {CAL_ROLE_SWITCH, {"use_cache_branch", "num_logits_to_keep", "logits_to_keep"}},
    };
    /* TensorFlow's exporter adds ":0". */
    CAL_AUTO char *plain = cal_format("%.*s", (int)strcspn(name, ":"), name);
    CAL_EACH (row, roles, CAL_COUNT(roles))
        if (cal_is_one_of(plain, row->names))
            return row->role;
    return !strncmp(name, "past_", 5) || !strncmp(name, "past.", 5) ? CAL_ROLE_PAST : CAL_ROLE_NONE;
}

/* Keys and values can be empty. The state of a convolution or a recurrence starts as zeros. */
static bool starts_by_itself(const cal_port *past)
{
    for (int axis = 1; axis < past->shape.rank; axis++)
        if (past->shape.dims[axis] < 0)
            return true;
    return strstr(past->name, "conv") || strstr(past->name, "recurrent");
}

void cal_roles_assign(cal_binding *binding)
{
    bool has_ids = false, has_past = false, carries = false;
    CAL_EACH (slot, binding->slots, binding->input_count) {
        slot->role = role_named(slot->array);
        slot->role = slot->role ? slot->role : role_named(slot->port.name);
        has_ids |= slot->role == CAL_ROLE_IDS;
        has_past |= slot->role == CAL_ROLE_PAST;
        carries |= slot->role == CAL_ROLE_PAST && slot->carried_from;
    }
    binding->has_past = has_ids && has_past;
    CAL_EACH (slot, binding->slots, binding->has_past && !carries ? binding->input_count : 0)
        slot->implied = !slot->constant && !slot->carried_from && !slot->renamed &&
                        slot->role > CAL_ROLE_IDS &&
                        (slot->role != CAL_ROLE_PAST || starts_by_itself(&slot->port));
}

static int64_t number_at(const json_t *object, const char *const *keys)
{
    for (; *keys; keys++)
        if (json_integer_value(json_object_get(object, *keys)) > 0)
            return json_integer_value(json_object_get(object, *keys));
    return -1;
}

/* [batch, heads, length, head size], of which the length is free in any case. */
static bool is_open(const cal_slot *slot)
{
    const cal_shape *shape = &slot->port.shape;
    return slot->implied && slot->role == CAL_ROLE_PAST && shape->rank == 4 && shape->dims[2] < 0 &&
           (shape->dims[1] < 0 || shape->dims[3] < 0);
}

static cal_status load_heads(cal_companions *companions, int64_t *heads, int64_t *size,
                             cal_error *err)
{
    json_auto_t *builder = NULL;
    json_auto_t *model = NULL;
    CAL_TRY(cal_companions_load(companions, "genai_config.json", &builder, err));
    const json_t *config = json_object_get(json_object_get(builder, "model"), "decoder");
    if (!config)
        CAL_TRY(cal_companions_load(companions, "config.json", &model, err));
    config = config ? config : model;
    *heads = number_at(config, CAL_NAMES("num_key_value_heads", "num_attention_heads", "n_head"));
    *size = number_at(config, CAL_NAMES("head_size", "head_dim"));
    int64_t width = number_at(config, CAL_NAMES("hidden_size", "n_embd"));
    int64_t all_heads = number_at(config, CAL_NAMES("num_attention_heads", "n_head"));
    if (*size < 0 && width > 0 && all_heads > 0)
        *size = width / all_heads;
    return CAL_OK;
}

cal_status cal_roles_complete_pasts(cal_binding *binding, cal_error *err)
{
    int64_t heads = 0, size = 0;
    CAL_EACH (slot, binding->slots, binding->input_count) {
        slot->implied_shape = slot->port.shape;
        if (!is_open(slot))
            continue;
        if (heads == 0)
            CAL_TRY(load_heads(&binding->dataset->companions, &heads, &size, err));
        int64_t *dims = slot->implied_shape.dims;
        dims[1] = dims[1] < 0 ? heads : dims[1];
        dims[3] = dims[3] < 0 ? size : dims[3];
        slot->implied = dims[1] > 0 && dims[3] > 0;
    }
    return CAL_OK;
}

static const cal_tensor *find_role(const cal_binding *binding, cal_input_role role,
                                   const cal_tensors *inputs)
{
    CAL_EACH (slot, binding->slots, binding->input_count) {
        const cal_tensor *tensor = cal_tensors_find(inputs, slot->port.name);
        const cal_shape *shape = &slot->port.shape;
        bool grows = shape->rank >= 4 && shape->dims[shape->rank - 2] < 0;
        if (slot->role == role && tensor && (role != CAL_ROLE_PAST || grows))
            return tensor;
    }
    return NULL;
}

cal_status cal_roles_make(const cal_binding *binding, const cal_slot *slot, cal_tensors *inputs,
                          cal_error *err)
{
    const cal_tensor *ids = find_role(binding, CAL_ROLE_IDS, inputs);
    const cal_tensor *past = find_role(binding, CAL_ROLE_PAST, inputs);
    int64_t batch = ids && ids->shape.rank == 2 ? ids->shape.dims[0] : 1;
    int64_t length = ids && ids->shape.rank > 0 ? ids->shape.dims[ids->shape.rank - 1] : 1;
    int64_t seen = past ? past->shape.dims[past->shape.rank - 2] : 0;
    cal_port port = {slot->port.name, slot->port.dtype, slot->implied_shape};
    if (slot->role == CAL_ROLE_PAST || slot->role == CAL_ROLE_SWITCH) {
        cal_constant_context context = {slot->role == CAL_ROLE_PAST ? batch : 1, NULL, true};
        bool uses_cache = port.dtype == CAL_BOOL && seen > 0;
        return cal_constant_make(uses_cache ? json_true() : NULL, &port, &context, inputs, err);
    }
    length += slot->role == CAL_ROLE_MASK ? seen : 0;
    cal_shape shape =
        port.shape.rank == 1 ? (cal_shape){1, {length}} : (cal_shape){2, {batch, length}};
    if (!cal_shape_fit_verbatim(&port.shape, &shape))
        return cal_fail(err, CAL_INVALID, "missing_input",
                        "input '%s' %s cannot be made from token ids of length %d; give it in the "
                        "data or in constants",
                        port.name, cal_shape_text(&port.shape).text, (int)length);
    cal_tensor *tensor = NULL;
    CAL_TRY(cal_tensors_add(inputs, port.name, port.dtype, &shape, &tensor, err));
    for (size_t i = 0; i < cal_shape_count(&shape); i++) {
        int64_t value = slot->role == CAL_ROLE_POSITIONS ? seen + (int64_t)i % length
                                                         : slot->role == CAL_ROLE_MASK;
        cal_cast(CAL_I64, &value, port.dtype,
                 (char *)tensor->data + i * cal_dtype_bytes(port.dtype), 1, &(double){0});
    }
    return CAL_OK;
}
