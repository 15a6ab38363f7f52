#include "engine/check/judge.h"

#include "engine/base/parallel.h"
#include "engine/check/odds.h"
#include "engine/check/score.h"
#include "engine/replay/large.h"

#include <math.h>

/* Outputs are kept up to this size, or up to the model's: the session that would compute them again
 * holds a copy of its weights. */
static const size_t LEAST_BUDGET_BYTES = 48 << 20;

/* The noise of probabilities is never put under this share of what they showed. */
static const double LEAST_SHOWN_SHARE = 0.1;

enum { QUICK_STEPS = 8, FIRST_LAP = 4 };

/* A complete batch, and the steps that follow it in its sequence. */
typedef struct {
    const cal_batch *first;
    const cal_sequence *sequence; /* NULL for a batch that stands alone */
    size_t step, count;
} stretch;

struct cal_judge {
    const cal_context *context;
    cal_samples samples;
    cal_metric_spec spec;
    bool by_odds;           /* the outputs are probabilities, as odds.h has them */
    cal_session *reference; /* NULL when every output is kept */
    stretch *whole;         /* each sequence once, and each other batch */
    size_t whole_count;
};

typedef struct {
    const cal_judge *judge;
    cal_session *session;
    const cal_tap_sink *sink;
    const stretch *stretches;
    cal_odds_sums *odds; /* by stretch */
    cal_race *race;
} trial;

/* One model on its way through a stretch. */
typedef struct {
    cal_tensors inputs; /* a list of views */
    cal_tensors computed;
    const cal_tensors *outputs; /* those, or the ones that the batch keeps */
} runner;

static void runner_clear(runner *self)
{
    free(self->inputs.items);
    cal_tensors_clear(&self->computed);
}

static const cal_batch *batch_at(const stretch *run, size_t nth)
{
    return nth ? &run->sequence->steps[run->step + nth] : run->first;
}

static const cal_tensors *kept_outputs(const stretch *run, size_t nth)
{
    return run->sequence ? &run->sequence->steps[run->step + nth].outputs : &run->first->outputs;
}

/* Completes a step's inputs from the outputs before. `kept` may be NULL or empty. */
static cal_status advance(const runner *before, const stretch *run, size_t nth,
                          const cal_tensors *kept, runner *out, cal_error *err)
{
    const cal_tensors *given = &batch_at(run, nth)->inputs;
    CAL_EACH (input, given->items, given->count)
        CAL_PUSH(out->inputs.items, out->inputs.count, *input);
    const char *name;
    json_t *source;
    json_t *carried = nth ? run->sequence->carried : NULL;
    json_object_foreach (carried, name, source) {
        const cal_tensor *state = cal_tensors_find(before->outputs, json_string_value(source));
        if (!state)
            return cal_fail(err, CAL_INVALID, "models_differ",
                            "the model has no output '%s' to carry", json_string_value(source));
        CAL_PUSH(out->inputs.items, out->inputs.count,
                 (cal_tensor){name, state->dtype, state->shape, state->data});
    }
    out->outputs = kept && kept->count ? kept : &out->computed;
    return CAL_OK;
}

static cal_status compare_step(const trial *work, const stretch *run, size_t nth,
                               const runner before[2], runner now[2], cal_error_sums *sums,
                               cal_error *err)
{
    const cal_judge *judge = work->judge;
    runner *reference = &now[0], *candidate = &now[1];
    CAL_TRY(advance(&before[0], run, nth, kept_outputs(run, nth), reference, err));
    CAL_TRY(advance(&before[1], run, nth, NULL, candidate, err));
    if (reference->outputs == &reference->computed)
        CAL_TRY(
            cal_session_run(judge->reference, &reference->inputs, NULL, &reference->computed, err));
    CAL_TRY(cal_session_run_like(work->session, &candidate->inputs, &reference->inputs, work->sink,
                                 &candidate->computed, err));
    if (judge->by_odds)
        cal_odds_add(&work->odds[run - work->stretches], &judge->spec, reference->outputs,
                     candidate->outputs);
    cal_batch batch = *batch_at(run, nth);
    batch.inputs = reference->inputs;
    return cal_metric_spec_compare(&judge->spec, &batch, reference->outputs, candidate->outputs,
                                   sums, err);
}

static cal_status compare_stretch(void *user, size_t index, cal_error_sums *sums, cal_error *err)
{
    const trial *work = user;
    const stretch *run = &work->stretches[index];
    runner pairs[2][2] = {0}; /* even and odd steps, each of the reference and the candidate */
    cal_status status = CAL_OK;
    for (size_t nth = 0; nth < run->count && status == CAL_OK; nth++) {
        runner *now = pairs[nth % 2];
        for (int side = 0; side < 2; side++) {
            runner_clear(&now[side]);
            now[side] = (runner){0};
        }
        status = compare_step(work, run, nth, pairs[1 - nth % 2], now, sums, err);
    }
    for (int i = 0; i < 4; i++)
        runner_clear(&pairs[i / 2][i % 2]);
    cal_large_release(run->first);
    return status;
}

