#include "engine/refine/walk.h"

#include "engine/graph/slice.h"
#include "engine/refine/stand_in.h"
#include "engine/runtime/draws.h"

enum { MOST_BLOCK_COLUMNS = 2048, MOST_WEIGHTS_WITH_ERRORS = 8 << 20 };
/* A block with more, such as a branch that holds a whole network, is rounded in several turns. */
static const size_t most_patch_bytes = 256U << 20;

typedef struct {
    const cal_walk_request *request;
    const cal_network *network;
    size_t quota;
    cal_cursor *quantized, *exact; /* the second is NULL when errors are not followed */
    size_t first, end;             /* the block's operators */
    bool is_last;
    float **values; /* by layer of the block: its rounded weight */
} walker;

static void walker_clear(walker *self)
{
    CAL_EACH (values, self->values, self->network->layer_count)
        free(*values);
    free(self->values);
    cal_cursor_free(self->quantized);
    cal_cursor_free(self->exact);
}

static cal_status round_patches(const walker *self, cal_patches *patches, cal_error *err)
{
    const cal_layer *layer = patches->layers[0];
    size_t count = patches->count * patches->width;
    if (patches->exact)
        cal_stand_in_round_input(self->request->plan, layer, patches->values, count);
    for (size_t i = 0; patches->exact && i < count; i++)
        patches->exact[i] -= patches->values[i];
    CAL_SCOPED(cal_patch_moments) moments = {0};
    CAL_TRY(
        cal_moments_open(layer, CAL_MIN(MOST_BLOCK_COLUMNS, patches->count), true, &moments, err));
    cal_moments_add(&moments, patches);
    cal_walk_step step = {patches, &moments, self->is_last ? NULL : self->values};
    return self->request->round(self->request->user, &step, err);
}

static cal_status round_turn(walker *self, const cal_model *block, cal_patch_list turn,
                             cal_error *err)
{
    const cal_samples *samples = self->request->samples;
    CAL_SCOPED(cal_drawing) drawing = {.list = turn, .batches = *samples};
    CAL_TRY(cal_drawing_open(&drawing, samples->count, self->quota, self->exact != NULL, err));
    cal_cursor_taps taps = {drawing.names, drawing.taps, cal_drawing_visit, &drawing};
    CAL_TRY(cal_cursor_show(self->quantized, block, &taps, err));
    drawing.exact = true;
    if (self->exact)
        CAL_TRY(cal_cursor_show(self->exact, block, &taps, err));
    CAL_EACH (patches, turn.items, turn.count) {
        cal_patches_gather(patches, samples->count);
        if (patches->count)
            CAL_TRY(round_patches(self, patches, err));
    }
    return CAL_OK;
}

static cal_status round_block(walker *self, const cal_model *block, const cal_patch_list *all,
                              cal_error *err)
{
    size_t patches = self->request->samples->count * self->quota * (self->exact ? 2 : 1);
    for (size_t first = 0, end = 0; first < all->count; first = end) {
        for (size_t size_bytes = 0; end < all->count && size_bytes < most_patch_bytes; end++)
            size_bytes += patches * all->items[end].width * sizeof(float);
        CAL_TRY(round_turn(self, block, (cal_patch_list){all->items + first, end - first}, err));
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

/* By block, and one more: its first operator. The last block ends the list of layers. */
static size_t *find_blocks(const cal_network *network, const bool *wanted, size_t *count)
{
    CAL_AUTO bool *starts = cal_slice_starts(network->model, network->index);
    size_t *firsts = NULL, first = 0, start = 0, at = 0;
    *count = 0;
    CAL_PUSH(firsts, *count, 0);
    CAL_EACH (layer, network->layers, network->layer_count) {
        if (!wanted[layer->id] || !layer->plain)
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
    bool has_scales = false, has_few_bits = false;
    CAL_EACH (layer, plan->network->layers, plan->network->layer_count) {
        weights += layer->plain ? layer->rows * layer->columns : 0;
        const cal_qtype *type = cal_plan_choice(plan, layer)->weights.type;
        has_few_bits |=
            layer->plain && cal_plan_quantizes(plan, layer) && cal_qtype_stored_bits(type) < 8;
        has_scales |= layer->plain && plan->scales->quantizers[layer->input->id];
    }
    /* Draws follow a block's inputs, so the two models would differ by their own noise. */
    return (has_few_bits || (has_scales && weights <= MOST_WEIGHTS_WITH_ERRORS)) &&
           !cal_draws_needed(plan->network->model);
}

/* The block has the layers from `first` to before `end`. */
static cal_status walk_block(walker *self, size_t first, size_t end, cal_error *err)
{
    CAL_SCOPED(cal_patch_list)
    all = cal_patch_list_create(self->network, first, end, self->request->wanted);
    const cal_model *model = self->network->model;
    CAL_OWNED(cal_model)
    block = cal_model_slice(model, self->network->index, self->first, self->end);
    CAL_TRY(round_block(self, block, &all, err));
    if (!self->is_last)
        CAL_TRY(advance(self, block, err));
    for (size_t id = first; id < end; id++)
        free(CAL_TAKE(self->values[id]));
    cal_model_page_out(model);
    return CAL_OK;
}

static const cal_layer *first_wanted(const cal_walk_request *request, size_t from)
{
    const cal_network *network = request->plan->network;
    while (from + 1 < network->layer_count &&
           !(request->wanted[from] && network->layers[from].plain))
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
            .quota = (CAL_WANTED_PATCHES - 1) / samples->count + 1,
            .values = cal_alloc(network->layer_count, sizeof(float *))};
    CAL_TRY(cal_cursor_create(request->context, network->index, samples, &self.quantized, err));
    if (cal_walk_follows_errors(request->plan))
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
        CAL_TRY(walk_block(&self, first, end, err));
    }
    return CAL_OK;
}
