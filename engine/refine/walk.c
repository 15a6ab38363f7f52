#include "engine/refine/walk.h"

#include "engine/graph/slice.h"
#include "engine/refine/stand_in.h"
#include "engine/replay/masks.h"
#include "engine/runtime/draws.h"

#include <string.h>

enum { WANTED_PATCHES = 3072, MOST_WEIGHTS_WITH_ERRORS = 8 << 20 };
/* A block with more, such as a branch that holds a whole network, is rounded in several turns. */
static const size_t most_patch_bytes = 256U << 20;

/* Layers that multiply the same patches. */
typedef struct {
    const cal_layer **layers;
    size_t layer_count;
    cal_patches patches;            /* while they are drawn, each batch has a place for its quota */
    size_t *drawn, *drawn_in_float; /* by batch */
} source;

typedef struct {
    source *items;
    size_t count;
} sources;

typedef struct {
    const cal_walk_request *request;
    const cal_network *network;
    size_t quota;
    cal_cursor *quantized, *exact; /* the second is NULL when errors are not followed */
    size_t first, end;             /* the block's operators */
    bool is_last;
    float **values; /* by layer of the block: its rounded weight */
    source *turn;   /* the sources that are being drawn, by tap */
} walker;

static void source_clear(source *it)
{
    free(it->layers);
    free(it->drawn);
    free(it->drawn_in_float);
    cal_patches_clear(&it->patches);
    *it = (source){0};
}

static void sources_clear(sources *all)
{
    CAL_EACH (it, all->items, all->count)
        source_clear(it);
    free(all->items);
}

static void walker_clear(walker *self)
{
    CAL_EACH (values, self->values, self->network->layer_count)
        free(*values);
    free(self->values);
    cal_cursor_free(self->quantized);
    cal_cursor_free(self->exact);
}

static void draw(const walker *self, const source *it, size_t batch, const cal_tensor *tensor,
                 float *patches, size_t *drawn)
{
    const cal_layer *layer = it->layers[0];
    const cal_tensor *mask = cal_token_mask(&self->request->samples->batches[batch], tensor);
    drawn[batch] +=
        cal_patches_draw(layer, tensor, mask, batch << 20 | layer->id, self->quota - drawn[batch],
                         patches + (batch * self->quota + drawn[batch]) * it->patches.width);
}

static void draw_quantized(void *user, size_t batch, size_t tap, const cal_tensor *tensor)
{
    const walker *self = user;
    source *it = &self->turn[tap];
    draw(self, it, batch, tensor, it->patches.values, it->drawn);
}

static void draw_exact(void *user, size_t batch, size_t tap, const cal_tensor *tensor)
{
    const walker *self = user;
    source *it = &self->turn[tap];
    draw(self, it, batch, tensor, it->patches.errors, it->drawn_in_float);
}

static cal_status open_source(const walker *self, source *it, cal_error *err)
{
    size_t batches = self->request->samples->count;
    size_t patch_bytes = it->patches.width * sizeof(float);
    it->drawn = cal_alloc(batches, sizeof *it->drawn);
    it->drawn_in_float = cal_alloc(batches, sizeof *it->drawn_in_float);
    it->patches.values = cal_try_alloc(batches * self->quota, patch_bytes, err);
    if (self->exact)
        it->patches.errors = cal_try_alloc(batches * self->quota, patch_bytes, err);
    return it->patches.values && (it->patches.errors || !self->exact) ? CAL_OK : CAL_NO_MEMORY;
}

/* Moves the usable patches to the front. The errors hold the float model's patches until then. */
static void compact(const walker *self, source *it)
{
    cal_patches *patches = &it->patches;
    size_t width = patches->width;
    for (size_t batch = 0; batch < self->request->samples->count; batch++) {
        for (size_t nth = 0; nth < it->drawn[batch]; nth++) {
            size_t from = (batch * self->quota + nth) * width, to = patches->count * width;
            if (!cal_patch_is_usable(patches->values + from, width))
                continue;
            memmove(patches->values + to, patches->values + from, width * sizeof(float));
            if (self->exact)
                cal_stand_in_round_input(self->request->plan, it->layers[0], patches->values + to,
                                         width);
            patches->count++;
            bool paired = it->drawn[batch] == it->drawn_in_float[batch] &&
                          cal_patch_is_usable(patches->errors + from, width);
            for (size_t k = 0; patches->errors && k < width; k++)
                patches->errors[to + k] =
                    paired ? patches->errors[from + k] - patches->values[to + k] : 0;
        }
    }
}

static cal_status round_turn(walker *self, const cal_model *block, source *turn, size_t count,
                             cal_error *err)
{
    CAL_AUTO const char **names = cal_alloc(count, sizeof *names);
    for (size_t i = 0; i < count; i++) {
        names[i] = turn[i].layers[0]->input->name;
        CAL_TRY(open_source(self, &turn[i], err));
    }
    self->turn = turn;
    cal_cursor_taps taps = {names, count, draw_quantized, self};
    CAL_TRY(cal_cursor_show(self->quantized, block, &taps, err));
    taps.visit = draw_exact;
    if (self->exact)
        CAL_TRY(cal_cursor_show(self->exact, block, &taps, err));
    CAL_EACH (it, turn, count) {
        compact(self, it);
        cal_walk_step step = {it->layers, it->layer_count, &it->patches,
                              self->is_last ? NULL : self->values};
        if (it->patches.count)
            CAL_TRY(self->request->round(self->request->user, &step, err));
        source_clear(it);
    }
    return CAL_OK;
}

