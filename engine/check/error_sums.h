/* Sums that compare one output of a candidate model with the reference's, sample by sample. */
#pragma once

#include "engine/check/parts.h"
#include "engine/check/ranks.h"
#include "engine/check/tokens.h"
#include "engine/replay/masks.h"

/* What an output holds, which decides how its errors count. */
typedef enum {
    CAL_OUTPUT_VALUES,
    CAL_OUTPUT_FEATURES, /* an embedding, whose channels are never parts of their own */
    CAL_OUTPUT_INTEGERS,
    CAL_OUTPUT_LOGITS, /* compared as distributions too */
    CAL_OUTPUT_SOUND,  /* compared as spectra, aligned in time */
    CAL_OUTPUT_MASK,   /* an image of probabilities near 0 and 1, compared by its areas too */
} cal_output_kind;

typedef enum {
    CAL_NOISE,       /* noise power over signal power; for integers, the share that differ */
    CAL_RARE_SCORES, /* the same over the high entries of channels that lie in 0..1 */
    CAL_RARE_PEAKS,  /* and over the outliers of the other channels */
    CAL_AREA_NOISE,  /* and over a mask's means in blocks, where an edge that moves counts little */
    CAL_COSINE,
    CAL_POOLED_COSINE,
    CAL_SAME_CLASS,
    CAL_CORRECT,
    CAL_REFERENCE_CORRECT,
    CAL_CORRECT_LOST,   /* the difference of those two, paired */
    CAL_GUESSED,        /* how many labels a blind guess would get right */
    CAL_ANSWER,         /* the reference's class, or else a random projection of its output */
    CAL_SAME_SIDE,      /* entries past the threshold in both, over those past it in either */
    CAL_REFERENCE_HITS, /* entries past the threshold, for each sample */
    CAL_CANDIDATE_HITS,
    CAL_SAME_ROWS,    /* see rows.h */
    CAL_SAME_LETTERS, /* see transcripts.h */
    CAL_FIGURE_COUNT,
} cal_figure;

typedef struct {
    cal_ratio figures[CAL_FIGURE_COUNT];
    cal_next_token_sums next_tokens;
    cal_channel_sums channels;
    cal_ranks ranks;
    double largest_error;
    size_t values; /* that were compared */
} cal_error_sums;

typedef struct {
    const cal_tensor *expected, *actual;
    const cal_batch *batch;
    cal_output_kind kind;
    bool classes;     /* compare the highest classes */
    bool labelled;    /* and score them against the batch's labels */
    bool ranks;       /* keep each sample's one score */
    bool transcripts; /* compare what a reader with this blank writes */
    size_t blank;
    double threshold; /* NAN for none */
} cal_comparison;

cal_status cal_error_sums_add(cal_error_sums *sums, const cal_comparison *pair, cal_error *err);
void cal_error_sums_merge(cal_error_sums *into, const cal_error_sums *other);
void cal_error_sums_free(cal_error_sums *sums, size_t count); /* a whole array */
