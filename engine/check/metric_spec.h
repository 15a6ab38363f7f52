/* What is measured on each output, settled from the first batch and the same for all. */
#pragma once

#include "engine/check/error_sums.h"
#include "engine/graph/model.h"
#include "engine/recipe/metric.h"

typedef struct {
    char *name;
    cal_output_kind kind;
    bool has_classes, has_tokens;
    bool has_rows; /* that may swap places; see rows.h */
} cal_judged_output;

typedef struct {
    int metric;      /* its place in cal_metric_names */
    size_t output;   /* the one that the metric reads */
    bool any_output; /* sqnr of whichever is worst */
    bool labelled;
    double threshold; /* NAN unless the metric has one */
    int row_axis;     /* of the outputs that have rows */
    size_t blank;     /* for transcript_agreement */
    cal_judged_output *outputs;
    size_t output_count;
} cal_metric_spec;

/* `outputs` are the reference's for `batch`. `metric` may be NULL. Clear *out on failure too. */
cal_status cal_metric_spec_choose(const cal_metric *metric, const cal_model *reference,
                                  const cal_batch *batch, const cal_tensors *outputs,
                                  cal_metric_spec *out, cal_error *err);
void cal_metric_spec_clear(cal_metric_spec *spec);

/* Adds a batch to `sums`, of which there is one for each of the spec's outputs. */
cal_status cal_metric_spec_compare(const cal_metric_spec *spec, const cal_batch *batch,
                                   const cal_tensors *expected, const cal_tensors *actual,
                                   cal_error_sums *sums, cal_error *err);
