/* A pass is a series of rounds. Each takes batches in order until its time is up, so that what has
 * been counted is always a prefix of the feed, and a checkpoint is just its statistics. */
#include "engine/observe/pass.h"

#include "engine/base/parallel.h"
#include "engine/observe/ports.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <uv.h>

typedef struct {
    const cal_pass *pass;
    bool carries;
    cal_tensors previous; /* the last batch's outputs, for a carry */

    cal_round *round;
    size_t first; /* the round's first batch */
    atomic_size_t taken;
    double deadline;

    pthread_mutex_t lock; /* over the rest */
    size_t samples;
    char *nan_tensor;
} pass_state;

static void pass_state_clear(pass_state *state)
{
    cal_tensors_clear(&state->previous);
    free(state->nan_tensor);
}

static double now_seconds(void)
{
    return (double)uv_hrtime() * 1e-9;
}

static void report_batch(pass_state *state, size_t samples, const char *nan_tensor)
{
    pthread_mutex_lock(&state->lock);
    if (nan_tensor && !state->nan_tensor)
        state->nan_tensor = cal_strdup(nan_tensor);
    state->samples += samples;
    state->pass->on_progress(state->pass->user, state->samples);
    pthread_mutex_unlock(&state->lock);
}

static cal_status observe_batch(pass_state *state, int thread, size_t position, cal_error *err)
{
    const cal_pass *pass = state->pass;
    size_t index = state->first + position;
    CAL_SCOPED(cal_batch) batch = {0};
    CAL_TRY(cal_feed_read(pass->feed, index, &batch, err));
    cal_batch_rows rows = {batch.samples, batch.repeats};
    cal_stats *stats = cal_round_stats(state->round, thread);
    cal_note_inputs(stats, &batch.inputs, rows);
    if (state->carries && index > 0)
        CAL_TRY(cal_feed_carry(pass->feed, &state->previous, &batch, err));

    CAL_SCOPED(cal_tensors) outputs = {0};
    CAL_TRY(cal_round_observe(state->round, thread, position, &batch.inputs, rows, &outputs, err));
    if (index == 0)
        CAL_TRY(pass->on_first_batch(pass->user, &outputs, err));
    cal_nan_finding nans = cal_find_nans(&batch.inputs, &outputs, rows);
    stats->nan_samples += nans.samples;
    report_batch(state, batch.samples, nans.first);
    if (state->carries) {
        cal_tensors spent = state->previous;
        state->previous = outputs;
        outputs = spent;
    }
    return CAL_OK;
}

/* The batch is drawn after the look at the clock, so that stopping leaves no gap. */
static cal_status take_batch(void *user, int thread, size_t turn, cal_error *err)
{
    pass_state *state = user;
    if (turn >= (size_t)state->pass->threads && now_seconds() >= state->deadline)
        return CAL_OK;
    return observe_batch(state, thread, atomic_fetch_add(&state->taken, 1), err);
}

static bool keeps_checkpoints(const pass_state *state)
{
    return state->pass->checkpoint && !state->carries;
}

static cal_status run_round(pass_state *state, cal_stats **stats, cal_error *err)
{
    const cal_pass *pass = state->pass;
    size_t turns = CAL_MIN(pass->batches - state->first, CAL_LOG_BATCHES);
    CAL_OWNED(cal_round) round = cal_round_create(pass->observer, turns);
    state->round = round;
    state->taken = 0;
    state->deadline =
        keeps_checkpoints(state) ? now_seconds() + pass->checkpoint_seconds : INFINITY;
    CAL_TRY(cal_parallel_for(state->carries ? 1 : pass->threads, turns, take_batch, state, err));
    CAL_TRY(cal_round_finish(round, stats, err));
    (*stats)->fingerprint = pass->fingerprint;
    state->first += state->taken;
    return CAL_OK;
}

/* A checkpoint only saves time. One that cannot be written is skipped, and one that a power cut
 * tore fails its checksum and is ignored, so neither needs a sync or fails the fit. */
static void save_checkpoint(const cal_stats *stats, const char *path)
{
    CAL_AUTO char *draft = cal_format("%s.part", path);
    cal_error ignored;
    if (cal_stats_save(stats, draft, &ignored) != CAL_OK || rename(draft, path) != 0)
        (void)remove(draft);
}

static cal_stats *load_checkpoint(const cal_pass *pass)
{
    CAL_OWNED(cal_stats) stats = NULL;
    cal_error ignored;
    if (cal_stats_load(pass->checkpoint, &stats, &ignored) != CAL_OK ||
        strcmp(stats->fingerprint.hex, pass->fingerprint.hex) != 0 ||
        stats->batches > pass->batches)
        return NULL;
    return CAL_TAKE(stats);
}

cal_status cal_pass_run(const cal_pass *pass, cal_stats **out, cal_error *err)
{
    CAL_SCOPED(pass_state)
    state = {
        .pass = pass, .carries = cal_feed_has_carry(pass->feed), .lock = PTHREAD_MUTEX_INITIALIZER};
    CAL_OWNED(cal_stats) stats = keeps_checkpoints(&state) ? load_checkpoint(pass) : NULL;
    state.first = stats ? stats->batches : 0;
    report_batch(&state, stats ? stats->samples : 0, NULL);
    while (!stats || state.first < pass->batches) {
        CAL_TRY(run_round(&state, &stats, err));
        if (state.first < pass->batches && now_seconds() >= state.deadline)
            save_checkpoint(stats, pass->checkpoint);
    }
    if (stats->samples && stats->nan_samples == stats->samples)
        return cal_fail(err, CAL_INVALID, "all_samples_nan",
                        "every one of the %zu samples has NaN in an input or an output (such as "
                        "'%.300s'); check the data, its preprocessing and the model's weights",
                        state.samples, state.nan_tensor ? state.nan_tensor : "");
    *out = CAL_TAKE(stats);
    return CAL_OK;
}
