/* Draws from plain layers' inputs the patches that their rows are multiplied with. */
#pragma once

#include "engine/plan/network.h"
#include "engine/replay/samples.h"

/* The patches of layers that have to be rounded alike: dense layers that read the same input, and
 * layers that read the same weight. The patches of several inputs are pooled. */
typedef struct {
    const cal_layer **layers;
    size_t layer_count;
    const cal_layer **readers; /* one of the layers for each input */
    size_t reader_count;
    /* Both arrays are count x width, where the width runs through all of a layer's groups. */
    size_t count, width;
    float *values;
    float *exact; /* the float model's, where `values` are a quantized model's; else NULL */
    /* While they are drawn, each batch has a place of its own for `quota` patches. */
    size_t quota, *drawn, *drawn_exact;
} cal_patches;

typedef struct {
    cal_patches *items;
    size_t count;
} cal_patch_list;

/* Sorts the plain layers from `first` to before `end` that are `wanted`, or all for NULL. */
cal_patch_list cal_patch_list_create(const cal_network *network, size_t first, size_t end,
                                     const bool *wanted);
void cal_patch_list_clear(cal_patch_list *list);

/* One pass of some batches past the inputs of some items of a list. */
typedef struct {
    cal_patch_list list; /* a view */
    cal_samples batches;
    size_t first_batch; /* its number among all, which seeds the draws */
    bool exact;         /* the pass fills `exact` rather than `values` */
    const char **names; /* the tensors to tap */
    size_t taps;
} cal_drawing;

/* Makes room for `quota` patches from each of `batches`, and with `paired` for exact ones too. */
cal_status cal_drawing_open(cal_drawing *drawing, size_t batches, size_t quota, bool paired,
                            cal_error *err);
/* Releases the patches too. */
void cal_drawing_clear(cal_drawing *drawing);

/* A cal_probe_visit for a drawing. Where a mask marks the real tokens it draws mostly those, and a
 * few others, so that padding stays sane. */
void cal_drawing_visit(void *drawing, size_t batch, size_t tap, const cal_tensor *tensor);

/* Ends a pass of this many batches: moves the usable patches to the front, and sets the count. */
void cal_patches_gather(cal_patches *patches, size_t batches);

/* False for values so large that sums of their squares would overflow, and for NaN. */
bool cal_patch_is_usable(const float *values, size_t width);
