#include "engine/refine/patches.h"

#include "engine/base/random.h"
#include "engine/graph/edit.h"
#include "engine/replay/masks.h"

#include <math.h>
#include <string.h>

/* One spatial axis of a convolution. */
typedef struct {
    int64_t size, kernel, stride, dilation, pad, outputs;
} extent;

bool cal_patch_is_usable(const float *values, size_t width)
{
    int usable = 1;
    for (size_t i = 0; i < width; i++)
        usable &= fabsf(values[i]) < 1e15F;
    return usable;
}

static bool share_input(const cal_layer *a, const cal_layer *b)
{
    return a->input == b->input && !a->is_conv && !b->is_conv && a->columns == b->columns;
}

/* The item of an earlier layer that reads the same weight or input, or NULL. `items` is by layer.
 */
static cal_patches *find_alike(const cal_network *network, const cal_layer *layer,
                               cal_patches *const *items)
{
    for (const cal_layer *tied = layer->first_tied; tied && tied != layer; tied = tied->next_tied)
        if (items[tied->id] && tied->kind == layer->kind && tied->groups == layer->groups &&
            cal_layer_same_rows(tied, layer))
            return items[tied->id];
    CAL_EACH (use, layer->input->uses, layer->input->use_count) {
        const cal_layer *other = network->layer_of[use->op->id];
        if (other && items[other->id] && share_input(other, layer))
            return items[other->id];
    }
    return NULL;
}

cal_patch_list cal_patch_list_create(const cal_network *network, size_t first, size_t end,
                                     const bool *wanted)
{
    cal_patch_list list = {cal_alloc(end - first, sizeof *list.items), 0};
    CAL_AUTO cal_patches **items = cal_alloc(network->layer_count, sizeof(cal_patches *));
    CAL_EACH (layer, network->layers + first, end - first) {
        if (!layer->plain || (wanted && !wanted[layer->id]))
            continue;
        cal_patches *it = find_alike(network, layer, items);
        it = items[layer->id] = it ? it : &list.items[list.count++];
        it->width = layer->groups * layer->columns;
        CAL_PUSH(it->layers, it->layer_count, layer);
        bool read = false;
        CAL_EACH (reader, it->readers, it->reader_count)
            read |= share_input(*reader, layer);
        if (!read)
            CAL_PUSH(it->readers, it->reader_count, layer);
    }
    return list;
}

void cal_patch_list_clear(cal_patch_list *list)
{
    CAL_EACH (it, list->items, list->count) {
        free(it->layers);
        free(it->readers);
    }
    free(list->items);
}

cal_status cal_drawing_open(cal_drawing *drawing, size_t batches, size_t quota, bool paired,
                            cal_error *err)
{
    CAL_SCOPED(cal_map) tapped = {0};
    CAL_EACH (it, drawing->list.items, drawing->list.count) {
        CAL_EACH (reader, it->readers, it->reader_count) {
            const char *name = (*reader)->input->name;
            if (!cal_map_has(&tapped, name))
                CAL_PUSH(drawing->names, drawing->taps, name);
            cal_map_put(&tapped, name, NULL);
        }
        it->quota = CAL_MAX(quota, it->reader_count);
        it->drawn = cal_alloc(batches, sizeof *it->drawn);
        it->drawn_exact = cal_alloc(batches, sizeof *it->drawn_exact);
        it->values = cal_try_alloc(batches * it->quota, it->width * sizeof(float), err);
        if (paired)
            it->exact = cal_try_alloc(batches * it->quota, it->width * sizeof(float), err);
        if (!it->values || (paired && !it->exact))
            return CAL_NO_MEMORY;
    }
    return CAL_OK;
}

void cal_drawing_clear(cal_drawing *drawing)
{
    CAL_EACH (it, drawing->list.items, drawing->list.count) {
        free(CAL_TAKE(it->values));
        free(CAL_TAKE(it->exact));
        free(CAL_TAKE(it->drawn));
        free(CAL_TAKE(it->drawn_exact));
    }
    free(drawing->names);
}

static int64_t attribute_at(const cal_node *node, const char *name, size_t index, int64_t fallback)
{
    const Onnx__AttributeProto *attribute = cal_attr(node, name);
    return attribute && index < attribute->n_ints ? attribute->ints[index] : fallback;
}

static extent extent_of(const cal_layer *layer, const cal_shape *input, size_t axis)
{
    const cal_node *node = layer->op->node;
    extent it = {.size = input->dims[axis + 2],
                 .kernel = layer->weight->shape.dims[axis + 2],
                 .stride = CAL_MAX(attribute_at(node, "strides", axis, 1), 1),
                 .dilation = attribute_at(node, "dilations", axis, 1),
                 .pad = attribute_at(node, "pads", axis, 0)};
    int64_t reach = (it.kernel - 1) * it.dilation + 1;
    int64_t padding = it.pad + attribute_at(node, "pads", axis + (size_t)input->rank - 2, 0);
    bool lower = cal_attr_is_text(node, "auto_pad", "SAME_LOWER");
    if (lower || cal_attr_is_text(node, "auto_pad", "SAME_UPPER")) {
        padding = CAL_MAX((it.size - 1) / it.stride * it.stride + reach - it.size, 0);
        it.pad = (padding + lower) / 2;
    }
    it.outputs = CAL_MAX((it.size + padding - reach) / it.stride + 1, 0);
    return it;
}

