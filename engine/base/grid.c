#include "engine/base/grid.h"

#include "engine/base/text.h"

#include <float.h>
#include <math.h>
#include <string.h>

#define QTYPES(ROW)                                                                                \
    ROW("int8", CAL_I8, 8, -128, 127, false, 10, 0, 0)                                             \
    ROW("uint8", CAL_U8, 8, 0, 255, false, 10, 0, 0)                                               \
    ROW("int16", CAL_I16, 16, -32768, 32767, false, 21, 0, 0)                                      \
    ROW("uint16", CAL_U16, 16, 0, 65535, false, 21, 0, 0)                                          \
    ROW("int32", CAL_I32, 32, INT32_MIN, INT32_MAX, false, 10, 0, 0)                               \
    ROW("int4", CAL_I4, 4, -8, 7, false, 21, 0, 0)                                                 \
    ROW("uint4", CAL_U4, 4, 0, 15, false, 21, 0, 0)                                                \
    ROW("int5", CAL_I8, 8, -16, 15, false, 10, 0, 0)                                               \
    ROW("int6", CAL_I8, 8, -32, 31, false, 10, 0, 0)                                               \
    ROW("int2", CAL_I2, 2, -2, 1, false, 25, 0, 0)                                                 \
    ROW("float8_e4m3fn", CAL_F8E4M3FN, 8, -448, 448, true, 19, 3, -6)                              \
    ROW("float8_e4m3fnuz", CAL_F8E4M3FNUZ, 8, -240, 240, true, 19, 3, -7)                          \
    ROW("float8_e5m2", CAL_F8E5M2, 8, -57344, 57344, true, 19, 2, -14)
#define AS_TYPE(...) {__VA_ARGS__},
#define AS_NAME(name, ...) name,

static const cal_qtype types[] = {QTYPES(AS_TYPE)};
static const char *const names[] = {QTYPES(AS_NAME) NULL};

const cal_qtype *cal_qtype_of(cal_dtype dtype)
{
    for (size_t i = 0; i < CAL_COUNT(types); i++)
        if (types[i].dtype == dtype)
            return &types[i];
    return NULL;
}

const cal_qtype *cal_qtype_named(const char *name)
{
    int index = cal_name_index(name, names);
    return index < 0 ? NULL : &types[index];
}

const char *const *cal_qtype_names(void)
{
    return names;
}

int cal_qtype_stored_bits(const cal_qtype *type)
{
    return type->is_float ? type->bits : ilogb(type->most - type->least + 1);
}

const cal_qtype *cal_qtype_for_kernel(const cal_qtype *type)
{
    static const cal_qtype widened = {"int4", CAL_I8, 8, -8, 7, false, 10, 0, 0};
    return type->dtype == CAL_I4 ? &widened : type;
}

double cal_grid_most(const cal_grid *grid)
{
    bool halved = grid->reduce_range && !grid->type->is_float;
    return halved ? (grid->type->most - 1) / 2 : grid->type->most;
}

double cal_grid_least(const cal_grid *grid)
{
    if (grid->type->is_float || grid->type->least == 0)
        return grid->type->least;
    return -cal_grid_most(grid) - (grid->narrow ? 0 : 1);
}

static float usable_scale(const cal_grid *grid, double width, double steps)
{
    if (!(width > 0))
        return grid->eps > 0 ? fmaxf(grid->eps, FLT_MIN) : 1;
    double scale = fmax(width / fmax(steps, 1), grid->eps);
    return (float)fmin(fmax(scale, FLT_MIN), FLT_MAX);
}

