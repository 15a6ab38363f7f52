/* Sources take turns, each giving its batches in a seeded order, until a cap is reached.
 *
 * An open source may hold its whole data set unpacked on disk, so only one is open at a time. When
 * its turn comes, it reads ahead the share of batches that it is likely to give. */
#include "engine/replay/samples.h"

#include "engine/base/parallel.h"
#include "engine/base/random.h"
#include "engine/graph/batch_axes.h"
#include "engine/replay/large.h"
#include "engine/runtime/session.h"

enum {
    SEED = 2016,
    WINDOW = 8, /* batches that are decoded side by side */
    /* A carried source must be run to be read, so only so many batches pass for each one kept. */
    MAX_CARRY_STRIDE = 16,
    MOST_DOUBLINGS = 10,
    MOST_STEP_OUTPUT_BYTES = 32 << 20,
};

typedef struct {
    size_t index;
    cal_batch batch;
    size_t step_bytes; /* with carry: what reading it added to the sequence */
} pick;

/* How far one source has been read. */
typedef struct {
    size_t *order;
    size_t count, next, stride;
    size_t expected_samples; /* that it will give in all, unless it runs out */
    unsigned openings;
    pick *ahead; /* batches that were read, of which the first `given` have had their turn */
    size_t ahead_count, given;
    cal_tensors state; /* with carry: the outputs of batch next - 1 */
    cal_sequence *sequence;
} cursor;

typedef struct {
    const cal_context *context;
    const cal_model *model;
    const cal_samples_request *request;
    cursor *cursors, *open;
    size_t rounds;    /* in which the sources are expected to reach the cap on samples */
    size_t exhausted; /* how many sources have given all their batches */
    cal_feed *feed;   /* of the open source */
    pick *window;
    cal_session *session;
    cal_samples kept;
    size_t kept_samples, kept_bytes, step_output_bytes;
    bool full;
} drawing;

static void release_sequence(cal_sequence *sequence)
{
    if (!sequence || --sequence->owners)
        return;
    CAL_EACH (step, sequence->steps, sequence->count)
        cal_batch_clear(step);
    free(sequence->steps);
    json_decref(sequence->carried);
    free(sequence);
}

static void drawing_clear(drawing *work)
{
    CAL_EACH (source, work->cursors, work->request->source_count) {
        CAL_EACH (item, source->ahead, source->ahead_count)
            cal_batch_clear(&item->batch);
        free(source->ahead);
        free(source->order);
        cal_tensors_clear(&source->state);
        release_sequence(source->sequence);
    }
    free(work->cursors);
    cal_feed_free(work->feed);
    cal_session_free(work->session);
    cal_samples_clear(&work->kept);
}

cal_status cal_samples_open_feed(const cal_context *context, const cal_model *model,
                                 const cal_sample_source *source, const char *labels,
                                 cal_feed **out, cal_error *err)
{
    size_t count = 0, output_count = 0;
    CAL_AUTO cal_port *inputs = cal_model_inputs(model, &count);
    CAL_AUTO cal_port *outputs = cal_model_outputs(model, &output_count);
    CAL_AUTO int *batch_axes = cal_model_batch_axes(model);
    cal_feed_request wanted = {.path = source->path,
                               .options = source->options,
                               .inherited = source->inherited,
                               .fitted = source->fitted,
                               .columns = source->columns,
                               .batch_axes = batch_axes,
                               .inputs = inputs,
                               .input_count = count,
                               .outputs = outputs,
                               .output_count = output_count,
                               .model = context->model_files,
                               .labels = labels,
                               .scratch = context->scratch,
                               .limits = context->limits};
    return cal_feed_open(&wanted, out, err);
}

/* Each source gives a batch in every round, so the longer ones make up for those that run out. */
static size_t expected_rounds(const cal_samples_request *request, size_t batch_samples)
{
    size_t rounds = 0;
    for (size_t samples = 0, giving = 1; giving && samples < request->max_samples; rounds++) {
        giving = 0;
        CAL_EACH (source, request->sources, request->source_count)
            giving += !source->max_batches || source->max_batches > rounds;
        samples += giving * batch_samples;
    }
    return rounds;
}

