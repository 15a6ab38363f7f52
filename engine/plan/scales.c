/* Values that share a scale form a group. Its range is the union of the ranges of its deciding
 * members: the others are only moved, so whatever of them falls outside is never used. */
#include "engine/plan/scales.h"

#include "engine/plan/quantizer.h"
#include "engine/plan/useful_range.h"
#include "engine/plan/whole_graph.h"

#include <math.h>

typedef struct {
    const cal_value **members;
    size_t count;
    cal_settings settings; /* the members' overrides */
    bool given, given_deciding;
    int axis;
} group;

typedef struct {
    group *items; /* by the id of each group's first value; the rest are empty */
    size_t count;
} groups;

static void groups_clear(groups *all)
{
    CAL_EACH (item, all->items, all->count)
        free(item->members);
    free(all->items);
}

static const json_t *given_range(const cal_scales_request *request, const cal_value *value)
{
    return json_object_get(request->recipe->ranges, value->name);
}

static cal_status join(const cal_scales_request *request, group *into, const cal_value *value,
                       cal_error *err)
{
    const cal_value_place *place = &request->placement->values[value->id];
    cal_settings own = cal_recipe_override(request->recipe, value->name);
    if (own.group_size)
        return cal_fail(err, CAL_INVALID, "invalid_field",
                        "overrides gives group_size to the activation '%s'; it applies to weights "
                        "only",
                        value->name);
    if (own.precision == CAL_PRECISION_FLOAT)
        return cal_fail(err, CAL_INVALID, "conflicting_settings",
                        "overrides keeps '%s' in float, but another setting needs it quantized",
                        value->name);
    CAL_EACH (use, value->uses, value->use_count) {
        const cal_layer_choice *reader = &request->choices[use->op->id];
        const char *conflict =
            reader->calibrated ? cal_settings_fill(&own, &reader->activations) : NULL;
        if (conflict)
            return cal_fail(err, CAL_INVALID, "conflicting_settings",
                            "layers gives the input of '%s' a %s that '%s' already has another "
                            "value of; make them agree",
                            use->op->node->name, conflict, value->name);
    }
    const char *conflict = cal_settings_fill(&into->settings, &own);
    if (conflict)
        return cal_fail(err, CAL_INVALID, "conflicting_settings",
                        "'%s' shares one scale with '%s', but the recipe gives that group two "
                        "values of %s; make them agree, or put the node that joins them in "
                        "ignored_scope",
                        value->name, into->members[0]->name, conflict);
    CAL_PUSH(into->members, into->count, value);
    into->given |= given_range(request, value) != NULL;
    into->given_deciding |= given_range(request, value) && place->deciding;

    cal_settings_fill(&own, &request->recipe->activations);
    const cal_target *target = request->recipe->target;
    if (!cal_target_takes_activation(target, &own))
        return cal_fail(err, CAL_INVALID, "invalid_field",
                        "overrides gives the activation '%s' fewer than 8 bits or a scale for each "
                        "channel, which the target %s does not take",
                        value->name, target->name);
    if (own.per_channel == CAL_YES)
        into->axis = place->axis;
    return CAL_OK;
}

static cal_status gather(const cal_scales_request *request, groups *all, cal_error *err)
{
    const cal_index *index = request->network->index;
    *all = (groups){cal_alloc(index->value_count, sizeof(group)), index->value_count};
    if (!request->recipe->calibrated)
        return CAL_OK;
    CAL_EACH (value, index->values, index->value_count) {
        const cal_value_place *place = &request->placement->values[value->id];
        if (place->quantized)
            CAL_TRY(join(request, &all->items[place->group], value, err));
    }
    return CAL_OK;
}

static bool needs_statistics(const cal_scales_request *request, const group *self)
{
    cal_method method = self->settings.method;
    return !self->given &&
           (method ? method : request->recipe->activations.method) != CAL_METHOD_IDENTITY;
}

cal_status cal_scales_missing(const cal_scales_request *request, cal_watchlist *out, cal_error *err)
{
    CAL_SCOPED(groups) all = {0};
    CAL_TRY(gather(request, &all, err));
    CAL_EACH (self, all.items, all.count) {
        if (!needs_statistics(request, self))
            continue;
        CAL_EACH (member, self->members, self->count) {
            const cal_value_place *place = &request->placement->values[(*member)->id];
            if (place->deciding && !cal_stats_lookup_find(request->lookup, *member, self->axis))
                CAL_PUSH(out->items, out->count, (cal_watch){(*member)->name, place->axis});
        }
    }
    return CAL_OK;
}

