/* The scale of every quantized activation. */
#pragma once

#include "engine/plan/placement.h"
#include "engine/plan/stats_lookup.h"
#include "engine/plan/watchlist.h"

/* Shared by a group of values. */
typedef struct {
    cal_range_request request; /* with its method chosen */
    bool given;                /* the range is the caller's */
    cal_range useful;          /* beyond it, clipping a value changes nothing that follows */
    int axis;                  /* 0 for one scale */
    size_t count;              /* of params, and of each member's ranges */
    cal_qparams *params;
} cal_quantizer;

typedef struct cal_scales {
    const cal_quantizer **quantizers; /* by value; NULL for one that is not quantized */
    const cal_range **ranges;         /* by value: the method's own result, or the caller's */
    float mask_depth;                 /* as whole_graph.h has it */
    cal_arena *arena;
} cal_scales;

typedef struct {
    const cal_network *network;
    const cal_layer_choice *choices;
    const cal_placement *placement;
    const cal_recipe *recipe;
    const cal_stats_lookup *lookup;
} cal_scales_request;

/* The tensors whose statistics are needed and missing, with the axes needed. */
cal_status cal_scales_missing(const cal_scales_request *request, cal_watchlist *out,
                              cal_error *err);

/* Nothing may be missing. */
cal_status cal_scales_solve(const cal_scales_request *request, cal_scales **out, cal_error *err);
void cal_scales_free(cal_scales *scales);
CAL_OWNED_TYPE(cal_scales)
