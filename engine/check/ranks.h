/* A ranker gives each sample one score, and only their order matters. */
#pragma once

#include "engine/check/ratio.h"

#include <stddef.h>

/* The scores of the first few thousand samples. Zero is an empty list. */
typedef struct {
    struct cal_rank {
        float expected, actual;
    } * items;
    size_t count;
} cal_ranks;

void cal_ranks_add(cal_ranks *ranks, const struct cal_rank *items, size_t count);

/* For each sample, the others that both models put on the same side of it, over those that the
 * reference does not tie it with. */
cal_ratio cal_ranks_agreement(const cal_ranks *ranks);