static void list_whole_stretches(cal_judge *judge)
{
    CAL_EACH (batch, judge->samples.batches, judge->samples.count) {
        const cal_sequence *sequence = batch->sequence;
        bool listed = false;
        for (size_t i = 0; sequence && !listed && i < judge->whole_count; i++)
            listed = judge->whole[i].sequence == sequence;
        stretch run = {sequence ? sequence->steps : batch, sequence, 0,
                       sequence ? sequence->count : 1};
        if (!listed)
            CAL_PUSH(judge->whole, judge->whole_count, run);
    }
}

static cal_status load_reference(cal_judge *judge, const cal_model *model, cal_error *err)
{
    return judge->reference
               ? CAL_OK
               : cal_session_create(judge->context, model, NULL, &judge->reference, err);
}

/* Leaves out what the spec does not read, such as a decoder's cache. */
static cal_status keep_judged(const cal_metric_spec *spec, const cal_tensors *outputs,
                              cal_batch *batch, cal_error *err)
{
    CAL_EACH (output, spec->outputs, spec->output_count) {
        const cal_tensor *judged = cal_tensors_find(outputs, output->name);
        if (judged)
            CAL_TRY(cal_tensors_add_copy(&batch->outputs, judged, err));
    }
    return CAL_OK;
}

static cal_status choose_spec(cal_judge *judge, const cal_model *model, const cal_metric *metric,
                              cal_error *err)
{
    const stretch *first = judge->whole;
    const cal_tensors *kept = kept_outputs(first, 0);
    if (kept->count)
        return cal_metric_spec_choose(metric, model, first->first, kept, &judge->spec, err);
    CAL_SCOPED(cal_tensors) outputs = {0};
    CAL_TRY(load_reference(judge, model, err));
    CAL_TRY(cal_session_run(judge->reference, &first->first->inputs, NULL, &outputs, err));
    CAL_TRY(cal_metric_spec_choose(metric, model, first->first, &outputs, &judge->spec, err));
    return first->sequence ? CAL_OK
                           : keep_judged(&judge->spec, &outputs, judge->samples.batches, err);
}

typedef struct {
    const cal_judge *judge;
    cal_batch *batches;
} filling;

static bool lacks_outputs(const cal_batch *batch)
{
    const cal_sequence *sequence = batch->sequence;
    return !(sequence ? &sequence->steps[sequence->count - 1] : batch)->outputs.count;
}

static cal_status fill_batch(void *user, int thread, size_t index, cal_error *err)
{
    (void)thread;
    const filling *work = user;
    cal_batch *batch = &work->batches[index];
    if (batch->sequence || batch->outputs.count)
        return CAL_OK;
    CAL_SCOPED(cal_tensors) outputs = {0};
    CAL_TRY(cal_session_run(work->judge->reference, &batch->inputs, NULL, &outputs, err));
    cal_large_release(batch);
    return keep_judged(&work->judge->spec, &outputs, batch, err);
}

/* The first batches are scored most often, so they are the ones to keep their outputs. */
static cal_status keep_outputs(cal_judge *judge, const cal_model *model, cal_error *err)
{
    size_t budget_bytes = CAL_MAX(LEAST_BUDGET_BYTES, cal_model_size_bytes(model)), kept_bytes = 0;
    size_t threads = (size_t)judge->context->threads;
    bool complete = true;
    for (size_t first = 0; first < judge->samples.count; first += threads) {
        cal_samples wave = cal_samples_slice(&judge->samples, first, threads);
        CAL_EACH (batch, wave.batches, wave.count)
            if (lacks_outputs(batch))
                CAL_TRY(load_reference(judge, model, err));
        if (kept_bytes < budget_bytes)
            CAL_TRY(cal_parallel_for((int)threads, wave.count, fill_batch,
                                     &(filling){judge, wave.batches}, err));
        CAL_EACH (batch, wave.batches, wave.count) {
            kept_bytes += cal_tensors_bytes(&batch->outputs);
            complete &= !lacks_outputs(batch);
        }
    }
    if (complete)
        cal_session_free(CAL_TAKE(judge->reference));
    return CAL_OK;
}

cal_status cal_judge_create(const cal_context *context, const cal_model *reference,
                            const cal_samples *samples, const cal_metric *metric, cal_judge **out,
                            cal_error *err)
{
    if (!samples->count)
        return cal_fail(err, CAL_CONFLICT, "samples_required",
                        "there are no samples to score the model on; fit a data set first");
    CAL_OWNED(cal_judge) judge = cal_alloc(1, sizeof(cal_judge));
    judge->samples = *samples;
    judge->context = context;
    list_whole_stretches(judge);
    CAL_TRY(choose_spec(judge, reference, metric, err));
    CAL_TRY(keep_outputs(judge, reference, err));
    judge->by_odds = cal_odds_apply(&judge->spec, reference, kept_outputs(judge->whole, 0));
    *out = CAL_TAKE(judge);
    return CAL_OK;
}