cal_qparams cal_grid_fit(const cal_grid *grid, cal_range range)
{
    double least = cal_grid_least(grid), most = cal_grid_most(grid);
    double low = fminf(range.low, 0), high = fmaxf(range.high, 0);
    if (grid->type->is_float)
        return (cal_qparams){usable_scale(grid, fmax(-low, high), most), 0};
    if (grid->symmetric) {
        double middle = floor((least + most + 1) / 2);
        double steps = grid->full_scale ? (most - least) / 2 : most - middle;
        return (cal_qparams){usable_scale(grid, fmax(-low, high), steps), (int32_t)middle};
    }
    float scale = usable_scale(grid, high - low, most - least);
    return (cal_qparams){scale, (int32_t)fmin(least - rintf((float)low / scale), most)};
}

/* The exponent that sets the spacing of a float type's values around a magnitude. */
static int binade(const cal_qtype *type, float magnitude)
{
    return magnitude > 0 ? CAL_MAX(ilogbf(magnitude), type->least_exponent) : type->least_exponent;
}

static float nearest_float(const cal_qtype *type, float value)
{
    float magnitude = fminf(fabsf(value), (float)type->most);
    float spacing = ldexpf(1, binade(type, magnitude) - type->mantissa_bits);
    return copysignf(rintf(magnitude / spacing) * spacing, value);
}

float cal_grid_level(const cal_grid *grid, cal_qparams params, float value)
{
    float scaled = isnan(value) ? 0 : value / params.scale;
    if (grid->type->is_float)
        return nearest_float(grid->type, scaled);
    double level = (double)rintf(scaled) + params.zero_point;
    double least = cal_grid_least(grid), most = cal_grid_most(grid);
    level = CAL_MAX(level, least);
    return (float)CAL_MIN(level, most);
}

float cal_qtype_decode(const cal_qtype *type, unsigned code)
{
    unsigned one = 1U << type->mantissa_bits;
    int exponent = (int)(code / one);
    unsigned significand = exponent ? one + code % one : code;
    return ldexpf((float)significand,
                  CAL_MAX(exponent - 1, 0) + type->least_exponent - type->mantissa_bits);
}

static uint8_t encode_float(const cal_qtype *type, float level)
{
    int exponent = binade(type, fabsf(level));
    int code = ((exponent - type->least_exponent) << type->mantissa_bits) +
               (int)ldexpf(fabsf(level), type->mantissa_bits - exponent);
    /* Never a negative zero: in e4m3fnuz those bits mean NaN. */
    return (uint8_t)(level < 0 ? code | 0x80 : code);
}

size_t cal_qtype_packed_bytes(const cal_qtype *type, size_t count)
{
    return (count * (size_t)type->bits + 7) / 8;
}

/* Nearly every weight goes this way. Blocks of a fixed size let the compiler vectorise. */
static void pack_bytes(const float *restrict levels, size_t count, uint8_t *restrict bytes)
{
    enum { BLOCK = 16 };
    size_t whole = count - count % BLOCK;
    for (size_t i = 0; i < whole; i += BLOCK)
        for (size_t j = 0; j < BLOCK; j++)
            bytes[i + j] = (uint8_t)(int32_t)levels[i + j];
    for (size_t i = whole; i < count; i++)
        bytes[i] = (uint8_t)(int32_t)levels[i];
}

void cal_qtype_pack(const cal_qtype *type, const float *levels, size_t count, void *out)
{
    uint8_t *bytes = out;
    size_t bits = (size_t)type->bits;
    if (bits == 8 && !type->is_float) {
        pack_bytes(levels, count, out);
        return;
    }
    if (bits < 8)
        memset(out, 0, cal_qtype_packed_bytes(type, count));
    for (size_t i = 0; i < count; i++) {
        /* As a float, int32's greatest level rounds up to one beyond it. */
        uint32_t level = (uint32_t)(int64_t)CAL_MIN(levels[i], type->most);
        if (type->is_float)
            bytes[i] = encode_float(type, levels[i]);
        else if (bits < 8)
            bytes[i * bits / 8] |= (level & ((1U << bits) - 1)) << (i * bits % 8);
        else
            for (size_t byte = 0; byte < bits / 8; byte++)
                bytes[i * bits / 8 + byte] = (uint8_t)(level >> (8 * byte));
    }
}
