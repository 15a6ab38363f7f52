/* Dense, row-major, native-endian arrays, and the inputs and outputs that models declare. */
#pragma once

#include "engine/base/memory.h"

/* The numbers are ONNX's. */
typedef enum {
    CAL_UNDEFINED = 0,
    CAL_F32 = 1,
    CAL_U8 = 2,
    CAL_I8 = 3,
    CAL_U16 = 4,
    CAL_I16 = 5,
    CAL_I32 = 6,
    CAL_I64 = 7,
    CAL_STRING = 8,
    CAL_BOOL = 9,
    CAL_F16 = 10,
    CAL_F64 = 11,
    CAL_U32 = 12,
    CAL_U64 = 13,
    CAL_BF16 = 16,
    CAL_F8E4M3FN = 17,
    CAL_F8E4M3FNUZ = 18,
    CAL_F8E5M2 = 19,
    CAL_U4 = 21,
    CAL_I4 = 22,
    CAL_I2 = 26,
} cal_dtype;

enum { CAL_MAX_RANK = 12 };

typedef struct {
    int rank;                   /* -1 when a declared shape's rank is unknown */
    int64_t dims[CAL_MAX_RANK]; /* -1 where a declared dimension is free */
} cal_shape;

typedef struct {
    const char *name;
    cal_dtype dtype;
    cal_shape shape;
    void *data;
} cal_tensor;

/* A model's input or output. */
typedef struct {
    const char *name;
    cal_dtype dtype; /* CAL_UNDEFINED for a sequence, map or optional */
    cal_shape shape;
} cal_port;

/* Named tensors that the list owns, names and data both. Zero is an empty list. */
typedef struct {
    cal_tensor *items;
    size_t count;
} cal_tensors;

const char *cal_dtype_name(cal_dtype dtype); /* as NumPy spells it */
size_t cal_dtype_bytes(cal_dtype dtype);     /* 0 for strings and types under a byte */
bool cal_dtype_is_float(cal_dtype dtype);

float cal_half_to_float(uint16_t bits);
uint16_t cal_float_to_half(float value); /* ties to even */

size_t cal_shape_count(const cal_shape *shape);
bool cal_shape_equal(const cal_shape *a, const cal_shape *b);
json_t *cal_shape_json(const cal_shape *shape); /* free dimensions are null */

/* "[1, 3, ?, ?]". Use as cal_shape_text(&shape).text within one expression. */
typedef struct {
    char text[CAL_MAX_RANK * 23];
} cal_shape_label;
cal_shape_label cal_shape_text(const cal_shape *shape);

size_t cal_tensor_bytes(const cal_tensor *tensor);

/* One element of any whole-byte numeric type but float8. */
double cal_tensor_at(const cal_tensor *tensor, size_t index);

/* Appends a zeroed tensor. *out, if wanted, is valid until the list next grows. */
cal_status cal_tensors_add(cal_tensors *list, const char *name, cal_dtype dtype,
                           const cal_shape *shape, cal_tensor **out, cal_error *err);
cal_status cal_tensors_add_copy(cal_tensors *list, const cal_tensor *tensor, cal_error *err);
cal_tensor *cal_tensors_find(const cal_tensors *list, const char *name); /* NULL when absent */
size_t cal_tensors_bytes(const cal_tensors *list);
void cal_tensors_clear(cal_tensors *list);

/* Whether no element of any tensor is NaN or infinite. */
bool cal_tensors_are_finite(const cal_tensors *list);

/* The same for a model's inputs, of which an additive mask hides tokens with minus infinity. */
bool cal_inputs_are_finite(const cal_tensors *inputs);
