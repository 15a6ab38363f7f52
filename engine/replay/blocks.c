#include "engine/replay/blocks.h"

#include "engine/base/file.h"
#include "engine/base/parallel.h"
#include "engine/base/text.h"
#include "engine/graph/edit.h"
#include "engine/graph/slice.h"
#include "engine/replay/large.h"
#include "engine/runtime/tap.h"

#include <stdio.h>

static const size_t most_held_bytes = 192U << 20;

typedef struct {
    const cal_value *value;
    cal_tensor tensor; /* its data is NULL while it lies in the file */
} held_tensor;

typedef struct {
    held_tensor *items;
    size_t count, size_bytes; /* the size counts what is in memory */
} held_batch;

struct cal_cursor {
    const cal_context *context;
    const cal_index *index;
    const cal_samples *samples;
    char *folder;
    held_batch *batches;
};

cal_status cal_cursor_create(const cal_context *context, const cal_index *index,
                             const cal_samples *samples, cal_cursor **out, cal_error *err)
{
    CAL_AUTO char *folder = cal_format("%s/blocks-XXXXXX", context->scratch);
    if (!mkdtemp(folder))
        return cal_fail_errno(err, "cannot create a folder in %s", context->scratch);
    *out = cal_alloc(1, sizeof **out);
    **out = (cal_cursor){context, index, samples, CAL_TAKE(folder),
                         cal_alloc(samples->count, sizeof(held_batch))};
    return CAL_OK;
}

void cal_cursor_free(cal_cursor *cursor)
{
    if (!cursor)
        return;
    CAL_EACH (batch, cursor->batches, cursor->samples->count) {
        CAL_EACH (it, batch->items, batch->count)
            free(it->tensor.data);
        free(batch->items);
    }
    cal_remove_tree(cursor->folder);
    free(cursor->batches);
    free(cursor->folder);
    free(cursor);
}

static char *path_of(const cal_cursor *cursor, size_t batch, const cal_value *value)
{
    return cal_format("%s/%zu-%zu", cursor->folder, batch, value->id);
}

/* Takes over the tensor's data, or leaves it to the caller after writing it out. */
static cal_status hold(cal_cursor *cursor, size_t batch, cal_tensor *tensor, cal_error *err)
{
    held_batch *held = &cursor->batches[batch];
    held_tensor it = {cal_index_find(cursor->index, tensor->name), *tensor};
    size_t size_bytes = cal_tensor_bytes(tensor);
    it.tensor.name = it.value->name;
    if (held->size_bytes + size_bytes <= most_held_bytes / cursor->samples->count) {
        held->size_bytes += size_bytes;
        tensor->data = NULL;
    } else {
        CAL_AUTO char *path = path_of(cursor, batch, it.value);
        CAL_TRY(cal_file_write(path, tensor->data, size_bytes, err));
        it.tensor.data = NULL;
    }
    CAL_PUSH(held->items, held->count, it);
    return CAL_OK;
}

static void drop_before(cal_cursor *cursor, size_t batch, size_t end)
{
    held_batch *held = &cursor->batches[batch];
    size_t kept = 0;
    CAL_EACH (it, held->items, held->count) {
        if (cal_value_read_until(it->value) > end) {
            held->items[kept++] = *it;
        } else if (it->tensor.data) {
            held->size_bytes -= cal_tensor_bytes(&it->tensor);
            free(it->tensor.data);
        } else {
            CAL_AUTO char *path = path_of(cursor, batch, it->value);
            (void)remove(path);
        }
    }
    held->count = kept;
}

/* A view of a held tensor or of the model's input, which may need `mapping`. */
static cal_status view(const cal_cursor *cursor, size_t batch, const char *name,
                       cal_mapping *mapping, cal_tensor *out, cal_error *err)
{
    const held_batch *held = &cursor->batches[batch];
    CAL_EACH (it, held->items, held->count) {
        if (!cal_equal(it->tensor.name, name))
            continue;
        *out = it->tensor;
        if (out->data)
            return CAL_OK;
        CAL_AUTO char *path = path_of(cursor, batch, it->value);
        CAL_TRY(cal_mapping_open(path, mapping, err));
        out->data = (void *)mapping->bytes;
        return CAL_OK;
    }
    const cal_tensor *input = cal_tensors_find(&cursor->samples->batches[batch].inputs, name);
    if (!input)
        return cal_fail(err, CAL_INTERNAL, "internal_error", "no block has made '%s'", name);
    *out = *input;
    return CAL_OK;
}

