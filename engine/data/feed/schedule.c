#include "engine/data/feed/schedule.h"

#include "engine/base/map.h"
#include "engine/base/random.h"
#include "engine/data/feed/sample_input.h"

#include <inttypes.h>

/* What all the pieces together say about batching. */
typedef struct {
    const cal_slot *fixed;     /* an input that fixes the batch size */
    const cal_slot *unstacked; /* an input that a sample fills by itself */
    bool varied;               /* not every sample may share a batch with every other */
} survey;

static cal_status note_batching(const cal_sample_input *piece, survey *found, cal_error *err)
{
    const cal_slot *slot = piece->slot;
    if (!piece->stacks && !piece->source->shared)
        found->unstacked = slot;
    if (!piece->stacks || slot->port.shape.rank < 1 || slot->stacked.dims[0] < 1)
        return CAL_OK;
    if (found->fixed && found->fixed->stacked.dims[0] != slot->stacked.dims[0])
        return cal_fail(err, CAL_INVALID, "shape_mismatch",
                        "inputs '%s' %s and '%s' %s differ in their first axis, so it cannot count "
                        "samples; put each run in a file or line of its own and set layout to "
                        "\"feeds\"",
                        found->fixed->port.name, cal_shape_text(&found->fixed->port.shape).text,
                        slot->port.name, cal_shape_text(&slot->port.shape).text);
    found->fixed = slot;
    return CAL_OK;
}

static void note_type(const cal_binding *binding, cal_slot *slot, const cal_sample_input *piece)
{
    cal_table_kind kind = piece->cell.table->kind;
    if (slot->is_labels)
        slot->port.dtype = cal_dtype_common(slot->port.dtype, piece->stored_dtype);
    else if (piece->stored_dtype == CAL_U8 && cal_dtype_is_float(slot->port.dtype))
        cal_binding_note(binding, "raw_pixels",
                         "%s is uint8 and was cast to %s for input '%s' with no scaling; if the "
                         "model expects normalized pixels, give preprocess",
                         cal_cell_text(&piece->cell).text, cal_dtype_name(slot->port.dtype),
                         slot->port.name);
    else if (piece->stored_dtype != slot->port.dtype && kind == CAL_TABLE_ARRAYS)
        cal_binding_note(binding, "values_cast", "%s was cast from %s to %s for input '%s'",
                         cal_cell_text(&piece->cell).text, cal_dtype_name(piece->stored_dtype),
                         cal_dtype_name(slot->port.dtype), slot->port.name);
}

/* The rows of a chunk are alike, so one of each is looked at; and of a decoder's, only the first.
 */
static size_t next_unlike_row(const cal_bound_table *part, const cal_sample_input *piece)
{
    if (piece->cell.whole || piece->source->decoder)
        return part->samples;
    const cal_chunk *chunk = cal_column_chunk(piece->cell.column, piece->cell.row);
    return chunk->first_row + chunk->rows;
}

static cal_status survey_slot(cal_binding *binding, size_t index, survey *found, cal_error *err)
{
    cal_slot *slot = &binding->slots[index];
    cal_shape first = {.rank = -1};
    CAL_EACH (part, binding->parts, binding->part_count) {
        const cal_source *source = &part->sources[index];
        found->varied |= !source->column != !binding->parts[0].sources[index].column ||
                         (source->shared && binding->part_count > 1) || source->varies;
        for (size_t row = 0; source->column && row < part->samples;) {
            cal_sample_input piece;
            CAL_TRY(cal_sample_input_find(binding, part->first_sample + row, index, &piece, err));
            CAL_TRY(note_batching(&piece, found, err));
            note_type(binding, slot, &piece);
            first = first.rank < 0 ? piece.shape : first;
            found->varied |= !cal_shape_equal(&first, &piece.shape);
            row = next_unlike_row(part, &piece);
        }
    }
    return CAL_OK;
}

static cal_status choose_batch_size(const cal_binding *binding, const survey *found,
                                    cal_schedule *out, cal_error *err)
{
    int64_t asked = binding->options.batch_size;
    int64_t size = found->fixed ? found->fixed->stacked.dims[0] : CAL_MAX(asked, 1);
    if (found->fixed && asked && asked != size)
        return cal_fail(err, CAL_INVALID, "invalid_batch_size",
                        "batch_size is %" PRId64 ", but input '%s' %s fixes it at %" PRId64
                        "; leave batch_size out",
                        asked, found->fixed->port.name,
                        cal_shape_text(&found->fixed->port.shape).text, size);
    if (found->unstacked && size > 1)
        return cal_fail(err, CAL_INVALID, "invalid_batch_size",
                        "a batch has %" PRId64 " samples, but each sample fills all of input '%s' "
                        "%s; leave batch_size out, give that input in constants, or set layout to "
                        "\"feeds\"",
                        size, found->unstacked->port.name,
                        cal_shape_text(&found->unstacked->port.shape).text);
    if (binding->has_carry && asked > 1)
        return cal_fail(err, CAL_INVALID, "invalid_batch_size",
                        "with carry each sample follows from the one before, so they cannot share "
                        "a batch; leave batch_size out");
    out->batch_size = (size_t)size;
    out->fixed = found->fixed != NULL;
    return CAL_OK;
}

/* Knuth's selection sampling, which needs memory only for the chosen, and then a shuffle, so that
 * moving averages do not end on the last class of a sorted data set. */
static size_t *choose_samples(uint64_t seed, size_t total, size_t count)
{
    CAL_AUTO size_t *chosen = cal_alloc(count, sizeof *chosen);
    uint64_t state = seed;
    for (size_t sample = 0, taken = 0; taken < count; sample++)
        if (cal_random_next(&state) % (total - sample) < count - taken)
            chosen[taken++] = sample;
    size_t *order = cal_random_order(state, count);
    for (size_t i = 0; i < count; i++)
        order[i] = chosen[order[i]];
    return order;
}

