#include "engine/check/judge.h"

const char *const cal_metric_names[] = {
    "top1", "sqnr", "cosine", "pooled_cosine", "threshold_agreement", NULL};
