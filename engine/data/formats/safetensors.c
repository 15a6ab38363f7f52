/* safetensors: a 64-bit length, a JSON header of {name: {dtype, shape, data_offsets}}, then the
 * values, all little-endian. */
#include "engine/base/json.h"
#include "engine/base/text.h"
#include "engine/data/formats/formats.h"

#include <endian.h>

enum { MAX_HEADER_BYTES = 100 * 1000 * 1000 }; /* the format's own limit */

static cal_status damaged(const cal_reading *reading, const char *part, cal_error *err)
{
    return cal_fail(err, CAL_INVALID, "invalid_dataset",
                    "%s is a truncated or damaged safetensors file (at '%.100s'); write and upload "
                    "it again",
                    reading->label, part);
}

static const cal_dtype types[] = {CAL_F64, CAL_F32, CAL_F16, CAL_BF16, CAL_I64, CAL_I32, CAL_I16,
                                  CAL_I8,  CAL_U64, CAL_U32, CAL_U16,  CAL_U8,  CAL_BOOL};
static const char *const type_names[] = {"F64", "F32", "F16", "BF16", "I64", "I32",  "I16",
                                         "I8",  "U64", "U32", "U16",  "U8",  "BOOL", NULL};

static cal_dtype type_named(const char *name)
{
    int index = cal_name_index(name, type_names);
    return index < 0 ? CAL_UNDEFINED : types[index];
}

const char *cal_safetensors_type(cal_dtype dtype)
{
    size_t index = 0;
    while (index < CAL_COUNT(types) && types[index] != dtype)
        index++;
    return type_names[index];
}

static bool read_shape(const json_t *list, cal_shape *out)
{
    if (!json_is_array(list) || json_array_size(list) > CAL_MAX_RANK)
        return false;
    out->rank = (int)json_array_size(list);
    for (int axis = 0; axis < out->rank; axis++) {
        const json_t *length = json_array_get(list, (size_t)axis);
        if (!json_is_integer(length))
            return false;
        out->dims[axis] = json_integer_value(length);
    }
    return true;
}

static cal_status add_column(const cal_reading *reading, cal_extent data, const char *name,
                             const json_t *entry, cal_table *table, cal_error *err)
{
    const char *type = cal_json_string_at(entry, "dtype");
    cal_tensor array = {.name = cal_arena_format(reading->arena, "%s", name)};
    json_int_t begin = 0, end = 0;
    if (!type || !read_shape(json_object_get(entry, "shape"), &array.shape) ||
        json_unpack(json_object_get(entry, "data_offsets"), "[II!]", &begin, &end) != 0 ||
        begin < 0 || end < begin || (uint64_t)end > data.size_bytes)
        return damaged(reading, name, err);

    cal_column column;
    array.dtype = type_named(type);
    if (array.dtype == CAL_UNDEFINED) {
        column = cal_column_of_problem(
            array.name,
            cal_arena_format(reading->arena, "has type %.20s; convert it to float32", type));
    } else {
        cal_extent values = cal_extent_slice(data, (uint64_t)begin, (uint64_t)(end - begin));
        CAL_TRY(cal_column_of_array(reading, &array, values, &column, err));
        column.chunks[0].swapped = __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__;
    }
    CAL_PUSH(table->columns, table->column_count, column);
    if (array.dtype != CAL_UNDEFINED && cal_tensor_bytes(&array) != (size_t)(end - begin))
        return damaged(reading, name, err);
    return CAL_OK;
}

cal_status cal_safetensors_index(const cal_reading *reading, cal_table *out, cal_error *err)
{
    cal_extent file = reading->file;
    uint64_t header_bytes = 0;
    CAL_TRY(cal_extent_read(file, 0, &header_bytes, sizeof header_bytes, err));
    header_bytes = le64toh(header_bytes);
    if (header_bytes > MAX_HEADER_BYTES || !cal_extent_holds(file, 8, header_bytes))
        return damaged(reading, "header", err);

    CAL_AUTO char *text = NULL;
    size_t size_bytes = 0;
    CAL_TRY(cal_extent_load(cal_extent_slice(file, 8, header_bytes), MAX_HEADER_BYTES, &text,
                            &size_bytes, err));
    json_auto_t *header = NULL;
    if (cal_json_parse(text, size_bytes, reading->limits.json_depth, "header", &header, err) !=
        CAL_OK)
        return damaged(reading, "header", err);

    cal_extent data = cal_extent_slice(file, 8 + header_bytes, file.size_bytes - 8 - header_bytes);
    const char *name;
    json_t *entry;
    json_object_foreach (header, name, entry)
        if (!cal_equal(name, "__metadata__"))
            CAL_TRY(add_column(reading, data, name, entry, out, err));
    return CAL_OK;
}
