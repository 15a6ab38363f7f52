#include "engine/check/stream.h"

#include "engine/check/example.h"
#include "engine/check/score.h"

enum { REFERENCE, CANDIDATE, BATCHES_BETWEEN_REPORTS = 16 /* for each thread */ };

/* One batch as each model was fed it, and their outputs. */
typedef struct {
    cal_batch batches[2];
    cal_tensors outputs[2];
} paired_run;

typedef struct {
    const cal_stream_request *request;
    cal_session *sessions[2];
    cal_metric_spec spec;
    paired_run last; /* the first batch; with carry, the latest */
} stream;

static void paired_run_clear(paired_run *run)
{
    for (int side = REFERENCE; side <= CANDIDATE; side++) {
        cal_batch_clear(&run->batches[side]);
        cal_tensors_clear(&run->outputs[side]);
    }
}

static void stream_clear(stream *work)
{
    cal_session_free(work->sessions[REFERENCE]);
    cal_session_free(work->sessions[CANDIDATE]);
    paired_run_clear(&work->last);
    cal_metric_spec_clear(&work->spec);
}

static cal_status run_both(const stream *work, size_t index, paired_run *out, cal_error *err)
{
    cal_feed *feed = work->request->feed;
    bool carried = index && cal_feed_has_carry(feed);
    for (int side = REFERENCE; side <= CANDIDATE; side++) {
        cal_batch *batch = &out->batches[carried ? side : REFERENCE];
        if (carried || side == REFERENCE)
            CAL_TRY(cal_feed_read(feed, index, batch, err));
        if (carried)
            CAL_TRY(cal_feed_carry(feed, &work->last.outputs[side], batch, err));
        CAL_TRY(cal_session_run_like(work->sessions[side], &batch->inputs,
                                     &out->batches[REFERENCE].inputs, NULL, &out->outputs[side],
                                     err));
    }
    return CAL_OK;
}

static cal_status compare_batch(void *user, size_t index, cal_error_sums *sums, cal_error *err)
{
    stream *work = user;
    CAL_SCOPED(paired_run) own = {0};
    if (index)
        CAL_TRY(run_both(work, index, &own, err));
    const paired_run *run = index ? &own : &work->last;
    CAL_TRY(cal_metric_spec_compare(&work->spec, &run->batches[REFERENCE], &run->outputs[REFERENCE],
                                    &run->outputs[CANDIDATE], sums, err));
    /* Only a carry reads the run before, so without one the first is let go. */
    if (cal_feed_has_carry(work->request->feed) ? index > 0 : index == 0) {
        paired_run spent = work->last;
        work->last = own;
        own = spent;
    }
    return CAL_OK;
}

cal_status cal_score_stream(const cal_stream_request *request, cal_verdict *out, cal_error *err)
{
    CAL_SCOPED(stream) work = {.request = request};
    const cal_context *context = request->context;
    cal_feed *feed = request->feed;
    size_t total = cal_feed_batch_count(feed), samples = 0;
    if (!total)
        return cal_fail(err, CAL_INVALID, "empty_dataset", "the data set has no samples to score");
    cal_session_options options = {.optimization = request->optimization};
    CAL_TRY(cal_session_create(context, request->reference, NULL, &work.sessions[REFERENCE], err));
    CAL_TRY(
        cal_session_create(context, request->candidate, &options, &work.sessions[CANDIDATE], err));
    CAL_TRY(run_both(&work, 0, &work.last, err));
    CAL_TRY(cal_metric_spec_choose(request->metric, request->reference,
                                   &work.last.batches[REFERENCE], &work.last.outputs[REFERENCE],
                                   &work.spec, err));
    json_auto_t *example = NULL;
    if (request->example)
        CAL_TRY(cal_example_describe(
            context, cal_metric_names[work.spec.metric], &work.last.batches[REFERENCE].inputs,
            &work.last.outputs[REFERENCE], &work.last.outputs[CANDIDATE], &example, err));

    int threads = cal_feed_has_carry(feed) ? 1 : context->threads;
    CAL_SCOPED(cal_score) score = {.spec = &work.spec};
    while (score.items < total) {
        size_t first = score.items;
        size_t count =
            first ? CAL_MIN((size_t)threads * BATCHES_BETWEEN_REPORTS, total - first) : 1;
        CAL_TRY(cal_score_add(&score, threads, count, compare_batch, &work, err));
        for (size_t i = first; i < score.items; i++)
            samples += cal_feed_batch_samples(feed, i);
        cal_progress(context, "evaluating", samples, cal_feed_sample_count(feed));
    }
    *out = cal_score_verdict(&score, samples);
    json_object_set(out->details, "example", example);
    return CAL_OK;
}
