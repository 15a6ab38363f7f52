#include "engine/check/latency.h"

#include "engine/base/json.h"
#include "engine/base/sort.h"
#include "engine/base/text.h"
#include "engine/replay/decoder.h"

#include <math.h>
#include <time.h>

enum {
    REFERENCE,
    CANDIDATE,
    LEAST_ROUNDS = 3,
    MOST_ROUNDS = 15,
    PROMPT_TOKENS = 64,
};

/* A round repeats a quick model for long enough to be measured. Rounds end with the budget. */
static const double ROUND_MS = 0.5, BUDGET_MS = 60;

/* Larger models, and those with large samples, are loaded one after the other to halve the memory,
 * and so do not take turns. */
static const size_t MOST_PAIRED_BYTES = 256 << 20, LEAST_EARLY_BYTES = 1 << 30;

/* One set of inputs, and what each round of it took for each model. */
typedef struct {
    cal_tensors inputs;
    size_t runs, rounds; /* in a round, and in all; both 0 until the reference has run */
    double ms[2][MOST_ROUNDS];
} workload;

typedef struct cal_timing {
    workload whole,
        decode; /* the second has no inputs unless the model is a decoder with a cache */
    bool is_decoder;
} timing;

static void timing_clear(timing *self)
{
    cal_tensors_clear(&self->whole.inputs);
    cal_tensors_clear(&self->decode.inputs);
}

