/* What one ranges or quantize task is given, loaded. It does not change afterwards. */
#pragma once

#include "engine/base/context.h"
#include "engine/builder/findings.h"
#include "engine/plan/plan.h"
#include "engine/prepare/prepared.h"

typedef struct cal_inputs {
    cal_context *context;  /* which adapts once large samples are loaded */
    const json_t *request; /* the task's JSON */
    cal_recipe asked;      /* with its placement, `operators` and `simplify` resolved */
    /* The task gives ranges for a recipe that names no layers, so it answers for the quantizers
     * of Conv, ConvTranspose, Gemm and MatMul, in the prepared model as it is. */
    bool ranges_only;
    cal_stats *stats; /* NULL without a fit */
    json_t *fits;     /* the ones in use */
    bool has_samples; /* to replay */
    json_t *passes;   /* the record of the float passes (engine/passes/passes.h) */
    json_t *layers;   /* the recipe's, if `keep_float` has added to them */
    bool generates;   /* the model generates text */

    /* All NULL for a calibration without a model. */
    cal_prepared *prepared;
    cal_network *prepared_network;
    cal_model *simplified; /* what the float passes made of the prepared model, or NULL */
    cal_network *network;  /* of the simplified model, or the prepared one's */
    cal_map scopes;        /* by node: why a scope keeps it in float */
} cal_inputs;

/* Runs the float passes on a clone of the prepared model. `dropped` is as cal_pass_job has it. The
 * caller owns *out, after a failure too. */
cal_status cal_inputs_simplify(const cal_inputs *inputs, const cal_map *dropped, json_t *record,
                               cal_model **out, cal_error *err);

/* `exporting` is true for quantize and false for compute_ranges. `dropped` may be NULL. */
cal_status cal_inputs_load(cal_context *context, const json_t *request, bool exporting,
                           const cal_map *dropped, cal_findings *findings, cal_inputs **out,
                           cal_error *err);
void cal_inputs_free(cal_inputs *inputs);
CAL_OWNED_TYPE(cal_inputs)

/* Whether the search may rotate layers that the recipe does not name. */
bool cal_inputs_may_rotate(const cal_inputs *inputs);
