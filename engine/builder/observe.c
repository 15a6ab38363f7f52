#include "engine/builder/observe.h"

#include "engine/base/json.h"
#include "engine/base/kept.h"
#include "engine/base/text.h"
#include "engine/builder/choices.h"
#include "engine/observe/replay.h"
#include "engine/stats/record.h"

#include <stdlib.h>

cal_scales_request cal_scales_request_of(const cal_plan *plan)
{
    return (cal_scales_request){plan->network, plan->choices, plan->placement, &plan->recipe,
                                plan->lookup};
}

static cal_status find_missing(const cal_plan *plan, cal_watchlist *out, cal_error *err)
{
    cal_scales_request request = cal_scales_request_of(plan);
    return cal_scales_missing(&request, out, err);
}

static bool can_do_without(const cal_inputs *inputs, const cal_plan *plan)
{
    return inputs->stats &&
           (inputs->simplified || plan->recipe.elementwise == CAL_ELEMENTWISE_GATED);
}

/* `rescaled` is the record of what made `model` of the task's own, or NULL. */
static cal_status observe(cal_builder *builder, const cal_model *model, const json_t *rescaled,
                          const cal_watchlist *list, cal_stats_list *into, cal_error *err)
{
    if (!list->count)
        return CAL_OK;
    const cal_context *context = builder->inputs->context;
    CAL_AUTO char *purpose =
        cal_format("quantizing '%s', which fits do not observe,", list->items->name);
    CAL_TRY(cal_replay_load(&builder->replay, purpose, err));
    cal_progress(context, "observing new tensors", 0, 1);
    cal_stats *stats = NULL;
    json_auto_t *key = json_pack("[O, O?]", builder->inputs->passes, rescaled);
    CAL_EACH (watch, list->items, list->count)
        json_array_append_new(key,
                              json_pack("[o, i]", cal_json_text(watch->name), watch->channel_axis));
    CAL_SCOPED(cal_product) kept = {0};
    if (cal_kept_get(context, "observed", key, &kept)) {
        CAL_TRY(cal_stats_decode(kept.bytes, kept.size_bytes, &stats, err));
    } else {
        CAL_TRY(cal_observe_samples(context, model, list, &builder->replay.samples, &stats, err));
        struct iovec piece = {0};
        CAL_AUTO void *bytes = piece.iov_base =
            context->kept ? cal_stats_encode(stats, &piece.iov_len) : NULL;
        cal_kept_put(context, "observed", key, &piece, 1);
    }
    CAL_PUSH(into->items, into->count, stats);
    return CAL_OK;
}

cal_status cal_observe_missing(cal_builder *builder, const cal_float_model *model,
                               cal_rescaling *rescaling, const cal_plan *plan, cal_error *err)
{
    const cal_inputs *inputs = builder->inputs;
    if ((!inputs->stats && !model->rescaled) ||
        (!inputs->has_samples && can_do_without(inputs, plan)))
        return CAL_OK;
    CAL_SCOPED(cal_watchlist) missing = {0};
    CAL_SCOPED(cal_watchlist) plain = {0};
    CAL_SCOPED(cal_watchlist) divided = {0};
    CAL_TRY(find_missing(plan, &missing, err));
    CAL_EACH (watch, missing.items, missing.count) {
        cal_watchlist *list = cal_map_has(&model->lookup.rescaled, watch->name) ? &divided : &plain;
        CAL_PUSH(list->items, list->count, *watch);
    }
    CAL_TRY(observe(builder, inputs->network->model, NULL, &plain, &builder->replays, err));
    return rescaling ? observe(builder, model->network->model, model->record, &divided,
                               &rescaling->replays, err)
                     : CAL_OK;
}

static cal_status refuse_missing(const cal_inputs *inputs, const cal_watchlist *missing,
                                 cal_error *err)
{
    const cal_watch *first = missing->items;
    if (inputs->stats)
        return cal_fail(
            err, CAL_CONFLICT, "statistics_missing",
            "the recipe quantizes '%s', but its samples gave it no finite value%s; give "
            "it in ranges, or put its node in ignored_scope",
            first->name, first->channel_axis ? " or no fixed channels" : "");
    const char *names[9] = {0};
    for (size_t i = 0; i < CAL_MIN(missing->count, CAL_COUNT(names) - 1); i++)
        names[i] = first[i].name;
    CAL_AUTO char *list = cal_join_names(names);
    return cal_fail(err, CAL_CONFLICT, "ranges_missing",
                    "%zu tensors have no range: %s%s; add them to ranges, or call partial_fit",
                    missing->count, list, missing->count >= CAL_COUNT(names) ? ", ..." : "");
}

cal_status cal_observe_give_up(cal_builder *builder, cal_plan *plan, cal_error *err)
{
    for (;;) {
        CAL_SCOPED(cal_watchlist) missing = {0};
        CAL_TRY(find_missing(plan, &missing, err));
        if (!missing.count)
            return CAL_OK;
        size_t before = builder->unobserved.count;
        CAL_EACH (watch, missing.items, can_do_without(builder->inputs, plan) ? missing.count : 0)
            cal_map_put(&builder->unobserved, cal_arena_format(builder->arena, "%s", watch->name),
                        NULL);
        if (builder->unobserved.count == before)
            return refuse_missing(builder->inputs, &missing, err);
        CAL_TRY(cal_choices_place(builder->inputs, &builder->unobserved, plan, err));
    }
}
