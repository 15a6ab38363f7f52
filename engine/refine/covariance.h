/* What rounding needs to know of a layer's input: the mean products of its columns, damped and
 * factorised. Products are kept within blocks of neighbouring columns only, which bounds their cost
 * and keeps a kernel's positions together. */
#pragma once

#include "engine/plan/rotation.h"
#include "engine/refine/moments.h"

/* Its matrices are columns x columns, with the columns sorted by rising power. */
typedef struct {
    size_t first, columns; /* `first` counts through all of the layer's groups */
    size_t *order;         /* by place: the column, counted from `first` */
    float *hessian;        /* H; NULL unless it was asked for */
    float *factor;         /* F in H = F P F', which is lower and has ones on its diagonal */
    float *pivots;         /* P's diagonal */
    float norm;            /* what the sums of products were multiplied by */
} cal_covariance_block;

typedef struct {
    const cal_patch_moments *moments; /* with their products, of at least one patch */
    const cal_rotation *rotation;     /* to apply to the input, or NULL */
    size_t run;           /* the columns that share a scale, to be kept together; or 0 */
    const float *factors; /* by input channel: what it was divided by after the moments, or NULL */
    bool keep_hessians;
    int threads; /* at most 1 inside a parallel loop */
} cal_covariance_request;

typedef struct cal_covariance {
    cal_covariance_request request; /* its run is 0 if the columns do not come in whole runs */
    cal_covariance_block *blocks;
    size_t count;
    float *means; /* by column */
} cal_covariance;

/* Borrows what the request names. Serves every layer that shares this one's patches. */
cal_status cal_covariance_create(const cal_layer *layer, const cal_covariance_request *request,
                                 cal_covariance **out, cal_error *err);
void cal_covariance_free(cal_covariance *covariance);
CAL_OWNED_TYPE(cal_covariance)
