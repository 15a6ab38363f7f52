/* Scores a model against a reference on a whole data set, holding only a few batches at a time. */
#pragma once

#include "engine/check/judge.h"

typedef struct {
    const cal_context *context;
    const cal_model *reference, *candidate;
    cal_optimization optimization; /* the candidate's */
    cal_feed *feed;
    const cal_metric *metric;
    bool example; /* adds one of the first sample to the verdict's details; see example.h */
} cal_stream_request;

/* With `carry`, each model is fed its own state, so that errors build up as they would in use. The
 * result does not depend on the number of threads. */
cal_status cal_score_stream(const cal_stream_request *request, cal_verdict *out, cal_error *err);
