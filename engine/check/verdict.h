/* How far a candidate model is from the reference: as the report states it, and as a search
 * weighs it. */
#pragma once

#include "engine/base/error.h"

#include <stdbool.h>

/* A model whose quality_db is under this has collapsed. */
#define CAL_COLLAPSE_DB 20.0
/* One that is under this is of no use, and fails its job. */
#define CAL_LEAST_QUALITY_DB 10.0

typedef struct {
    /* For a search. Both already allow for rare values and for the median batch, and weigh each
     * output as its task does, so use them as they are and not the SQNRs below.
     *
     * `noise` is a noise-to-signal power ratio, summed over outputs and their parts, that adds up
     * over small independent errors. For a decoder it is proportional to the KL divergence.
     * `quality_db` is its worst term, in decibels. */
    double noise, quality_db;

    /* Of the worst float output, or part of one; between -100 and 200, so always finite. */
    double sqnr_db;
    /* The same over each output's rare large values alone: the highest entries of each class or
     * channel, where a detector keeps its detections. */
    double rare_sqnr_db;
    /* The quality of the median batch, which one sample with huge outputs cannot raise. */
    double median_sqnr_db;
    /* The largest standard error, from the choice of samples, of an output's SQNR or of that of its
     * detections. It is about 4 dB when one sample holds all the noise, and 0 for a decoder. */
    double sampling_error_db;
    /* The metric, and how much worse than the float model's it is. With no labels the float model
     * scores 1; for sqnr and spectral the drop is the noise-to-signal power ratio. */
    double score, drop;
    size_t values; /* how many were compared; logits count once for each token */
    /* The reference gives every sample the same answer. */
    bool same_answer;
    /* With labels: the reference's accuracy, and the most that a guess might score. Else zeros. */
    double labelled_score, chance_score;
    /* {metric, score, reference_score, drop, samples, outputs: {name: {sqnr_db, cosine, ...}}} */
    json_t *details;
} cal_verdict;

void cal_verdict_clear(cal_verdict *verdict);

/* Appends low_sqnr or hidden_loss to the warnings if the model has collapsed, and those below. */
void cal_verdict_warn(const cal_verdict *verdict, json_t *warnings);

/* Appends same_answer or labels_do_not_match if the samples cannot show a loss. */
void cal_verdict_warn_of_data(const cal_verdict *verdict, json_t *warnings);

/* Refuses labels on which any model would stay within `max_drop`. */
cal_status cal_verdict_check_labels(const cal_verdict *verdict, double max_drop, cal_error *err);