static double clock_ms(const cal_session *session)
{
    struct timespec now = {0};
    clock_gettime(cal_session_is_on_device(session) ? CLOCK_MONOTONIC : CLOCK_THREAD_CPUTIME_ID,
                  &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static cal_status time_runs(cal_session *session, const cal_tensors *inputs, size_t runs,
                            double *each_ms, cal_error *err)
{
    double start = clock_ms(session);
    for (size_t run = 0; run < runs; run++)
        CAL_TRY(cal_session_run(session, inputs, NULL, NULL, err));
    *each_ms = fmax(clock_ms(session) - start, 1e-6) / (double)runs;
    return CAL_OK;
}

/* Times the sessions that are not NULL. A model's first run sets it up, and does not count. */
static cal_status time_workload(workload *work, cal_session *const sessions[2], cal_error *err)
{
    for (int side = REFERENCE; side <= CANDIDATE; side++)
        if (sessions[side])
            CAL_TRY(time_runs(sessions[side], &work->inputs, 1, work->ms[side], err));
    if (!work->rounds) {
        double run_ms = work->ms[REFERENCE][0];
        if (run_ms < BUDGET_MS / MOST_ROUNDS)
            CAL_TRY(time_runs(sessions[REFERENCE], &work->inputs, 1, &run_ms, err));
        work->runs = (size_t)ceil(ROUND_MS / run_ms);
        work->rounds = (size_t)fmin(fmax(BUDGET_MS / 2 / run_ms, LEAST_ROUNDS), MOST_ROUNDS);
    }
    for (size_t round = 0; round < work->rounds; round++)
        for (int side = REFERENCE; side <= CANDIDATE; side++)
            if (sessions[side])
                CAL_TRY(time_runs(sessions[side], &work->inputs, work->runs, &work->ms[side][round],
                                  err));
    return CAL_OK;
}

/* Both models decode from the reference's cache, and read token 0, which every vocabulary has. */
static cal_status prepare_decoding(timing *self, cal_session *reference, cal_error *err)
{
    const cal_tensors *prompt = &self->whole.inputs;
    CAL_SCOPED(cal_tensors) outputs = {0};
    CAL_TRY(cal_session_run(reference, prompt, NULL, &outputs, err));
    size_t samples = (size_t)cal_decoder_tokens(prompt)->shape.dims[0];
    CAL_AUTO int64_t *tokens = cal_alloc(samples + 1, sizeof *tokens);
    return cal_decoder_advance(prompt, &outputs, tokens, &self->decode.inputs, err);
}

static cal_status time_models(const cal_context *context, const cal_model *reference,
                              const cal_model *candidate, cal_optimization optimization,
                              timing *self, cal_error *err)
{
    CAL_OWNED(cal_session) floating = NULL;
    CAL_OWNED(cal_session) quantized = NULL;
    cal_session_options options = {.optimization = optimization, .timed = true};
    if (reference)
        CAL_TRY(cal_session_create(context, reference, &(cal_session_options){.timed = true},
                                   &floating, err));
    if (candidate)
        CAL_TRY(cal_session_create(context, candidate, &options, &quantized, err));
    if (floating && self->is_decoder)
        CAL_TRY(prepare_decoding(self, floating, err));
    cal_session *const sessions[2] = {floating, quantized};
    CAL_TRY(time_workload(&self->whole, sessions, err));
    return self->is_decoder ? time_workload(&self->decode, sessions, err) : CAL_OK;
}

/* A decoder whose inputs have a fixed length is timed like any other model. */
static bool can_decode(const cal_model *model, const cal_tensors *inputs)
{
    const cal_tensor *tokens = cal_decoder_tokens(inputs);
    size_t count = 0;
    CAL_AUTO cal_port *ports = cal_model_inputs(model, &count);
    CAL_EACH (port, ports, count)
        if (tokens && cal_equal(port->name, tokens->name))
            return cal_decoder_has_cache(inputs) && tokens->shape.dims[1] > 0 &&
                   (port->shape.rank != 2 || port->shape.dims[1] < 0);
    return false;
}

static cal_status take_inputs(const cal_model *reference, const cal_tensors *inputs, timing *out,
                              cal_error *err)
{
    out->is_decoder = can_decode(reference, inputs);
    if (out->is_decoder)
        CAL_TRY(cal_decoder_shorten(inputs, PROMPT_TOKENS, &out->whole.inputs, err));
    CAL_EACH (input, inputs->items, out->is_decoder ? 0 : inputs->count)
        CAL_TRY(cal_tensors_add_copy(&out->whole.inputs, input, err));
    return CAL_OK;
}

cal_timing *cal_latency_begin(const cal_context *context, const cal_model *reference,
                              const cal_batch *batch)
{
    if (cal_model_size_bytes(reference) < LEAST_EARLY_BYTES)
        return NULL;
    CAL_OWNED(cal_timing) self = cal_alloc(1, sizeof *self);
    cal_error err; /* the comparison meets it again, and reports it */
    bool timed = take_inputs(reference, &batch->inputs, self, &err) == CAL_OK &&
                 time_models(context, reference, NULL, CAL_OPTIMIZE_ALL, self, &err) == CAL_OK;
    return timed ? CAL_TAKE(self) : NULL;
}

void cal_timing_free(cal_timing *begun)
{
    if (begun)
        timing_clear(begun);
    free(begun);
}

static cal_status measure(const cal_context *context, const cal_model *reference,
                          const cal_model *candidate, cal_optimization optimization,
                          const cal_tensors *inputs, timing *out, cal_error *err)
{
    const char *absent = context->target_provider->stands_in_for;
    if (absent)
        return cal_fail(err, CAL_INVALID, "not_timed",
                        "the CPU stood in for %s; name that one's library with --provider to check "
                        "and time them on it",
                        absent);
    if (out->whole.rounds)
        return time_models(context, NULL, candidate, optimization, out, err);
    CAL_TRY(take_inputs(reference, inputs, out, err));
    if (cal_model_size_bytes(reference) <= MOST_PAIRED_BYTES && !context->large_samples)
        return time_models(context, reference, candidate, optimization, out, err);
    CAL_TRY(time_models(context, reference, NULL, optimization, out, err));
    return time_models(context, NULL, candidate, optimization, out, err);
}

/* The spread is the range of the middle half of the rounds' speedups; of three rounds, of all. */
static json_t *describe(workload *work)
{
    double speedups[MOST_ROUNDS];
    size_t rounds = work->rounds;
    for (size_t round = 0; round < rounds; round++)
        speedups[round] = work->ms[REFERENCE][round] / work->ms[CANDIDATE][round];
    cal_sort(speedups, rounds);
    double float_ms = cal_median(work->ms[REFERENCE], rounds);
    double quantized_ms = cal_median(work->ms[CANDIDATE], rounds);
    return json_pack("{so so so so sI si}", "float_ms", cal_json_float(float_ms), "quantized_ms",
                     cal_json_float(quantized_ms), "speedup",
                     cal_json_float(float_ms / quantized_ms), "spread",
                     cal_json_float(speedups[rounds - 1 - rounds / 4] - speedups[rounds / 4]),
                     "rounds", (json_int_t)rounds, "threads", 1);
}

json_t *cal_latency_compare(const cal_context *context, const cal_model *reference,
                            const cal_model *candidate, cal_optimization optimization,
                            const cal_batch *batch, cal_timing *begun, json_t *warnings)
{
    CAL_SCOPED(timing) times = {0};
    if (begun) {
        times = *begun;
        *begun = (timing){0};
    }
    cal_error err;
    if (measure(context, reference, candidate, optimization, &batch->inputs, &times, &err) !=
        CAL_OK) {
        if (warnings)
            cal_warn(warnings, "not_timed", "the models could not be timed, because %s",
                     err.detail);
        return json_null();
    }
    json_t *latency = describe(&times.whole);
    if (times.is_decoder) {
        int64_t tokens = cal_decoder_tokens(&times.whole.inputs)->shape.dims[1];
        json_object_set_new(latency, "tokens", json_integer(tokens));
        json_object_set_new(latency, "decode", describe(&times.decode));
    }
    return latency;
}
