#include "engine/half/survey.h"

#include "engine/runtime/infer.h"

#include <string.h>

static void add_name(struct sha256_ctx *hash, const char *name)
{
    sha256_update(hash, strlen(name) + 1, (const uint8_t *)name);
}

/* Within one plan, the same nodes compute the same values. */
static cal_digest digest_graph(const cal_index *index)
{
    struct sha256_ctx hash;
    sha256_init(&hash);
    CAL_EACH (value, index->values, index->value_count) {
        add_name(&hash, value->name);
        sha256_update(&hash, sizeof value->shape.rank, (const uint8_t *)&value->shape.rank);
        sha256_update(&hash, (size_t)CAL_MAX(value->shape.rank, 0) * sizeof *value->shape.dims,
                      (const uint8_t *)value->shape.dims);
    }
    CAL_EACH (op, index->ops, index->op_count) {
        add_name(&hash, op->node->op_type);
        CAL_EACH (input, op->node->input, op->node->n_input)
            add_name(&hash, *input);
    }
    return cal_digest_finish(&hash);
}

static void give_types(const cal_half_survey *survey, cal_index *index)
{
    CAL_EACH (value, index->values, index->value_count) {
        value->dtype = survey->types[value->id].dtype;
        value->shape = survey->types[value->id].shape;
    }
}

static cal_status take_survey(const cal_plan *plan, const cal_model *model, cal_index *index,
                              cal_half_survey *survey, cal_error *err)
{
    size_t count = index->value_count + 1;
    CAL_OWNED(cal_model) typed = cal_model_clone(model);
    CAL_TRY(cal_model_infer(typed, err));
    CAL_OWNED(cal_index) inferred = cal_index_create(typed);
    survey->types = cal_arena_alloc(plan->arena, count, sizeof *survey->types);
    CAL_EACH (value, index->values, index->value_count) {
        const cal_value *found = cal_index_find(inferred, value->name);
        survey->types[value->id] = (cal_port){.dtype = found->dtype, .shape = found->shape};
    }
    give_types(survey, index);
    /* A copy of the weights for each graph would take too much memory. */
    if (!plan->float16->surveys)
        survey->halves = cal_arena_alloc(plan->arena, count, sizeof *survey->halves);
    survey->magnitudes = cal_arena_alloc(plan->arena, count, sizeof *survey->magnitudes);
    return cal_magnitudes_measure(plan->float16->context, plan->float16->samples, plan->lookup,
                                  typed, index, survey->magnitudes, err);
}

cal_status cal_half_survey_model(const cal_plan *plan, const cal_model *model, cal_index *index,
                                 const cal_half_survey **out, cal_error *err)
{
    cal_half_survey fresh = {digest_graph(index), .next = plan->float16->surveys};
    for (*out = fresh.next; *out; *out = (*out)->next) {
        if (strcmp((*out)->graph.hex, fresh.graph.hex) == 0) {
            give_types(*out, index);
            return CAL_OK;
        }
    }
    CAL_TRY(take_survey(plan, model, index, &fresh, err));
    *out = plan->float16->surveys = cal_arena_copy(plan->arena, &fresh, 1, sizeof fresh);
    return CAL_OK;
}