static cal_hints hints_of(const cal_scales_request *request, const group *self)
{
    cal_hints hints = {.non_negative = true};
    bool any = false;
    CAL_EACH (member, self->members, self->count) {
        const cal_tensor_stats *stats = cal_stats_lookup_find(request->lookup, *member, 0);
        const json_t *given = given_range(request, *member);
        hints.prefers_symmetric |= request->placement->values[(*member)->id].symmetric;
        if (stats)
            hints.non_negative &= cal_tensor_stats_summary(stats).min >= 0;
        else if (given)
            hints.non_negative &=
                !cal_given_range_channels(given) && cal_given_range(given, 0).low >= 0;
        any |= stats || given;
    }
    hints.non_negative &= any;
    return hints;
}

static cal_method choose_method(const cal_scales_request *request, const group *self,
                                const cal_range_request *wanted)
{
    if (self->given || self->axis)
        return CAL_METHOD_MINMAX;
    CAL_AUTO const cal_tensor_stats **tensors = cal_alloc(self->count, sizeof(void *));
    size_t count = 0;
    CAL_EACH (member, self->members, self->count)
        if (request->placement->values[(*member)->id].deciding)
            tensors[count++] = cal_stats_lookup_find(request->lookup, *member, 0);
    return cal_request_choose_method(wanted, tensors, count);
}

static cal_range mirrored_if(bool symmetric, cal_range range)
{
    return symmetric ? cal_range_mirrored(cal_range_magnitude(range)) : range;
}

/* A replay sees only some of the samples. Where the method did not clip what it saw, the range
 * reaches as far as all the stored samples do. */
static cal_range method_range(const cal_scales_request *request, const cal_value *value,
                              const cal_tensor_stats *stats, const cal_range_request *wanted)
{
    cal_range range = cal_range_find(stats, wanted);
    const cal_range *whole = cal_map_get(&request->lookup->rescaled, value->name);
    if (!whole)
        return range;
    cal_tensor_summary summary = cal_tensor_stats_summary(stats);
    cal_range seen = mirrored_if(wanted->symmetric, (cal_range){summary.min, summary.max});
    cal_range reach = mirrored_if(wanted->symmetric, *whole);
    return (cal_range){range.low <= seen.low ? fminf(reach.low, range.low) : range.low,
                       range.high >= seen.high ? fmaxf(reach.high, range.high) : range.high};
}

/* A method that the recipe names gives its own range, as its source defines it. */
static cal_range useful_range(const cal_scales_request *request, const group *self)
{
    if (self->given || self->settings.method || request->recipe->activations.method)
        return (cal_range){-INFINITY, INFINITY};
    cal_range range = CAL_EMPTY_RANGE;
    CAL_EACH (member, self->members, self->count)
        if (request->placement->values[(*member)->id].deciding)
            range = cal_range_union(range, cal_useful_range(*member));
    return range;
}

static cal_range within(cal_range bounds, cal_range range)
{
    return (cal_range){fminf(fmaxf(range.low, bounds.low), bounds.high),
                       fmaxf(fminf(range.high, bounds.high), bounds.low)};
}

/* All the values that a range leaves out come to lie on its end, where they would err in the same
 * direction. So that end becomes a level, as zero is, if a slightly coarser scale does it. */
static cal_range put_floor_on_level(const cal_quantizer *quantizer, cal_range range)
{
    enum { LEAST_LEVELS = 4 };
    if (range.low != quantizer->useful.low || quantizer->request.symmetric)
        return range;
    float levels = -range.low / cal_request_qparams(&quantizer->request, range).scale;
    if (levels >= LEAST_LEVELS && range.high > 0)
        range.high = range.low + (range.high - range.low) * levels / floorf(levels);
    return range;
}

static cal_status solve_per_tensor(const cal_scales_request *request, const group *self,
                                   cal_quantizer *quantizer, cal_scales *scales, cal_error *err)
{
    cal_range *shared = cal_arena_alloc(scales->arena, 1, sizeof *shared);
    *shared = (cal_range){INFINITY, -INFINITY};
    CAL_EACH (member, self->members, self->count) {
        const cal_value *value = *member;
        const json_t *given = given_range(request, value);
        const cal_tensor_stats *stats = cal_stats_lookup_find(request->lookup, value, 0);
        if (cal_given_range_channels(given))
            return cal_fail(err, CAL_INVALID, "invalid_field",
                            "ranges has arrays for '%s', which has one scale; give two numbers, or "
                            "set per_channel",
                            value->name);
        bool identity = quantizer->request.method == CAL_METHOD_IDENTITY;
        scales->ranges[value->id] = shared;
        if (!given && (self->given || !(stats || identity)))
            continue;
        cal_range own = given      ? cal_given_range(given, 0)
                        : identity ? cal_range_find(stats, &quantizer->request)
                                   : method_range(request, value, stats, &quantizer->request);
        own = mirrored_if(quantizer->request.symmetric && !given && !identity,
                          put_floor_on_level(quantizer, within(quantizer->useful, own)));
        scales->ranges[value->id] = cal_arena_copy(scales->arena, &own, 1, sizeof own);
        if (request->placement->values[value->id].deciding || (given && !self->given_deciding))
            *shared = cal_range_union(*shared, own);
    }
    if (request->recipe->elementwise == CAL_ELEMENTWISE_WHOLE_GRAPH && !self->given) {
        *shared = cal_whole_graph_range(request, self->members, self->count, &quantizer->request,
                                        scales->mask_depth, *shared);
        CAL_EACH (member, self->members, self->count)
            scales->ranges[(*member)->id] = shared;
    }
    quantizer->count = 1;
    quantizer->params = cal_arena_alloc(scales->arena, 1, sizeof *quantizer->params);
    *quantizer->params = cal_request_qparams(&quantizer->request, *shared);
    return CAL_OK;
}