static void select_samples(const cal_binding *binding, cal_schedule *out)
{
    size_t asked = (size_t)binding->options.num_samples;
    out->samples = asked ? CAL_MIN(asked, binding->samples) : binding->samples;
    if (asked > binding->samples)
        cal_binding_note(binding, "fewer_samples",
                         "num_samples is %zu, but the data set has only %zu; all were used", asked,
                         binding->samples);
    /* A sequence keeps its start. */
    if (out->samples < binding->samples && !binding->has_carry)
        out->order =
            choose_samples((uint64_t)binding->options.seed, binding->samples, out->samples);
}

static size_t sample_at(const cal_schedule *schedule, size_t position)
{
    return schedule->order ? schedule->order[position] : position;
}

/* Text that is equal for samples that may share a batch. The caller frees it. */
static cal_status sign(const cal_binding *binding, size_t sample, char **out, cal_error *err)
{
    const cal_bound_table *part = cal_binding_part(binding, sample);
    *out = cal_strdup("");
    for (size_t slot = 0; slot < binding->slot_count; slot++) {
        if (!part->sources[slot].column || binding->slots[slot].carried_from)
            continue;
        cal_sample_input piece;
        CAL_TRY(cal_sample_input_find(binding, sample, slot, &piece, err));
        CAL_AUTO char *before = *out;
        *out = cal_format("%s%zu%s%zu;", before, slot, cal_shape_text(&piece.shape).text,
                          piece.source->shared ? part->first_sample : 0);
    }
    return CAL_OK;
}

typedef struct {
    size_t batch, samples;
} open_batch;

/* Puts each sample in the latest batch of its shape that has room. A sequence cannot be reordered,
 * so there only the very latest will do. */
static cal_status assign_batches(const cal_binding *binding, cal_schedule *schedule,
                                 size_t *batch_of, cal_error *err)
{
    CAL_OWNED(cal_arena) arena = cal_arena_create();
    CAL_SCOPED(cal_map) by_signature = {0};
    for (size_t position = 0; position < schedule->samples; position++) {
        CAL_AUTO char *signature = NULL;
        CAL_TRY(sign(binding, sample_at(schedule, position), &signature, err));
        open_batch *open = cal_map_get(&by_signature, signature);
        if (!open) {
            open = cal_arena_alloc(arena, 1, sizeof *open);
            cal_map_put(&by_signature, cal_arena_format(arena, "%s", signature), open);
        }
        if (open->samples % schedule->batch_size == 0 ||
            (binding->has_carry && open->batch + 1 != schedule->batch_count))
            *open = (open_batch){schedule->batch_count++, 0};
        open->samples++;
        batch_of[position] = open->batch;
    }
    if (by_signature.count > 1)
        cal_binding_note(binding, "batches_by_shape",
                         "samples come in %zu shapes and are never padded, so each batch holds one",
                         by_signature.count);
    return CAL_OK;
}

static cal_status group_by_shape(const cal_binding *binding, cal_schedule *schedule, cal_error *err)
{
    CAL_AUTO size_t *batch_of = cal_try_alloc(schedule->samples, sizeof *batch_of, err);
    if (!batch_of)
        return CAL_NO_MEMORY;
    CAL_TRY(assign_batches(binding, schedule, batch_of, err));

    /* A counting sort, which leaves starts[b] at the beginning of batch b. */
    size_t *starts = schedule->starts = cal_alloc(schedule->batch_count + 1, sizeof *starts);
    for (size_t position = 0; position < schedule->samples; position++)
        starts[batch_of[position]]++;
    for (size_t batch = 1; batch <= schedule->batch_count; batch++)
        starts[batch] += starts[batch - 1];
    size_t *order = cal_alloc(schedule->samples, sizeof *order);
    for (size_t position = schedule->samples; position-- > 0;)
        order[--starts[batch_of[position]]] = sample_at(schedule, position);
    free(schedule->order);
    schedule->order = order;
    return CAL_OK;
}

cal_status cal_schedule_make(cal_binding *binding, cal_schedule *out, cal_error *err)
{
    survey found = {0};
    for (size_t slot = 0; slot < binding->slot_count; slot++)
        if (!binding->slots[slot].carried_from)
            CAL_TRY(survey_slot(binding, slot, &found, err));
    CAL_TRY(choose_batch_size(binding, &found, out, err));
    select_samples(binding, out);
    if (found.varied && out->batch_size > 1)
        CAL_TRY(group_by_shape(binding, out, err));
    else
        out->batch_count = (out->samples - 1) / out->batch_size + 1;

    size_t repeats = out->batch_count * out->batch_size - out->samples;
    if (out->fixed && repeats > 0)
        cal_binding_note(binding, "batch_filled",
                         "the model takes batches of exactly %zu, so %zu place(s) in a short batch "
                         "were filled by repeating its samples",
                         out->batch_size, repeats);
    return CAL_OK;
}

void cal_schedule_clear(cal_schedule *schedule)
{
    free(schedule->order);
    free(schedule->starts);
    *schedule = (cal_schedule){0};
}

static size_t start_of(const cal_schedule *schedule, size_t batch)
{
    return schedule->starts ? schedule->starts[batch]
                            : CAL_MIN(batch * schedule->batch_size, schedule->samples);
}

size_t cal_schedule_batch_samples(const cal_schedule *schedule, size_t batch)
{
    return start_of(schedule, batch + 1) - start_of(schedule, batch);
}

size_t cal_schedule_sample(const cal_schedule *schedule, size_t batch, size_t index)
{
    return sample_at(schedule, start_of(schedule, batch) + index);
}
