/* How a model's answers are scored against the float model's, or against labels. */
#pragma once

enum {
    CAL_METRIC_TOP1,
    CAL_METRIC_SQNR,
    CAL_METRIC_COSINE,
    CAL_METRIC_POOLED_COSINE,
    CAL_METRIC_THRESHOLD_AGREEMENT,
    CAL_METRIC_SPECTRAL,
    CAL_METRIC_KL,
    CAL_METRIC_PERPLEXITY,
    CAL_METRIC_ROW_AGREEMENT,
    CAL_METRIC_RANK_AGREEMENT,
    CAL_METRIC_TRANSCRIPT_AGREEMENT,
};
extern const char *const cal_metric_names[]; /* in that order, and then NULL */

typedef struct {
    const char *name;   /* one of cal_metric_names, or NULL to choose by the outputs */
    const char *output; /* NULL for the first output that the metric fits */
    double threshold;   /* for threshold_agreement; NAN to choose one */
} cal_metric;