static cal_status open_source(drawing *work, cursor *opened, cal_error *err)
{
    const cal_samples_request *request = work->request;
    size_t number = (size_t)(opened - work->cursors);
    const cal_sample_source *source = &request->sources[number];
    cal_feed_free(CAL_TAKE(work->feed));
    CAL_TRY(cal_samples_open_feed(work->context, work->model, source, request->labels, &work->feed,
                                  err));
    work->open = opened;
    if (opened->openings++)
        return CAL_OK;
    json_array_extend(request->notes, cal_feed_notes(work->feed));
    opened->count = cal_feed_batch_count(work->feed);
    if (source->max_batches)
        opened->count = CAL_MIN(opened->count, source->max_batches);
    size_t batch_samples = cal_feed_batch_samples(work->feed, 0);
    if (!work->rounds)
        work->rounds = expected_rounds(request, batch_samples);
    opened->expected_samples = work->rounds * batch_samples;
    opened->order = cal_random_order(SEED + number, opened->count);
    size_t share = request->max_samples / request->source_count;
    opened->stride = share ? CAL_MIN((opened->count + share - 1) / share, MAX_CARRY_STRIDE) : 1;
    if (!cal_feed_has_carry(work->feed))
        return CAL_OK;
    opened->sequence = cal_alloc(1, sizeof *opened->sequence);
    *opened->sequence = (cal_sequence){.owners = 1, .carried = cal_feed_carried_inputs(work->feed)};
    return work->session
               ? CAL_OK
               : cal_session_create(work->context, work->model, NULL, &work->session, err);
}

static cal_status copy_tensors(const cal_tensors *from, cal_tensors *to, cal_error *err)
{
    CAL_EACH (tensor, from->items, from->count)
        CAL_TRY(cal_tensors_add_copy(to, tensor, err));
    return CAL_OK;
}

/* Adds the next batch to the source's sequence, and gives a complete copy of it. */
static cal_status read_step(drawing *work, cursor *source, cal_batch *out, cal_error *err)
{
    cal_sequence *sequence = source->sequence;
    CAL_PUSH(sequence->steps, sequence->count, (cal_batch){0});
    cal_batch *step = &sequence->steps[source->next];
    CAL_TRY(cal_feed_read(work->feed, source->next, step, err));
    *out = (cal_batch){.samples = step->samples,
                       .repeats = step->repeats,
                       .sequence = sequence,
                       .step = source->next};
    CAL_TRY(copy_tensors(&step->inputs, &out->inputs, err));
    CAL_TRY(copy_tensors(&step->labels, &out->labels, err));
    if (source->next)
        CAL_TRY(cal_feed_carry(work->feed, &source->state, out, err));
    cal_tensors_clear(&source->state);
    CAL_TRY(cal_session_run(work->session, &out->inputs, NULL, &source->state, err));
    work->step_output_bytes += cal_tensors_bytes(&source->state);
    return work->step_output_bytes <= MOST_STEP_OUTPUT_BYTES
               ? copy_tensors(&source->state, &step->outputs, err)
               : CAL_OK;
}

static cal_status read_carried(drawing *work, cursor *source, pick *out, cal_error *err)
{
    size_t end = CAL_MIN(source->next + source->stride, source->count);
    for (; source->next < end; source->next++) {
        cal_batch_clear(&out->batch);
        CAL_TRY(read_step(work, source, &out->batch, err));
        out->step_bytes += cal_tensors_bytes(&source->sequence->steps[source->next].inputs);
    }
    return CAL_OK;
}

static cal_status read_pick(void *user, int thread, size_t index, cal_error *err)
{
    (void)thread;
    const drawing *work = user;
    pick *item = &work->window[index];
    CAL_TRY(cal_feed_read(work->feed, item->index, &item->batch, err));
    return cal_large_spill(&item->batch, work->context->scratch, err);
}

/* Reads up to `most_batches` more batches of the open source ahead, and adds to *samples. */
static cal_status read_window(drawing *work, size_t most_batches, size_t most_samples,
                              size_t *samples, cal_error *err)
{
    cursor *source = work->open;
    size_t first = source->ahead_count;
    if (source->sequence) {
        CAL_PUSH(source->ahead, source->ahead_count, (pick){0});
        CAL_TRY(read_carried(work, source, &source->ahead[first], err));
        *samples += source->ahead[first].batch.samples;
        return CAL_OK;
    }
    while (source->ahead_count - first < most_batches && source->next < source->count &&
           *samples < most_samples) {
        size_t index = source->order[source->next++];
        CAL_PUSH(source->ahead, source->ahead_count, (pick){.index = index});
        *samples += cal_feed_batch_samples(work->feed, index);
    }
    work->window = source->ahead + first;
    bool large = first && cal_large_holds(&source->ahead[first - 1].batch);
    return cal_parallel_for(large ? 1 : work->context->threads, source->ahead_count - first,
                            read_pick, work, err);
}

/* Divides what is left of a cap between the sources that still have batches. */
static size_t share_of(const drawing *work, size_t cap, size_t used)
{
    size_t sources = work->request->source_count - work->exhausted;
    return cap ? CAL_MAX((cap - CAL_MIN(used, cap) + sources - 1) / sources, 1) : SIZE_MAX;
}