static size_t declared_channels(const cal_value *value, int axis)
{
    int rank = value->shape.rank, at = axis < 0 ? rank + axis : axis;
    return at >= 0 && at < rank && value->shape.dims[at] > 0 ? (size_t)value->shape.dims[at] : 0;
}

/* A value with a scale for each channel is alone in its group. */
static cal_status solve_per_channel(const cal_scales_request *request, const group *self,
                                    cal_quantizer *quantizer, cal_scales *scales, cal_error *err)
{
    const cal_value *value = self->members[0];
    const json_t *given = given_range(request, value);
    if (quantizer->request.method != CAL_METHOD_MINMAX)
        return cal_fail(err, CAL_INVALID, "unsupported_method",
                        "'%s' has a scale for each channel, and channels keep only their extremes; "
                        "use the method minmax, not %s",
                        value->name, cal_method_names[quantizer->request.method]);
    const cal_tensor_stats *stats = cal_stats_lookup_find(request->lookup, value, self->axis);
    cal_tensor_summary summary = {.channels = declared_channels(value, self->axis)};
    if (stats)
        summary = cal_tensor_stats_summary(stats);
    size_t count = given ? cal_given_range_channels(given) : summary.channels;
    if (summary.channels && count != summary.channels)
        return cal_fail(err, CAL_INVALID, "invalid_field",
                        "ranges has %zu channels for '%s', which has %zu", count, value->name,
                        summary.channels);

    cal_range *ranges = cal_arena_alloc(scales->arena, count, sizeof *ranges);
    quantizer->params = cal_arena_alloc(scales->arena, count, sizeof *quantizer->params);
    for (size_t i = 0; i < count; i++) {
        if (given)
            ranges[i] = cal_given_range(given, i);
        else if (stats && summary.channel_min[i] <= summary.channel_max[i])
            ranges[i] = mirrored_if(quantizer->request.symmetric,
                                    (cal_range){summary.channel_min[i], summary.channel_max[i]});
        quantizer->params[i] = cal_request_qparams(&quantizer->request, ranges[i]);
    }
    quantizer->axis = self->axis;
    quantizer->count = count;
    scales->ranges[value->id] = ranges;
    return CAL_OK;
}

static cal_status solve_group(const cal_scales_request *request, const group *self,
                              cal_scales *scales, cal_error *err)
{
    cal_quantizer *quantizer = cal_arena_alloc(scales->arena, 1, sizeof *quantizer);
    quantizer->given = self->given;
    quantizer->useful = useful_range(request, self);
    quantizer->request =
        cal_request_resolve(request->recipe, self->settings, hints_of(request, self));
    if (quantizer->request.method == CAL_METHOD_AUTO || self->given)
        quantizer->request.method = choose_method(request, self, &quantizer->request);
    CAL_EACH (member, self->members, self->count)
        scales->quantizers[(*member)->id] = quantizer;
    const json_t *given = given_range(request, self->members[0]);
    bool per_channel = self->axis && (!given || cal_given_range_channels(given));
    return (per_channel ? solve_per_channel : solve_per_tensor)(request, self, quantizer, scales,
                                                                err);
}

cal_status cal_scales_solve(const cal_scales_request *request, cal_scales **out, cal_error *err)
{
    CAL_SCOPED(groups) all = {0};
    CAL_TRY(gather(request, &all, err));
    CAL_OWNED(cal_scales) scales = cal_alloc(1, sizeof *scales);
    scales->arena = cal_arena_create();
    scales->quantizers = cal_arena_alloc(scales->arena, all.count, sizeof(void *));
    scales->ranges = cal_arena_alloc(scales->arena, all.count, sizeof(void *));
    scales->mask_depth = cal_whole_graph_mask_depth(request);
    CAL_EACH (self, all.items, all.count)
        if (self->count)
            CAL_TRY(solve_group(request, self, scales, err));
    *out = CAL_TAKE(scales);
    return CAL_OK;
}

void cal_scales_free(cal_scales *scales)
{
    if (scales)
        cal_arena_free(scales->arena);
    free(scales);
}
