/* Scores candidate models against a float model's outputs on fixed samples. Results do not depend
 * on the number of threads.
 *
 * Samples from a data set with `carry` stand for their whole sequence, through which each model
 * runs on its own state, because its errors build up for as long as it runs. */
#pragma once

#include "engine/check/latency.h"
#include "engine/check/verdict.h"
#include "engine/recipe/metric.h"
#include "engine/replay/samples.h"

typedef struct cal_judge cal_judge;

/* Borrows the context, the reference and the batches. It gives the reference's outputs to the
 * batches that have none yet while they fit its budget, and computes the others for each score.
 * `metric` may be NULL. */
cal_status cal_judge_create(const cal_context *context, const cal_model *reference,
                            const cal_samples *samples, const cal_metric *metric, cal_judge **out,
                            cal_error *err);
void cal_judge_free(cal_judge *judge);
CAL_OWNED_TYPE(cal_judge)

/* Scores on the first `max_batches` batches, or on all for 0. With `carry`, a part of the batches
 * is a quick look: each is followed for only a few steps from the float model's state. */
cal_status cal_judge_score(cal_judge *judge, const cal_model *candidate,
                           cal_optimization optimization, size_t max_batches, cal_verdict *out,
                           cal_error *err);

/* A candidate's noise on each batch, or each sequence. Zero is empty; the caller frees the items.
 */
typedef struct {
    double *items;
    size_t count;
} cal_noises;

/* Scoring that ends once it is clear that the candidate has too much noise beside a rival. */
typedef struct {
    const cal_noises *rival; /* NULL for none */
    double most_ratio;       /* of the candidate's noise to the rival's */
    cal_noises *own;         /* to fill */
    /* If it ended early, that ratio on the batches so far, which the verdict is then of. Else 0. */
    double lost_by;
} cal_race;

/* Scores on all batches. `race` may be NULL. */
cal_status cal_judge_race(cal_judge *judge, const cal_model *candidate,
                          cal_optimization optimization, cal_race *race, cal_verdict *out,
                          cal_error *err);

/* As cal_judge_score(), for a candidate that is loaded already, on the calling thread alone. Each
 * of its runs gets `sink`, which may be NULL. Thread-safe. */
cal_status cal_judge_score_session(const cal_judge *judge, cal_session *candidate,
                                   const cal_tap_sink *sink, size_t max_batches, cal_verdict *out,
                                   cal_error *err);
