/* Stores constants in fewer bytes, behind operators that the runtime folds as it loads. */
#include "engine/base/digest.h"
#include "engine/data/formats/cast.h"
#include "engine/passes/pass.h"

#include <string.h>

/* The least that a packed constant must save, to pay for its nodes. */
enum { LEAST_SAVED_BYTES = 1024, MOST_GAP = UINT8_MAX, MOST_FOLDED_BYTES = 1 << 30 };

static bool may_pack(const cal_value *value)
{
    return value->constant && !value->is_input && !value->is_output && value->use_count &&
           cal_dtype_bytes(value->dtype);
}

static const char *add_vector(cal_editor *self, cal_dtype dtype, size_t count, void *values)
{
    cal_tensor tensor = {
        cal_model_fresh_name(self->model, "packed"), dtype, {1, {(int64_t)count}}, values};
    return cal_graph_add_initializer(self->model, self->graph, &tensor)->name;
}

static const char *cast(cal_editor *self, const char *name, cal_dtype dtype)
{
    cal_node *node = cal_edit_node(self, "Cast", CAL_NAMES(name));
    cal_attr_set_int(self->model, node, "to", dtype);
    return node->output[0];
}

static const char *narrow_indices(cal_editor *self, const cal_tensor *tensor)
{
    size_t count = cal_shape_count(&tensor->shape);
    double least = 0, most = 0;
    for (size_t i = 0; i < count; i++) {
        least = CAL_MIN(least, cal_tensor_at(tensor, i));
        most = CAL_MAX(most, cal_tensor_at(tensor, i));
    }
    static const cal_dtype types[] = {CAL_U8, CAL_I8, CAL_U16, CAL_I16, CAL_I32};
    CAL_EACH (dtype, types, CAL_COUNT(types)) {
        size_t width = cal_dtype_bytes(*dtype);
        if (least < cal_qtype_of(*dtype)->least || most > cal_qtype_of(*dtype)->most ||
            count * width + LEAST_SAVED_BYTES > cal_tensor_bytes(tensor) ||
            (self->job->recipe->target->only_qdq && *dtype != CAL_I32))
            continue;
        cal_tensor narrow = {cal_model_fresh_name(self->model, "packed"), *dtype, tensor->shape,
                             cal_arena_alloc(self->model->arena, count, width)};
        cal_cast(tensor->dtype, tensor->data, *dtype, narrow.data, count, &(double){0});
        cal_graph_add_initializer(self->model, self->graph, &narrow);
        return cast(self, narrow.name, tensor->dtype);
    }
    return NULL;
}

/* Lists each value that is not zero with its distance from the one before, and as many zeros as it
 * takes to bridge long gaps. Returns how many it lists. Without arrays it only counts them. */
static size_t list_values(const cal_tensor *tensor, uint8_t *gaps, char *values)
{
    size_t width = cal_dtype_bytes(tensor->dtype), count = 0, last = 0;
    for (size_t at = 0, end = cal_shape_count(&tensor->shape); at < end; at++) {
        if (cal_tensor_at(tensor, at) == 0 && at - last < MOST_GAP)
            continue;
        if (gaps) {
            gaps[count] = (uint8_t)(at - last);
            memcpy(values + count * width, (char *)tensor->data + at * width, width);
        }
        count++;
        last = at;
    }
    return count;
}

static const char *scatter_values(cal_editor *self, const cal_tensor *tensor)
{
    size_t width = cal_dtype_bytes(tensor->dtype), bytes = cal_tensor_bytes(tensor);
    if (self->job->recipe->target->only_qdq || bytes > MOST_FOLDED_BYTES ||
        !cal_is_mostly_zeros(tensor))
        return NULL;
    size_t count = list_values(tensor, NULL, NULL);
    if (count * (1 + width) + LEAST_SAVED_BYTES > bytes)
        return NULL;
    cal_arena *arena = self->model->arena;
    uint8_t *gaps = cal_arena_alloc(arena, count, 1);
    char *values = cal_arena_alloc(arena, count, width);
    list_values(tensor, gaps, values);
    const char *steps = cast(self, add_vector(self, CAL_U8, count, gaps), CAL_I32);
    const char *places = cal_edit_apply(self, "CumSum", CAL_NAMES(steps, cal_edit_scalar(self, 0)));
    const char *zero = add_vector(self, tensor->dtype, 1, cal_arena_alloc(arena, 1, width));
    const char *size = cal_edit_ints(self, CAL_INTS((int64_t)(bytes / width)));
    const char *zeros = cal_edit_apply(self, "Expand", CAL_NAMES(zero, size));
    const char *flat =
        cal_edit_apply(self, "ScatterElements",
                       CAL_NAMES(zeros, places, add_vector(self, tensor->dtype, count, values)));
    const char *shape = cal_edit_ints(self, tensor->shape.dims, (size_t)tensor->shape.rank);
    return cal_edit_apply(self, "Reshape", CAL_NAMES(flat, shape));
}

static cal_status pack(cal_editor *self, cal_error *err)
{
    (void)err;
    self->reason = "the model has no long list of wide indices, and no pruned weight";
    CAL_EACH (value, self->index->values, self->index->value_count) {
        if (!may_pack(value))
            continue;
        cal_tensor tensor = cal_initializer_view(value->constant);
        self->graph = value->graph;
        const char *packed = tensor.dtype == CAL_I64 ? narrow_indices(self, &tensor)
                             : tensor.dtype == CAL_F32 || tensor.dtype == CAL_I8
                                 ? scatter_values(self, &tensor)
                                 : NULL;
        if (packed)
            cal_edit_replace(self, value, packed);
        self->rewrites += packed != NULL;
    }
    return CAL_OK;
}

/* Wide indices get the narrowest type that holds them, and a pruned weight becomes a list. */
const cal_pass cal_pass_packed_constants = {.run = pack};

static cal_status share(cal_editor *self, cal_error *err)
{
    (void)err;
    CAL_OWNED(cal_arena) arena = cal_arena_create();
    CAL_SCOPED(cal_map) firsts = {0};
    CAL_EACH (value, self->index->values, self->index->value_count) {
        if (!may_pack(value) || value->shape.rank > 1)
            continue;
        cal_tensor tensor = cal_initializer_view(value->constant);
        const char *key = cal_arena_format(
            arena, "%p %d %d %s", (void *)value->graph, tensor.dtype, tensor.shape.rank,
            cal_digest_bytes(tensor.data, cal_tensor_bytes(&tensor)).hex);
        const cal_value *first = cal_map_get(&firsts, key);
        if (first)
            cal_edit_replace(self, value, first->name);
        else
            cal_map_put(&firsts, key, value);
        self->rewrites += first != NULL;
    }
    return CAL_OK;
}

static const char *unless_npu(const cal_pass_job *job)
{
    return job->recipe->target->npu ? "the NPU lays a constant out for its first reader" : NULL;
}

/* Equal numbers and vectors, such as shapes and zero points, are stored once. */
const cal_pass cal_pass_equal_constants = {.refusal = unless_npu, .run = share, .only_sheds = true};
