/* A float model to quantize: the task's own, with some of a rescaling's sites applied. */
#pragma once

#include "engine/builder/rescaling.h"

typedef struct cal_float_model {
    size_t owners;
    const cal_rescaling *rescaling; /* NULL when no site is applied */
    bool *applied;                  /* by site */
    json_t *record;                 /* of those, as engine/refine/rescale.h has it */
    cal_model *rescaled;            /* NULL when no site is applied */
    cal_network *network;
    cal_stats_lookup lookup;
    /* By a layer's name: the cal_rescaled_site that divides its input, and its output. */
    cal_map input_sites, output_sites;
} cal_float_model;

/* It borrows the network and the statistics. */
cal_float_model *cal_float_model_create(cal_network *network, const cal_stats *stored,
                                        const cal_stats_list *replays);
/* `applied` is by site. It borrows `plain` and the rescaling. */
cal_status cal_float_model_rescale(const cal_float_model *plain, const cal_rescaling *rescaling,
                                   const bool *applied, cal_float_model **out, cal_error *err);

/* Each owner frees it once. */
cal_float_model *cal_float_model_share(cal_float_model *model);
void cal_float_model_free(cal_float_model *model);
CAL_OWNED_TYPE(cal_float_model)
