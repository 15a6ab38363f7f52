#include "engine/rewrite/planes.h"

enum { BYTE_VALUES = 256, LOW_BITS = 4, LOW_LEVELS = 1 << LOW_BITS };

/* For each byte of high bits, what they add to the int4 values of its levels. */
static const char *high_table(cal_rewriter *self, const cal_qtype *type, size_t width)
{
    if (cal_map_has(&self->shared, type->name))
        return cal_map_get(&self->shared, type->name);
    size_t per_byte = 8 / width;
    int8_t *table = cal_arena_alloc(self->model->arena, BYTE_VALUES, per_byte);
    for (size_t at = 0; at < BYTE_VALUES * per_byte; at++) {
        size_t high = at / per_byte >> at % per_byte * width & ((1U << width) - 1);
        table[at] = (int8_t)((int)high * LOW_LEVELS + (int)type->least + LOW_LEVELS / 2);
    }
    const char *name = cal_rewriter_constant(
        self, self->model->proto->graph, type->name, "high_values",
        (cal_tensor){NULL, CAL_I8, {2, {BYTE_VALUES, (int64_t)per_byte}}, table});
    cal_map_put(&self->shared, type->name, (void *)name);
    return name;
}

const char *cal_rewrite_planes(cal_rewriter *self, cal_graph *graph, const cal_qtype *type,
                               cal_tensor levels)
{
    size_t count = cal_shape_count(&levels.shape);
    size_t width = (size_t)cal_qtype_stored_bits(type) - LOW_BITS;
    uint8_t *low = cal_arena_alloc(self->model->arena, count / 2, 1);
    uint8_t *high = cal_arena_alloc(self->model->arena, count * width / 8, 1);
    const int8_t *values = levels.data;
    for (size_t i = 0; i < count; i++) {
        unsigned code = (unsigned)(values[i] - (int)type->least);
        low[i / 2] |= (code % LOW_LEVELS ^ LOW_LEVELS / 2) << i % 2 * LOW_BITS;
        if (width)
            high[i * width / 8] |= code / LOW_LEVELS << i * width % 8;
    }
    /* Short names, because each is written five times. */
    const char *stem = cal_arena_format(self->model->arena, "w%zu", graph->n_initializer);
    const char *lows = cal_rewriter_constant(self, graph, stem, "low",
                                             (cal_tensor){NULL, CAL_I4, levels.shape, low});
    self->opset = CAL_MAX(self->opset, cal_qtype_of(CAL_I4)->opset);
    if (!width)
        return cal_rewriter_cast(self, graph, lows, CAL_I8);
    const char *bytes = cal_rewriter_constant(
        self, graph, stem, "high",
        (cal_tensor){NULL, CAL_U8, {1, {(int64_t)(count * width / 8)}}, high});
    const char *highs = cal_model_fresh_name(self->model, "%s_highs", stem);
    cal_graph_add_node(
        self->model, graph, "Gather",
        CAL_NAMES(high_table(self, type, width), cal_rewriter_cast(self, graph, bytes, CAL_I32)),
        highs);
    return cal_rewriter_apply(self, graph, "Add", "levels",
                              CAL_NAMES(cal_rewriter_cast(self, graph, lows, CAL_I8),
                                        cal_rewriter_reshape(self, graph, highs, &levels.shape)))
        ->output[0];
}