/* A source whose share proved too small takes twice as many samples the next time, so that it is
 * seldom opened again. The size of its last batch tells how many more fit in its share of bytes. */
static cal_status read_ahead(drawing *work, cursor *source, cal_error *err)
{
    if (work->open != source)
        CAL_TRY(open_source(work, source, err));
    size_t most_bytes = share_of(work, work->request->max_bytes, work->kept_bytes);
    size_t most_samples = share_of(work, work->request->max_samples, work->kept_samples);
    if (work->request->max_samples)
        most_samples <<= CAL_MIN(source->openings - 1, MOST_DOUBLINGS);
    if (source->next == 0 && !source->sequence)
        most_samples = CAL_MAX(most_samples, source->expected_samples);
    size_t samples = 0, size_bytes = 0, batch_bytes = SIZE_MAX;
    while (source->next < source->count && samples < most_samples && size_bytes < most_bytes) {
        size_t first = source->ahead_count;
        size_t fitting = (most_bytes - size_bytes - 1) / CAL_MAX(batch_bytes, 1) + 1;
        CAL_TRY(read_window(work, CAL_MIN(fitting, WINDOW), most_samples, &samples, err));
        for (size_t i = first; i < source->ahead_count; i++) {
            const pick *item = &source->ahead[i];
            batch_bytes = item->step_bytes + cal_tensors_bytes(&item->batch.inputs);
            size_bytes += batch_bytes;
        }
    }
    return CAL_OK;
}

static void offer(drawing *work, pick *item)
{
    const cal_samples_request *request = work->request;
    cal_batch *batch = &item->batch;
    work->kept_bytes += item->step_bytes;
    size_t samples = work->kept_samples + batch->samples;
    size_t size_bytes = work->kept_bytes + cal_tensors_bytes(&batch->inputs);
    work->full |= work->kept.count && ((request->max_samples && samples > request->max_samples) ||
                                       (request->max_bytes && size_bytes > request->max_bytes));
    if (work->full || !cal_inputs_are_finite(&batch->inputs)) {
        cal_batch_clear(batch);
    } else {
        cal_large_release(batch);
        CAL_PUSH(work->kept.batches, work->kept.count, *batch);
        if (batch->sequence)
            batch->sequence->owners++;
        work->kept_samples = samples;
        work->kept_bytes = size_bytes;
    }
    work->full |= request->max_samples && work->kept_samples >= request->max_samples;
    *batch = (cal_batch){0};
}

static bool is_exhausted(const cursor *source)
{
    return source->openings && source->next == source->count &&
           source->given == source->ahead_count;
}

static cal_status take_turn(drawing *work, cursor *source, cal_error *err)
{
    if (is_exhausted(source))
        return CAL_OK;
    if (source->given == source->ahead_count)
        CAL_TRY(read_ahead(work, source, err));
    if (source->given < source->ahead_count)
        offer(work, &source->ahead[source->given++]);
    work->exhausted += is_exhausted(source);
    return CAL_OK;
}

cal_status cal_samples_load(const cal_context *context, const cal_model *model,
                            const cal_samples_request *request, cal_samples *out, cal_error *err)
{
    CAL_SCOPED(drawing) work = {.context = context, .model = model, .request = request};
    work.cursors = cal_alloc(request->source_count + 1, sizeof *work.cursors);
    size_t sources = request->source_count;
    CAL_AUTO size_t *turns = cal_random_order(SEED, sources);
    for (size_t turn = 0; work.exhausted < sources && !work.full; turn++)
        CAL_TRY(take_turn(&work, &work.cursors[turns[turn % sources]], err));

    size_t count = work.kept.count;
    CAL_AUTO size_t *order = cal_random_order(SEED, count);
    *out = (cal_samples){cal_alloc(count + 1, sizeof *out->batches), count};
    for (size_t i = 0; i < count; i++)
        out->batches[i] = work.kept.batches[order[i]];
    work.kept.count = 0;
    return CAL_OK;
}

void cal_samples_clear(cal_samples *samples)
{
    CAL_EACH (batch, samples->batches, samples->count) {
        release_sequence(batch->sequence);
        cal_batch_clear(batch);
    }
    free(samples->batches);
    *samples = (cal_samples){0};
}

cal_samples cal_samples_slice(const cal_samples *samples, size_t first, size_t count)
{
    if (first >= samples->count)
        return (cal_samples){0};
    return (cal_samples){samples->batches + first, CAL_MIN(count, samples->count - first)};
}

size_t cal_samples_total(const cal_samples *samples)
{
    size_t total = 0;
    CAL_EACH (batch, samples->batches, samples->count)
        total += batch->samples;
    return total;
}