static cal_status round_block(walker *self, const cal_model *block, sources *all, cal_error *err)
{
    size_t patches = self->request->samples->count * self->quota * (self->exact ? 2 : 1);
    for (size_t first = 0, end = 0; first < all->count; first = end) {
        for (size_t size_bytes = 0; end < all->count && size_bytes < most_patch_bytes; end++)
            size_bytes += patches * all->items[end].patches.width * sizeof(float);
        CAL_TRY(round_turn(self, block, all->items + first, end - first, err));
    }
    return CAL_OK;
}

static cal_status advance(walker *self, const cal_model *block, cal_error *err)
{
    if (self->exact)
        CAL_TRY(cal_cursor_advance(self->exact, block, self->end, NULL, err));
    CAL_SCOPED(cal_stand_in) stand_in = {0};
    cal_stand_in_create(self->request->plan, block, self->first, self->values, self->exact != NULL,
                        &stand_in);
    return cal_cursor_advance(self->quantized, stand_in.model, self->end, &stand_in.taps, err);
}

static void add_layer(sources *all, const cal_layer *layer)
{
    CAL_EACH (it, all->items, all->count) {
        if (!cal_patches_shared(it->layers[0], layer))
            continue;
        CAL_PUSH(it->layers, it->layer_count, layer);
        return;
    }
    source it = {.patches.width = layer->groups * layer->columns};
    CAL_PUSH(it.layers, it.layer_count, layer);
    CAL_PUSH(all->items, all->count, it);
}

/* By block, and one more: its first operator. The last block ends the list of layers. */
static size_t *find_blocks(const cal_network *network, const bool *wanted, size_t *count)
{
    CAL_AUTO bool *starts = cal_slice_starts(network->model, network->index);
    size_t *firsts = NULL, first = 0, start = 0, at = 0;
    *count = 0;
    CAL_PUSH(firsts, *count, 0);
    CAL_EACH (layer, network->layers, network->layer_count) {
        if (!wanted[layer->id])
            continue;
        for (; at <= layer->op->id; at++)
            start = starts[at] ? at : start;
        const cal_op *producer = layer->input->producer;
        if (start > first && producer && producer->id >= first)
            CAL_PUSH(firsts, *count, first = start);
    }
    while (at < network->index->op_count && !starts[at])
        at++;
    CAL_PUSH(firsts, *count, at);
    --*count;
    return firsts;
}

bool cal_walk_follows_errors(const cal_plan *plan)
{
    size_t weights = 0;
    bool has_scales = false;
    CAL_EACH (layer, plan->network->layers, plan->network->layer_count) {
        weights += layer->plain ? layer->rows * layer->columns : 0;
        has_scales |= layer->plain && plan->scales->quantizers[layer->input->id];
    }
    /* Draws follow a block's inputs, so the two models would differ by their own noise. */
    return has_scales && weights <= MOST_WEIGHTS_WITH_ERRORS &&
           !cal_draws_needed(plan->network->model);
}

/* `layers` are the block's. */
static cal_status walk_block(walker *self, const cal_layer *layers, size_t count, cal_error *err)
{
    CAL_SCOPED(sources) all = {0};
    CAL_EACH (layer, layers, count)
        if (self->request->wanted[layer->id])
            add_layer(&all, layer);
    const cal_model *model = self->network->model;
    CAL_OWNED(cal_model)
    block = cal_model_slice(model, self->network->index, self->first, self->end);
    CAL_TRY(round_block(self, block, &all, err));
    if (!self->is_last)
        CAL_TRY(advance(self, block, err));
    CAL_EACH (layer, layers, count)
        free(CAL_TAKE(self->values[layer->id]));
    cal_model_page_out(model);
    return CAL_OK;
}

static const cal_layer *first_wanted(const cal_walk_request *request, size_t from)
{
    const cal_network *network = request->plan->network;
    while (from + 1 < network->layer_count && !request->wanted[from])
        from++;
    return &network->layers[CAL_MIN(from, network->layer_count - 1)];
}

cal_status cal_walk(const cal_walk_request *request, cal_error *err)
{
    const cal_network *network = request->plan->network;
    const cal_samples *samples = request->samples;
    CAL_SCOPED(walker)
    self = {.request = request,
            .network = network,
            .quota = (WANTED_PATCHES - 1) / samples->count + 1,
            .values = cal_alloc(network->layer_count, sizeof(float *))};
    CAL_TRY(cal_cursor_create(request->context, network->index, samples, &self.quantized, err));
    if (request->plan->recipe.rounding > CAL_ROUNDING_NEAREST &&
        cal_walk_follows_errors(request->plan))
        CAL_TRY(cal_cursor_create(request->context, network->index, samples, &self.exact, err));
    size_t count = 0;
    CAL_AUTO size_t *firsts = find_blocks(network, request->wanted, &count);
    for (size_t nth = 0, first = 0, end = 0; nth < count; nth++, first = end) {
        self.first = firsts[nth];
        self.end = firsts[nth + 1];
        self.is_last = nth + 1 == count;
        while (end < network->layer_count && network->layers[end].op->id < self.end)
            end++;
        CAL_AUTO char *stage = cal_format("rounding the block of '%.100s'",
                                          first_wanted(request, first)->op->node->name);
        cal_progress(request->context, stage, nth, count);
        CAL_TRY(walk_block(&self, network->layers + first, end - first, err));
    }
    return CAL_OK;
}
