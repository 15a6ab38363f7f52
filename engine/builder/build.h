/* From a recipe to a plan. A choice that the recipe leaves open is taken the plain way. */
#pragma once

#include "engine/builder/replay.h"
#include "engine/builder/weighing.h"
#include "engine/check/verdict.h"
#include "engine/runtime/session.h"

/* Keeps what is costly for the task's other plans. For one thread. */
typedef struct cal_builder {
    const cal_inputs *inputs;
    cal_replay replay;
    cal_stats_list replays; /* of the tensors that fits do not observe */
    cal_map unobserved;     /* those of them that no replay reached */
    cal_arena *arena;
    cal_float_model *plain, *latest;
    cal_rescaling *rescalings[4]; /* by whether they smooth (1) and equalize (2) */
    bool observed[4];             /* likewise: all that their widest plan lacks has been replayed */
    cal_weight_cache *weights;
} cal_builder;

/* The inputs must have a model. */
cal_builder *cal_builder_create(const cal_inputs *inputs);
void cal_builder_free(cal_builder *builder);
CAL_OWNED_TYPE(cal_builder)

/* A plan with the float model that it quantizes. It borrows from the builder. */
typedef struct {
    cal_float_model *float_model;
    cal_plan *plan;
    cal_verdict verdict; /* its details are NULL when it was not scored */
} cal_trial;

void cal_trial_clear(cal_trial *trial);

/* The forms and the placement alone, with nothing rescaled. It runs nothing. */
cal_status cal_build_placement(cal_builder *builder, const cal_recipe *recipe, cal_plan **out,
                               cal_error *err);
/* The float model and the activations' scales too. Clear *out on failure too. */
cal_status cal_build_scales(cal_builder *builder, const cal_recipe *recipe, cal_trial *out,
                            cal_error *err);
/* The scales of the weights too. With `rounded`, all that the rewrite needs. */
cal_status cal_build(cal_builder *builder, const cal_recipe *recipe, bool rounded, cal_trial *out,
                     cal_error *err);

/* For a recipe with smooth_quant or equalize. */
cal_status cal_builder_rescaling(cal_builder *builder, const cal_recipe *recipe,
                                 const cal_rescaling **out, cal_error *err);

/* How to run the plan here so that it computes what it would on its target. */
cal_optimization cal_build_faithful_optimization(const cal_context *context, const cal_plan *plan);
