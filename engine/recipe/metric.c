#include "engine/recipe/metric.h"

#include <stddef.h>

const char *const cal_metric_names[] = {
    "top1", "sqnr",       "cosine",        "pooled_cosine",  "threshold_agreement",  "spectral",
    "kl",   "perplexity", "row_agreement", "rank_agreement", "transcript_agreement", NULL};