void cal_judge_free(cal_judge *judge)
{
    if (!judge)
        return;
    cal_metric_spec_clear(&judge->spec);
    cal_session_free(judge->reference);
    free(judge->whole);
    free(judge);
}

/* The ratio of the noises on the first `done` items if the candidate has lost for sure, else 0. It
 * has not while the rival's noise lies mostly in the items to come. */
static double lost_by(const cal_race *race, size_t done)
{
    double own = 0, rival = 0, all = 0, sum = 0, squares = 0, count = (double)done;
    for (size_t i = 0; i < race->rival->count; i++)
        all += race->rival->items[i] / (double)race->rival->count;
    for (size_t i = 0; i < done; i++) {
        double excess = log(race->own->items[i] / race->rival->items[i] / race->most_ratio);
        own += race->own->items[i];
        rival += race->rival->items[i];
        sum += excess;
        squares += excess * excess;
    }
    double error = sqrt(fmax(squares - sum * sum / count, 0) / (count - 1) / count);
    return sum / count > 2.5 * error && own > race->most_ratio * rival && rival > all * count / 2
               ? own / rival
               : 0;
}

/* In a race, the items come in laps that double. */
static cal_status add_items(trial *work, int threads, size_t count, cal_score *sums, cal_error *err)
{
    cal_race *race = work->race;
    bool may_lose = race && race->rival && race->rival->count == count;
    while (sums->items < count && !(race && race->lost_by > 0)) {
        size_t lap = may_lose ? CAL_MAX(sums->items, FIRST_LAP) : count;
        CAL_TRY(cal_score_add(sums, threads, CAL_MIN(lap, count - sums->items), compare_stretch,
                              work, err));
        for (size_t i = race ? race->own->count : 0; race && i < sums->items; i++)
            CAL_PUSH(race->own->items, race->own->count,
                     work->judge->by_odds ? work->odds[i].error / fmax(work->odds[i].count, 1e-9)
                                          : sums->noises[i]);
        if (may_lose && sums->items < count)
            race->lost_by = lost_by(race, sums->items);
    }
    return CAL_OK;
}

static cal_status score(trial work, int threads, size_t max_batches, cal_verdict *out,
                        cal_error *err)
{
    const cal_judge *judge = work.judge;
    bool quick = max_batches && max_batches < judge->samples.count;
    size_t count = quick ? max_batches : judge->whole_count, samples = 0;
    CAL_AUTO stretch *first = quick ? cal_alloc(count, sizeof *first) : NULL;
    for (size_t i = 0; quick && i < count; i++) {
        const cal_batch *batch = &judge->samples.batches[i];
        size_t left = batch->sequence ? batch->sequence->count - batch->step : 1;
        first[i] = (stretch){batch, batch->sequence, batch->step, CAL_MIN(left, QUICK_STEPS)};
    }
    work.stretches = quick ? first : judge->whole;
    CAL_EACH (run, work.stretches, count)
        for (size_t nth = 0; nth < run->count; nth++)
            samples += batch_at(run, nth)->samples;
    CAL_SCOPED(cal_score) sums = {.spec = &judge->spec};
    CAL_AUTO cal_odds_sums *odds = work.odds = cal_alloc(count, sizeof *odds);
    CAL_TRY(add_items(&work, threads, count, &sums, err));
    *out = cal_score_verdict(&sums, samples);
    if (judge->by_odds)
        out->noise = fmax(cal_odds_noise(odds, count), LEAST_SHOWN_SHARE * out->noise);
    return CAL_OK;
}

static cal_status load_and_score(trial work, const cal_model *candidate,
                                 cal_optimization optimization, size_t max_batches,
                                 cal_verdict *out, cal_error *err)
{
    const cal_context *context = work.judge->context;
    CAL_OWNED(cal_session) session = NULL;
    cal_session_options options = {.optimization = optimization};
    CAL_TRY(cal_session_create(context, candidate, &options, &session, err));
    work.session = session;
    return score(work, context->threads, max_batches, out, err);
}

cal_status cal_judge_score(cal_judge *judge, const cal_model *candidate,
                           cal_optimization optimization, size_t max_batches, cal_verdict *out,
                           cal_error *err)
{
    return load_and_score((trial){.judge = judge}, candidate, optimization, max_batches, out, err);
}

cal_status cal_judge_race(cal_judge *judge, const cal_model *candidate,
                          cal_optimization optimization, cal_race *race, cal_verdict *out,
                          cal_error *err)
{
    return load_and_score((trial){judge, .race = race}, candidate, optimization, 0, out, err);
}

cal_status cal_judge_score_session(const cal_judge *judge, cal_session *candidate,
                                   const cal_tap_sink *sink, size_t max_batches, cal_verdict *out,
                                   cal_error *err)
{
    return score((trial){.judge = judge, .session = candidate, .sink = sink}, 1, max_batches, out,
                 err);
}
