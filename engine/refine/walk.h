/* Refinement block by block. A block begins at a layer and ends before the next one that needs its
 * result. Its layers are rounded on the inputs that the rounded blocks before them give, and then
 * the samples advance through it. Only one block's patches and float copies exist at a time. */
#pragma once

#include "engine/plan/plan.h"
#include "engine/refine/moments.h"

/* Layers that share their patches, of which there is at least one. */
typedef struct {
    /* They may be overwritten. `exact`, if it is there, holds what the float model's have more. */
    cal_patches *patches;
    const cal_patch_moments *moments; /* of those */
    /* By layer: where to leave the rounded weight, as floats in a block that the walk then frees.
     * A layer that leaves none goes on with its float weight. NULL in the last block. */
    float **values;
} cal_walk_step;

typedef struct {
    const cal_context *context;
    const cal_plan *plan; /* with its activations' scales */
    const cal_samples *samples;
    const bool *wanted; /* by layer; only plain ones count */
    cal_status (*round)(void *user, const cal_walk_step *step, cal_error *err);
    void *user;
} cal_walk_request;

/* Whether the walk also follows the float model and the activations' rounding, so that weights can
 * make up for the errors before them. That doubles its cost. */
bool cal_walk_follows_errors(const cal_plan *plan);

/* The result does not depend on the number of threads. */
cal_status cal_walk(const cal_walk_request *request, cal_error *err);
