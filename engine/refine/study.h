/* What one pass of the samples through the float model shows of each plain layer's input. It
 * follows from the model and the samples alone, so it serves every recipe. */
#pragma once

#include "engine/refine/rotate.h"

/* Of the layers that share their patches. */
typedef struct {
    const cal_patches *patches; /* for its layers; it holds no patches any more */
    cal_patch_moments moments;
    cal_bases *bases; /* NULL for a convolution */
} cal_layer_study;

typedef struct cal_study {
    cal_patch_list list;
    cal_layer_study *items; /* as in the list */
    cal_map by_layer;
} cal_study;

typedef struct {
    const cal_context *context;
    const cal_network *network;
    const cal_samples *training;
    const cal_samples *unseen; /* they show how well a stored scale holds */
    bool products;
    const json_t
        *key; /* all else that the model and the samples depend on, as base/kept.h has it */
} cal_study_request;

/* The result does not depend on the number of threads. */
cal_status cal_study_create(const cal_study_request *request, cal_study **out, cal_error *err);
void cal_study_free(cal_study *study);
CAL_OWNED_TYPE(cal_study)

/* By the layer's name, so a rescaled model's layers find theirs. A table finds that of the dense
 * layer that it is tied to. NULL when no sample reached the layer, or when `study` is NULL. */
const cal_layer_study *cal_study_of(const cal_study *study, const cal_layer *layer);

/* The same layer's moments, or NULL. Only a plain layer has any. */
const cal_patch_moments *cal_moments_of(const cal_study *study, const cal_layer *layer);
