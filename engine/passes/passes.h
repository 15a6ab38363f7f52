/* Rewrites of the graph that keep the model's function, for every input that it takes.
 *
 * Float passes run on a clone of the prepared model, before it is planned, so stored statistics
 * keep their meaning. Finishing passes run on the rewritten model, where the weights' grids are
 * known and nothing is hidden from the search any more. Both are listed in table.h, and pass.h says
 * how to write one.
 *
 * Each run leaves a record, which the report shows: an array with an object for each pass. It has
 * the `name`, and either the number of `rewrites` and what `became` of the nodes that they removed,
 * {node: the node that does its work now}, or the `reason` why there were none. */
#pragma once

#include "engine/base/context.h"
#include "engine/plan/plan.h"

typedef enum { CAL_FLOAT_PASSES, CAL_FINISHING_PASSES } cal_pass_stage;

/* What the passes may know. */
typedef struct {
    const cal_recipe *recipe;
    const cal_map *kept;    /* by name: the nodes to leave alone. May be NULL */
    const cal_map *dropped; /* by name: the passes to leave out, with the reason. May be NULL */
    bool is_language;       /* the model is a decoder without an encoder */
    /* For float passes alone. Those that run the model do not fire without a context. */
    const cal_context *context;
    const cal_stats *stats; /* may be NULL */
    /* For finishing passes alone. */
    const cal_plan *plan;
    bool float_interface; /* inputs and outputs must stay as the float model has them */
} cal_pass_job;

/* Edits the model in place, and appends to the record. */
cal_status cal_passes_run(cal_pass_stage stage, const cal_pass_job *job, cal_model *model,
                          json_t *record, cal_error *err);

/* Runs the finishing passes on what cal_rewrite() made of the plan. `record` may be NULL. */
cal_status cal_passes_finish(const cal_plan *plan, bool float_interface, const cal_map *dropped,
                             cal_model *model, json_t *record, cal_error *err);

/* The node that does this one's work after the recorded passes; itself if none took it in. */
const char *cal_passes_heir(const json_t *record, const char *node);

/* The name of the nth pass that rewrote anything that the runtime computes, or NULL when there were
 * fewer. It is static. */
const char *cal_passes_fired(const json_t *record, size_t nth);
