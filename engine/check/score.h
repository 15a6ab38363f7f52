/* Turns pairs of outputs, batch by batch, into a verdict. */
#pragma once

#include "engine/check/judge.h"
#include "engine/check/tally.h"

/* What is measured, settled from the first batch and the same for all. */
typedef struct {
    int metric;      /* its place in cal_metric_names */
    size_t output;   /* the one that the metric reads */
    bool any_output; /* sqnr of whichever is worst */
    bool labelled;
    double threshold; /* NAN unless the metric has one */
    struct cal_rubric_output {
        char *name;
        bool is_float, has_classes, has_tokens;
    } * outputs;
    size_t output_count;
} cal_rubric;

/* `outputs` are the reference's for `batch`. `metric` may be NULL. Clear *out on failure too. */
cal_status cal_rubric_choose(const cal_metric *metric, const cal_batch *batch,
                             const cal_tensors *outputs, cal_rubric *out, cal_error *err);
void cal_rubric_clear(cal_rubric *rubric);

/* Adds a batch to `tallies`, of which there is one for each of the rubric's outputs. */
cal_status cal_rubric_compare(const cal_rubric *rubric, const cal_batch *batch,
                              const cal_tensors *expected, const cal_tensors *actual,
                              cal_tally *tallies, cal_error *err);

cal_verdict cal_rubric_verdict(const cal_rubric *rubric, const cal_tally *tallies, size_t samples);