/* The offset within a channel that a kernel position reads for an output, or -1 for padding. */
static int64_t offset_of(const extent *axes, size_t axis_count, size_t output, size_t position)
{
    int64_t offset = 0, step = 1;
    for (const extent *axis = axes + axis_count; axis-- > axes;) {
        int64_t at = (int64_t)(output % (size_t)axis->outputs) * axis->stride - axis->pad +
                     (int64_t)(position % (size_t)axis->kernel) * axis->dilation;
        if (at < 0 || at >= axis->size)
            return -1;
        offset += at * step;
        step *= axis->size;
        output /= (size_t)axis->outputs;
        position /= (size_t)axis->kernel;
    }
    return offset;
}

/* The nth of `count` picks among `total`: one from each of `count` equal stretches. */
static size_t pick(uint64_t *seed, size_t nth, size_t count, size_t total)
{
    size_t first = nth * total / count, end = (nth + 1) * total / count;
    return first + cal_random_next(seed) % (end - first);
}

static size_t draw_conv(const cal_layer *layer, const cal_tensor *input, uint64_t seed, size_t most,
                        float *out)
{
    const cal_shape *shape = &input->shape;
    size_t channels = cal_layer_input_channels(layer), outputs = 1, area = 1;
    if (shape->rank != layer->weight->shape.rank || (size_t)shape->dims[1] != channels)
        return 0;
    extent axes[CAL_MAX_RANK];
    size_t axis_count = (size_t)shape->rank - 2;
    for (size_t axis = 0; axis < axis_count; axis++) {
        axes[axis] = extent_of(layer, shape, axis);
        outputs *= (size_t)axes[axis].outputs;
        area *= (size_t)axes[axis].size;
    }
    size_t total = outputs * (size_t)shape->dims[0], count = CAL_MIN(most, total);
    CAL_AUTO int64_t *offsets = cal_alloc(layer->kernel, sizeof *offsets);
    for (size_t nth = 0; nth < count; nth++) {
        size_t chosen = pick(&seed, nth, count, total);
        for (size_t position = 0; position < layer->kernel; position++)
            offsets[position] = offset_of(axes, axis_count, chosen % outputs, position);
        const float *plane = (const float *)input->data + chosen / outputs * channels * area;
        for (size_t channel = 0; channel < channels; channel++, plane += area)
            for (size_t position = 0; position < layer->kernel; position++)
                *out++ = offsets[position] < 0 ? 0 : plane[offsets[position]];
    }
    return count;
}

/* Draws among the tokens whose mask is `real`, or among all without a mask. */
static size_t draw_tokens(const cal_tensor *input, const cal_tensor *mask, bool real, uint64_t seed,
                          size_t most, float *out)
{
    size_t width = (size_t)input->shape.dims[input->shape.rank - 1];
    size_t tokens = cal_shape_count(&input->shape) / width, total = 0;
    CAL_AUTO size_t *eligible = cal_alloc(tokens, sizeof *eligible);
    for (size_t token = 0; token < tokens; token++)
        if (!mask || (cal_tensor_at(mask, token) != 0) == real)
            eligible[total++] = token;
    size_t count = CAL_MIN(most, total);
    for (size_t nth = 0; nth < count; nth++)
        memcpy(out + nth * width,
               (const float *)input->data + eligible[pick(&seed, nth, count, total)] * width,
               width * sizeof *out);
    return count;
}

/* Writes up to `most` patches, and returns how many; 0 when the tensor does not fit the layer. */
static size_t draw(const cal_layer *layer, const cal_tensor *input, const cal_tensor *mask,
                   uint64_t seed, size_t most, float *out)
{
    if (layer->is_conv)
        return draw_conv(layer, input, seed, most, out);
    size_t columns = layer->columns;
    if (input->shape.rank < 1 || (size_t)input->shape.dims[input->shape.rank - 1] != columns)
        return 0;
    size_t count = draw_tokens(input, mask, true, seed, most, out);
    if (mask)
        count += draw_tokens(input, mask, false, seed, CAL_MIN(most - count, count / 4 + 1),
                             out + count * columns);
    return count;
}

void cal_drawing_visit(void *drawing, size_t batch, size_t tap, const cal_tensor *tensor)
{
    const cal_drawing *self = drawing;
    const cal_tensor *mask = cal_token_mask(&self->batches.batches[batch], tensor);
    CAL_EACH (it, self->list.items, self->list.count)
        CAL_EACH (reader, it->readers, it->reader_count) {
            if ((*reader)->input->name != self->names[tap])
                continue;
            size_t *drawn = (self->exact ? it->drawn_exact : it->drawn) + batch;
            float *place = self->exact ? it->exact : it->values;
            *drawn += draw(*reader, tensor, mask, (self->first_batch + batch) << 20 | (*reader)->id,
                           CAL_MIN(it->quota - *drawn, it->quota / it->reader_count),
                           place + (batch * it->quota + *drawn) * it->width);
        }
}

void cal_patches_gather(cal_patches *patches, size_t batches)
{
    size_t width = patches->width, patch_bytes = width * sizeof(float);
    patches->count = 0;
    for (size_t batch = 0; batch < batches; batch++) {
        for (size_t nth = 0; nth < patches->drawn[batch]; nth++) {
            size_t from = (batch * patches->quota + nth) * width, to = patches->count * width;
            if (!cal_patch_is_usable(patches->values + from, width))
                continue;
            bool paired = patches->exact && patches->drawn[batch] == patches->drawn_exact[batch] &&
                          cal_patch_is_usable(patches->exact + from, width);
            if (patches->exact)
                memmove(patches->exact + to, (paired ? patches->exact : patches->values) + from,
                        patch_bytes);
            memmove(patches->values + to, patches->values + from, patch_bytes);
            patches->count++;
        }
        patches->drawn[batch] = patches->drawn_exact[batch] = 0;
    }
}
