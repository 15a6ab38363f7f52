#include "engine/base/tensor.h"

#include "engine/base/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

typedef struct {
    const char *name;
    size_t bytes;
    bool is_float;
} dtype_traits;

static const dtype_traits dtypes[] = {
    [CAL_F32] = {"float32", 4, true},
    [CAL_U8] = {"uint8", 1, false},
    [CAL_I8] = {"int8", 1, false},
    [CAL_U16] = {"uint16", 2, false},
    [CAL_I16] = {"int16", 2, false},
    [CAL_I32] = {"int32", 4, false},
    [CAL_I64] = {"int64", 8, false},
    [CAL_STRING] = {"string", 0, false},
    [CAL_BOOL] = {"bool", 1, false},
    [CAL_F16] = {"float16", 2, true},
    [CAL_F64] = {"float64", 8, true},
    [CAL_U32] = {"uint32", 4, false},
    [CAL_U64] = {"uint64", 8, false},
    [CAL_BF16] = {"bfloat16", 2, true},
    [CAL_F8E4M3FN] = {"float8_e4m3fn", 1, true},
    [CAL_F8E4M3FNUZ] = {"float8_e4m3fnuz", 1, true},
    [CAL_F8E5M2] = {"float8_e5m2", 1, true},
    [CAL_U4] = {"uint4", 0, false},
    [CAL_I4] = {"int4", 0, false},
    [CAL_I2] = {"int2", 0, false},
};

static dtype_traits traits_of(cal_dtype dtype)
{
    bool known = (size_t)dtype < CAL_COUNT(dtypes) && dtypes[dtype].name;
    return known ? dtypes[dtype] : (dtype_traits){"unknown", 0, false};
}

const char *cal_dtype_name(cal_dtype dtype)
{
    return traits_of(dtype).name;
}

size_t cal_dtype_bytes(cal_dtype dtype)
{
    return traits_of(dtype).bytes;
}

bool cal_dtype_is_float(cal_dtype dtype)
{
    return traits_of(dtype).is_float;
}

static float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

float cal_half_to_float(uint16_t bits)
{
    uint32_t exponent = (bits >> 10) & 31U, mantissa = bits & 1023U;
    float magnitude = exponent == 0    ? (float)mantissa * 0x1p-24F
                      : exponent == 31 ? (mantissa ? NAN : INFINITY)
                                       : float_from_bits((exponent + 112) << 23 | mantissa << 13);
    return bits >> 15 ? -magnitude : magnitude;
}

uint16_t cal_float_to_half(float value)
{
    unsigned sign = signbit(value) ? 0x8000 : 0;
    float magnitude = fabsf(value);
    if (isnan(value))
        return (uint16_t)(sign | 0x7e00);
    if (magnitude >= 65520)
        return (uint16_t)(sign | 0x7c00);
    /* The rounded significand holds its leading one, so a carry moves into the exponent. */
    int exponent = magnitude < 0x1p-14F ? -14 : ilogbf(magnitude);
    unsigned significand = (unsigned)rintf(ldexpf(magnitude, 10 - exponent));
    return (uint16_t)(sign | (((unsigned)(exponent + 14) << 10) + significand));
}

size_t cal_shape_count(const cal_shape *shape)
{
    size_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        count *= (size_t)shape->dims[axis];
    return count;
}

bool cal_shape_equal(const cal_shape *a, const cal_shape *b)
{
    return a->rank == b->rank &&
           (a->rank <= 0 || memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims) == 0);
}

json_t *cal_shape_json(const cal_shape *shape)
{
    json_t *dims = shape->rank < 0 ? json_null() : json_array();
    for (int axis = 0; axis < shape->rank; axis++)
        json_array_append_new(dims, shape->dims[axis] < 0 ? json_null()
                                                          : json_integer(shape->dims[axis]));
    return dims;
}

cal_shape_label cal_shape_text(const cal_shape *shape)
{
    cal_shape_label label;
    char *end = stpcpy(label.text, shape->rank < 0 ? "[..." : "[");
    for (int axis = 0; axis < shape->rank; axis++) {
        char dim[21] = "?";
        if (shape->dims[axis] >= 0)
            snprintf(dim, sizeof dim, "%" PRId64, shape->dims[axis]);
        end = stpcpy(stpcpy(end, axis ? ", " : ""), dim);
    }
    stpcpy(end, "]");
    return label;
}