typedef struct {
    cal_cursor *cursor;
    const cal_graph *graph;
    const cal_cursor_taps *taps;
    cal_session *session;
    size_t end; /* 0 to stay before the block */
    size_t batch;
} pass;

static void forward(void *user, size_t tap, const cal_tensor *tensor, const cal_clamping *how)
{
    (void)how; /* plain taps bring none */
    const pass *self = user;
    self->taps->visit(self->taps->user, self->batch, tap, tensor);
}

static cal_status run_batch(void *user, int thread, size_t batch, cal_error *err)
{
    (void)thread;
    pass own = *(const pass *)user;
    own.batch = batch;
    /* Copies, because a tap shares its memory with the input that it stands on. */
    CAL_SCOPED(cal_tensors) inputs = {0};
    CAL_EACH (input, own.graph->input, own.graph->n_input) {
        CAL_SCOPED(cal_mapping) mapping = {0};
        cal_tensor tensor;
        CAL_TRY(view(own.cursor, batch, (*input)->name, &mapping, &tensor, err));
        CAL_TRY(cal_tensors_add_copy(&inputs, &tensor, err));
    }
    CAL_SCOPED(cal_tensors) outputs = {0};
    cal_tap_sink sink = {.receive = forward, .user = &own};
    CAL_TRY(cal_session_run(own.session, &inputs, &sink, own.end ? &outputs : NULL, err));
    cal_large_release(&own.cursor->samples->batches[own.batch]);
    if (own.end)
        drop_before(own.cursor, batch, own.end);
    CAL_EACH (output, outputs.items, outputs.count)
        CAL_TRY(hold(own.cursor, batch, output, err));
    return CAL_OK;
}

/* A block leaves out what only the whole model gives, and so would lose a branch that has taps. */
static void keep_unread_branches(cal_model *model)
{
    cal_graph *graph = model->proto->graph;
    CAL_OWNED(cal_index) index = cal_index_create(model);
    CAL_EACH (op, index->ops, index->op_count) {
        const cal_value *result = op->node->n_output ? op->outputs[0] : NULL;
        if (result && op->graph == graph && !result->use_count && !result->is_output &&
            cal_node_is_any(op->node, CAL_NAMES("If", "Loop", "Scan")))
            CAL_APPEND(model, graph, output,
                       cal_value_info_create(model, result->name, CAL_UNDEFINED, NULL));
    }
}

static cal_status run(cal_cursor *cursor, const cal_model *block, size_t end,
                      const cal_cursor_taps *taps, cal_error *err)
{
    CAL_OWNED(cal_model) model = cal_model_clone(block);
    if (!end)
        keep_unread_branches(model);
    if (taps && taps->count)
        CAL_TRY(cal_taps_insert(model, taps->names, taps->count, err));
    CAL_OWNED(cal_session) session = NULL;
    CAL_TRY(cal_session_create(cursor->context, model, NULL, &session, err));
    pass shared = {cursor, model->proto->graph, taps, session, end, 0};
    return cal_parallel_for(cursor->context->threads, cursor->samples->count, run_batch, &shared,
                            err);
}

static cal_status show_held(void *user, int thread, size_t batch, cal_error *err)
{
    (void)thread;
    const pass *self = user;
    for (size_t tap = 0; tap < self->taps->count; tap++) {
        CAL_SCOPED(cal_mapping) mapping = {0};
        cal_tensor tensor;
        CAL_TRY(view(self->cursor, batch, self->taps->names[tap], &mapping, &tensor, err));
        self->taps->visit(self->taps->user, batch, tap, &tensor);
    }
    return CAL_OK;
}

static bool is_input(const cal_graph *graph, const char *name)
{
    CAL_EACH (input, graph->input, graph->n_input)
        if (cal_equal((*input)->name, name))
            return true;
    return false;
}

cal_status cal_cursor_show(cal_cursor *cursor, const cal_model *block, const cal_cursor_taps *taps,
                           cal_error *err)
{
    CAL_EACH (name, taps->names, taps->count)
        if (!is_input(block->proto->graph, *name))
            return run(cursor, block, 0, taps, err);
    pass shared = {.cursor = cursor, .taps = taps};
    return cal_parallel_for(cursor->context->threads, cursor->samples->count, show_held, &shared,
                            err);
}

cal_status cal_cursor_advance(cal_cursor *cursor, const cal_model *block, size_t end,
                              const cal_cursor_taps *taps, cal_error *err)
{
    /* A block whose results only leave the model need not run. */
    return block->proto->graph->n_output ? run(cursor, block, end, taps, err) : CAL_OK;
}
