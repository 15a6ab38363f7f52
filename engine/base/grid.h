/* The numbers that a quantized type can hold, and how a range is laid on them. */
#pragma once

#include "engine/base/tensor.h"

typedef struct {
    const char *name; /* int8, uint8, int16, uint16, int32, int4, uint4, int2, float8_e4m3fn, ... */
    cal_dtype dtype;
    int bits;
    double least, most;
    bool is_float;
    int opset; /* the first whose DequantizeLinear takes it */
    /* Of a float type: its mantissa's width, and the exponent of its least normal value. */
    int mantissa_bits, least_exponent;
} cal_qtype;

const cal_qtype *cal_qtype_of(cal_dtype dtype);
const cal_qtype *cal_qtype_named(const char *name); /* NULL when unknown */
const char *const *cal_qtype_names(void);           /* ends with NULL */

/* The bits of a value in a file. They are fewer than `bits` for int5 and int6, which are for
 * weights, and are int8 once they are loaded. */
int cal_qtype_stored_bits(const cal_qtype *type);

/* The type that an integer kernel takes for weights of this one. For int4 that is a type of the
 * same name and levels which, like int5 and int6, is int8 once it is loaded. */
const cal_qtype *cal_qtype_for_kernel(const cal_qtype *type);

typedef struct {
    float low, high;
} cal_range;

typedef struct {
    const cal_qtype *type;
    bool reduce_range; /* one bit fewer: 0..127 or -64..63 */
    bool narrow;       /* signed levels stop at -most, as for weights */
    /* The zero point is the middle level, (least + most + 1) / 2 rounded down. Float types are
     * always symmetric. */
    bool symmetric;
    bool full_scale; /* symmetric int8 divides by 127.5, as torch does, rather than by 127 */
    float eps;       /* the least scale; 0 for none. A range of no width gets a positive scale. */
} cal_grid;

typedef struct {
    float scale;
    int32_t zero_point;
} cal_qparams;

double cal_grid_least(const cal_grid *grid);
double cal_grid_most(const cal_grid *grid);

/* Widens the range to hold zero and clamps the zero point. The scale is finite and normal. */
cal_qparams cal_grid_fit(const cal_grid *grid, cal_range range);

/* QuantizeLinear: divides, rounds ties to even and saturates. Returns the level, which for a float
 * type is the nearest value that it holds. The real value is (level - zero_point) * scale. */
float cal_grid_level(const cal_grid *grid, cal_qparams params, float value);

/* The non-negative value of a float type whose bits are `code`. */
float cal_qtype_decode(const cal_qtype *type, unsigned code);

/* The bytes of `count` levels as ONNX stores them, with types under a byte packed. */
size_t cal_qtype_packed_bytes(const cal_qtype *type, size_t count);
void cal_qtype_pack(const cal_qtype *type, const float *levels, size_t count, void *out);