size_t cal_tensor_bytes(const cal_tensor *tensor)
{
    return cal_shape_count(&tensor->shape) * cal_dtype_bytes(tensor->dtype);
}

double cal_tensor_at(const cal_tensor *tensor, size_t index)
{
    const void *data = tensor->data;
    switch (tensor->dtype) {
    case CAL_F32:
        return ((const float *)data)[index];
    case CAL_F64:
        return ((const double *)data)[index];
    case CAL_F16:
        return cal_half_to_float(((const uint16_t *)data)[index]);
    case CAL_BF16:
        return float_from_bits((uint32_t)((const uint16_t *)data)[index] << 16);
    case CAL_BOOL:
    case CAL_U8:
        return ((const uint8_t *)data)[index];
    case CAL_I8:
        return ((const int8_t *)data)[index];
    case CAL_U16:
        return ((const uint16_t *)data)[index];
    case CAL_I16:
        return ((const int16_t *)data)[index];
    case CAL_U32:
        return ((const uint32_t *)data)[index];
    case CAL_I32:
        return ((const int32_t *)data)[index];
    case CAL_U64:
        return (double)((const uint64_t *)data)[index];
    case CAL_I64:
        return (double)((const int64_t *)data)[index];
    default:
        return NAN;
    }
}

cal_status cal_tensors_add(cal_tensors *list, const char *name, cal_dtype dtype,
                           const cal_shape *shape, cal_tensor **out, cal_error *err)
{
    size_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] < 0 || __builtin_mul_overflow(count, shape->dims[axis], &count))
            return cal_fail(err, CAL_INVALID, "invalid_shape", "'%s' cannot have the shape %s",
                            name, cal_shape_text(shape).text);
    void *data = cal_try_alloc(count, cal_dtype_bytes(dtype), err);
    if (!data)
        return CAL_NO_MEMORY;
    CAL_PUSH(list->items, list->count, (cal_tensor){cal_strdup(name), dtype, *shape, data});
    if (out)
        *out = &list->items[list->count - 1];
    return CAL_OK;
}

cal_status cal_tensors_add_copy(cal_tensors *list, const cal_tensor *tensor, cal_error *err)
{
    cal_tensor source = *tensor, *copy = NULL; /* `tensor` may be in the list, which may move */
    CAL_TRY(cal_tensors_add(list, source.name, source.dtype, &source.shape, &copy, err));
    if (cal_tensor_bytes(copy))
        memcpy(copy->data, source.data, cal_tensor_bytes(copy));
    return CAL_OK;
}

cal_tensor *cal_tensors_find(const cal_tensors *list, const char *name)
{
    CAL_EACH (tensor, list->items, list->count)
        if (cal_equal(tensor->name, name))
            return tensor;
    return NULL;
}

size_t cal_tensors_bytes(const cal_tensors *list)
{
    size_t size_bytes = 0;
    CAL_EACH (tensor, list->items, list->count)
        size_bytes += cal_tensor_bytes(tensor);
    return size_bytes;
}

void cal_tensors_clear(cal_tensors *list)
{
    CAL_EACH (tensor, list->items, list->count) {
        free((char *)tensor->name);
        free(tensor->data);
    }
    free(list->items);
    *list = (cal_tensors){0};
}

static bool are_finite(const cal_tensors *list, bool except_masks)
{
    CAL_EACH (tensor, list->items, list->count) {
        size_t count = cal_dtype_is_float(tensor->dtype) ? cal_shape_count(&tensor->shape) : 0;
        const float *floats = tensor->data;
        bool is_mask = except_masks && strcasestr(tensor->name, "mask");
        for (size_t i = 0; i < count; i++)
            if (!isfinite(tensor->dtype == CAL_F32 ? floats[i] : cal_tensor_at(tensor, i)) &&
                !(is_mask && cal_tensor_at(tensor, i) < 0))
                return false;
    }
    return true;
}

bool cal_tensors_are_finite(const cal_tensors *list)
{
    return are_finite(list, false);
}

bool cal_inputs_are_finite(const cal_tensors *inputs)
{
    return are_finite(inputs, true);
}
